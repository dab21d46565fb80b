"""Small data sets in each format, and tiny runs on them."""

import csv
import io
import json
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from support.process import ROOT
from uniaug_gpu.cli import main
from uniaug_gpu.experiments.training import (
    RunConfig,
    Runtime,
    learner,
    read_metrics,
    read_result,
    train,
)

CLASSES = ("blue", "green", "red")
CPU = Runtime(device="cpu", progress=False)
TINY = {"image_size": 8, "depth": 1, "batch_size": 8, "epochs": 3, "lr": 0.003}
OWN_MODEL, OWN_PIPELINE = "training.users_code:Net", "training.users_code:pipeline"
_TIMES = ("seconds", "images_per_second", "resumed", "versions")


def pictures(count, side=8, seed=0):
    """Noise in which one channel, chosen by the label, is brighter: (N, H, W, 3) and labels."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(seed).integers(0, 160, (count, side, side, 3), np.uint8)
    images[np.arange(count), :, :, 2 - labels] += 90
    return images, labels


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        file, kind, **options
    )
    return file.getvalue()


def put(path, content=b""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def class_folders(root, side=8, kind="PNG", **counts):
    """Write `train=48, test=12` as root/train/CLASS/NUMBER.png and so on."""
    for seed, (split, count) in enumerate(counts.items()):
        for number, (image, label) in enumerate(zip(*pictures(count, side, seed), strict=True)):
            put(root / split / CLASSES[label] / f"{number:03}.{kind.lower()}", encoded(image, kind))
    return root


def tiny(data, **changes):
    """A one-layer ViT on 8x8 images, or with `model`, a CNN."""
    return RunConfig(data=data, **TINY | ({"depth": None} if "model" in changes else {}) | changes)


def flags(**settings):
    given = {
        f"--{name}".replace("_", "-"): own for name, own in settings.items() if own is not None
    }
    return [word for pair in given.items() for word in pair]


def uniaug(*words):
    return main([str(word) for word in words])


def command(data, out, *words, **changes):
    settings = {"data": data, "out": out, "device": "cpu"} | TINY | changes
    return uniaug("train", *words, *flags(**settings))


def interrupted(config, out, monkeypatch, steps, runtime=CPU):
    """Stop a run after it has taken this many more steps."""
    step, left = learner.Learner.step, iter(range(steps))

    def counted(self, rate):
        if next(left, None) is None:
            raise KeyboardInterrupt
        step(self, rate)

    with monkeypatch.context() as patch:
        patch.setattr(learner.Learner, "step", counted)
        with pytest.raises(KeyboardInterrupt):
            train(config, out, runtime=runtime)


def files(out):
    return {path.name: path.read_bytes() for path in out.iterdir() if path.name != ".lock"}


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def start(*arguments, **variables):
    """Python on this checkout, left running, with as many threads as the tests have."""
    path = [str(ROOT), str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])]
    own = {"PYTHONPATH": os.pathsep.join(path), "OMP_NUM_THREADS": str(torch.get_num_threads())}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | own | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def wait_for(condition, process, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def checkpoint(out):
    return torch.load(out / "checkpoint.pt", weights_only=True)


def outcome(out):
    """All that a run leaves, apart from times, in a form that == compares exactly."""

    def timeless(record):
        return {name: value for name, value in record.items() if not any(t in name for t in _TIMES)}

    state = checkpoint(out)
    tensors = {name: state[name] for name in ("model", "optimizer", "augmentation")}
    exact = json.dumps(tensors, default=lambda tensor: tensor.numpy().tobytes().hex())
    return timeless(read_result(out)), list(map(timeless, read_metrics(out))), hash(exact)


def is_loopback(address):
    return address.ip in ("127.0.0.1", "::1", "::ffff:127.0.0.1")


def from_family(process, ask):
    """What `ask` lists for a process and for each of its descendants."""
    found = []
    for member in [root := psutil.Process(process.pid), *root.children(recursive=True)]:
        try:
            found += ask(member)
        except psutil.NoSuchProcess:
            continue
    return found


def sockets(process):
    return from_family(process, lambda member: member.net_connections("inet"))
