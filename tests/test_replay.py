"""The tests' quicker interpreter gives what Triton's own does."""

import contextlib

import pytest
import torch

import uniaug_gpu as ua
from support.images import MEAN, STD, mixed

triton = pytest.importorskip("triton")
tl = triton.language


def both_ways(call):
    """Its result and its traffic: as Triton runs it, while it is recorded, and repeated."""
    from support.replay import replaying
    from uniaug_gpu.benchmarks.static.interpreter import checked

    found = []
    for mode in (contextlib.nullcontext, replaying, replaying):
        with mode(), checked() as counts:
            result = call()
        found.append((result.numpy().tobytes(), counts))
    return found


@triton.jit
def look_alikes(x, out):
    at = tl.arange(0, 8)
    value = tl.load(x + at)
    whole = value.to(tl.int32)
    tl.store(out + at, value * value)
    tl.store(out + 8 + at, value * (value + 1))
    tl.store(out + 16 + at, value * 0.0)
    tl.store(out + 24 + at, value * -0.0)
    tl.store(out + 32 + at, whole * 2**30)
    tl.store(out + 40 + at, whole * 2.0**30)
    tl.store(out + 48 + at, whole >> 1)
    tl.store(out + 56 + at, whole.to(tl.uint32) >> 1)
    tl.store(out + 64 + at, value.to(tl.int32, bitcast=True))
    tl.store(out + 72 + at, value.to(tl.int32, bitcast=False))


def test_operations_that_look_alike_are_kept_apart(interpreter):
    def call():
        look_alikes[(1,)](torch.arange(-4.0, 4.0), out := torch.zeros(80, dtype=torch.float64))
        return out

    plain, *others = both_ways(call)
    assert others == [plain, plain]


def test_a_pipeline_gives_the_same_bytes_and_traffic(interpreter):
    def call():
        steps = [ua.RandomResizedCrop(12), ua.RandAugment(3), ua.Normalize(MEAN, STD)]
        return ua.Compose(steps, seed=0, backend="triton")(mixed(2, 3, (16, 20)))

    plain, *others = both_ways(call)
    assert others == [plain, plain]


def test_a_repeated_access_has_its_bounds_checked(traffic):
    look_alikes[(1,)](torch.zeros(8), torch.zeros(80))
    with pytest.raises(triton.runtime.errors.InterpreterError, match="1 loaded out of bounds"):
        look_alikes[(1,)](torch.zeros(7), torch.zeros(80))
