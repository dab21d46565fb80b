"""Real kills, a second process in a folder, and two processes under torchrun."""

import signal
import sys

import pytest
import torch

from support.training import (
    CPU,
    TINY,
    checkpoint,
    flags,
    is_loopback,
    outcome,
    sockets,
    start,
    tiny,
    wait_for,
)
from uniaug_gpu.experiments.training import read_metrics, read_result, train

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, and Linux's loopback")

# The command, in a new child each time, killed at its nth call of each function named. Forking
# spares every life the import of torch.
KILLED = """
import itertools, os, signal, sys
import torch._dynamo
from uniaug_gpu.cli import main, train

def dying(name, calls):
    real, count = getattr(os, name), itertools.count(1)
    def call(*given):
        if next(count) == calls:
            if name == "fsync":
                os.ftruncate(given[0], os.fstat(given[0]).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        return real(*given)
    setattr(os, name, call)

for moment in sys.argv[1].split():
    name, calls = moment.split(":")
    if (child := os.fork()) == 0:
        dying(name, int(calls))
        os._exit(main(sys.argv[2:]))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL, moment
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

# Each rank runs a plain run, one with batch norm, and that again with a stop after each epoch.
RANK = """
import sys
from pathlib import Path
from support.training import CPU, TINY, flags, tiny
from uniaug_gpu.cli import main
from uniaug_gpu.experiments.training import folder, train

data, out = sys.argv[1], Path(sys.argv[2])
settings = TINY | {"data": data, "device": "cpu", "out": out / "vit", "batch_size": 4}
assert main(["train", *map(str, flags(**settings))]) == 0
assert main(["train", *map(str, flags(**settings, seed=1))]) == 2
config = tiny(data, model="shake-8-2x4d", batch_size=4, copies=2, fixed_copies=True, epochs=2)
train(config, out / "whole", runtime=CPU)

write = folder.write_checkpoint
def failing(path, state):
    if len(state["metrics"]) == 2:
        raise OSError("no room")
    write(path, state)
folder.write_checkpoint = failing
try:
    train(config, out / "broken", runtime=CPU)
except OSError:
    folder.write_checkpoint = write
assert train(config, out / "broken", runtime=CPU)["resumed_from_epoch"] == 1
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


def arguments(data, out, **changes):
    return ["train", *flags(**TINY | {"data": data, "out": out, "device": "cpu"} | changes)]


def torchrun(script, data, out):
    (out / "rank.py").write_text(script)
    # With no attempts, glibc asks no name server when the store looks up its loopback peers.
    private = {"GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0"}
    return start("-c", TORCHRUN, out / "rank.py", data, out, **private)


def test_kills_in_the_middle_of_every_kind_of_write_change_nothing(data, tmp_path):
    # In turn: the cache, the config, the first checkpoint, the metrics, a later checkpoint before
    # and after it is whole, and the result.
    moments = "fsync:1 fsync:2 fsync:2 fsync:3 fsync:3 replace:3 fsync:7"
    process = start("-c", KILLED, moments, *arguments(data, tmp_path / "killed"))
    printed = process.communicate(timeout=300)[0]
    assert process.returncode == 0, printed
    assert (tmp_path / "killed/result.json.part").exists()
    assert train(tiny(data), tmp_path / "killed", runtime=CPU)["resumed_from_epoch"] == 3
    train(tiny(data), tmp_path / "whole", runtime=CPU)
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "whole")
    assert not list(tmp_path.rglob("*.part"))


def test_a_second_process_is_refused_until_the_first_is_killed(data, tmp_path):
    config, out = tiny(data, epochs=12), tmp_path / "killed"
    process = start("-m", "uniaug_gpu", *arguments(data, out, epochs=12))
    try:
        wait_for(lambda: len(read_metrics(out)) >= 2, process)
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(OSError, match="another process is training in"):
            train(config, out, runtime=CPU)
    finally:
        process.kill()
        process.communicate()
    assert 2 <= train(config, out, runtime=CPU)["resumed_from_epoch"] < 12
    train(config, tmp_path / "whole", runtime=CPU)
    assert outcome(out) == outcome(tmp_path / "whole")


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
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "whole")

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
