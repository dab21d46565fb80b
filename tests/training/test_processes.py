"""Real kills, a second process in a folder, and two processes under torchrun."""

import sys

import pytest
import torch

from support.training import (
    CPU,
    OWN_MODEL,
    OWN_PIPELINE,
    TINY,
    checkpoint,
    flags,
    from_family,
    is_loopback,
    outcome,
    sockets,
    start,
    tiny,
    wait_for,
)
from uniaug_gpu.experiments.training import read_metrics, read_result, train

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, and Linux's loopback")

# The command, in a new child each time, killed at its nth call of each function named. The last
# child only stops, and holds its folder. Forking spares every life the import of torch.
KILLED = """
import itertools, os, signal, sys
import torch._dynamo
from uniaug_gpu.cli import main, train
from uniaug_gpu.experiments.reports import figures

def signalled(name, calls, number, more):
    real, count = getattr(os, name), itertools.count(1)
    def call(*given):
        if next(count) == calls:
            if name == "fsync":
                os.ftruncate(given[0], os.fstat(given[0]).st_size // 2)
            os.kill(os.getpid(), number)
        return real(*given)
    if (child := os.fork()) == 0:
        setattr(os, name, call)
        os._exit(main(sys.argv[3:] + more))
    status = os.waitpid(child, os.WUNTRACED)[1]
    assert number in (os.WTERMSIG(status), os.WSTOPSIG(status)), (name, calls)
    return child

for moment in sys.argv[1].split():
    name, calls = moment.split(":")
    signalled(name, int(calls), signal.SIGKILL, [])
print("holder", signalled("replace", 4, signal.SIGSTOP, ["--out", sys.argv[2]]), flush=True)
os.wait()
"""

# torchrun's store would listen on every interface. It shares one that is already on its port.
TORCHRUN = """
import socket, sys
from torch.distributed import TCPStore, run

listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
store = TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, multi_tenant=True,
                 master_listen_fd=listener.detach())
run.main(["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", *sys.argv[1:]])
"""

# Each rank runs a plain run. Then one with batch norm and one of the user's code, each also broken.
RANK = """
import sys
from pathlib import Path
from support.training import CPU, OWN_PIPELINE, TINY, flags, tiny
from training.users_code import Net
from uniaug_gpu.cli import main
from uniaug_gpu.experiments.training import curves, folder, train

curves.write_curves = lambda *_: None
data, out = sys.argv[1], Path(sys.argv[2])
settings = TINY | {"data": data, "device": "cpu", "out": out / "vit", "batch_size": 4}
assert main(["train", *map(str, flags(**settings))]) == 0
assert main(["train", *map(str, flags(**settings, seed=1))]) == 2

write = folder.write_checkpoint
def failing(path, state):
    if len(state["metrics"]) == 2:
        raise OSError("no room")
    write(path, state)

for name, changes in {
    "shake": {"model": "shake-8-2x4d", "copies": 2, "fixed_copies": True, "samples": 12},
    "own": {"model": lambda classes: Net(classes), "pipeline": OWN_PIPELINE, "samples": 24},
}.items():
    config = tiny(data, batch_size=4, epochs=2, **changes)
    train(config, out / name / "whole", runtime=CPU)
    folder.write_checkpoint = failing
    try:
        train(config, out / name / "broken", runtime=CPU)
    except OSError:
        folder.write_checkpoint = write
    assert train(config, out / name / "broken", runtime=CPU)["resumed_from_epoch"] == 1
"""

# NCCL refuses two processes on one GPU, and gloo does not.
RANK_ON_GPU = """
import sys
import torch.distributed
from support.training import tiny
from uniaug_gpu.experiments.training import Runtime, train

torch.distributed.init_process_group("gloo")
config = tiny(sys.argv[1], model="wrn-10-1", image_size=32, batch_size=4, epochs=10, lr=0.025)
train(config, sys.argv[2], runtime=Runtime(device="cuda:0", precision="fp16"))
torch.distributed.destroy_process_group()
"""


def torchrun(script, data, out):
    (out / "rank.py").write_text(script)
    # With no attempts, glibc asks no name server when the store looks up its loopback peers.
    private = {"GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0"}
    return start("-c", TORCHRUN, out / "rank.py", data, out, **private)


OWN = {"model": OWN_MODEL, "pipeline": OWN_PIPELINE, "depth": None, "mixup": 0.2}


def test_kills_change_nothing_and_only_a_live_process_holds_a_folder(data, tmp_path):
    # In turn: the cache, the config, the first checkpoint, the metrics, a later checkpoint before
    # and after it is whole, the plot, and the result.
    moments = "fsync:1 fsync:2 fsync:2 fsync:3 fsync:3 replace:3 fsync:7 fsync:4"
    config, killed, held = tiny(data, **OWN), tmp_path / "killed", tmp_path / "held"
    settings = TINY | OWN | {"data": data, "out": killed, "device": "cpu", "backend": "torch"}
    process = start("-c", KILLED, moments, held, "train", "--no-progress", *flags(**settings))
    try:
        printed = process.stdout.readline()
        assert printed.startswith("holder"), printed + process.stdout.read()
        with pytest.raises(OSError, match="another process is training in"):
            train(config, held, runtime=CPU)
    finally:
        from_family(process, lambda member: [member.kill()] if member.pid != process.pid else [])
        process.communicate(timeout=60)
    assert list(killed.glob("result.json.*.part"))
    train(config, tmp_path / "whole", runtime=CPU)
    for out, epochs in ((killed, 3), (held, 1)):
        assert train(config, out, runtime=CPU)["resumed_from_epoch"] == epochs
        assert outcome(out) == outcome(tmp_path / "whole")
    assert not list(tmp_path.rglob("*.part"))


def test_two_gloo_processes_under_torchrun(data, tmp_path):
    process = torchrun(RANK, data, tmp_path)
    try:
        wait_for(lambda: read_metrics(tmp_path / "vit"), process)
        found = sockets(process)
        printed = process.communicate(timeout=300)[0]
    finally:
        process.terminate()
    assert process.returncode == 0, printed
    assert found
    assert all(is_loopback(end) for one in found for end in (one.laddr, one.raddr) if end)
    assert (printed.count("test accuracy"), printed.count("different config")) == (1, 2)
    for name in ("shake", "own"):
        assert outcome(tmp_path / name / "broken") == outcome(tmp_path / name / "whole")

    # Two processes of 4 take the steps of one of 8, apart from the order of sums.
    alone, shared = (
        train(tiny(data), tmp_path / "alone", runtime=CPU),
        read_result(tmp_path / "vit"),
    )
    assert (shared["processes"], shared["batch_size"]) == (2, 8)
    for name in ("train_loss", "train_accuracy", "val_loss", "test_loss", "test_accuracy"):
        assert shared[name] == pytest.approx(alone[name], rel=1e-4)
    weights = (checkpoint(tmp_path / name)["model"]["head.weight"] for name in ("vit", "alone"))
    torch.testing.assert_close(*weights, rtol=0, atol=1e-5)
    with pytest.raises(ValueError, match="processes is 2 there and 1 here"):
        train(tiny(data, batch_size=4), tmp_path / "vit", runtime=CPU)


@pytest.mark.gpu
def test_two_processes_on_a_gpu(data, tmp_path):
    process = torchrun(RANK_ON_GPU, data, tmp_path)
    printed = process.communicate(timeout=300)[0]
    assert process.returncode == 0, printed
    result = read_result(tmp_path)
    assert (result["processes"], result["device"], result["cuda_graph"]) == (2, "cuda", False)
    assert result["test_accuracy"] > 0.9
