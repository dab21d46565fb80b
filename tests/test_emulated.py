"""Compiled kernels, run in the emulator. UNIAUG_EMULATE runs every kernel test that way."""

import pytest
import torch

import uniaug_gpu as ua
from support.attention import assert_accurate, random_inputs, results
from support.images import PAPER_OPS, assert_same, mixed, random_rows
from support.process import compiling
from uniaug_gpu.reference import pillow_batch

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU runs the kernels")


def faults():
    from support import emulator

    emulator.install(80)
    import triton
    import triton.language as tl

    @triton.jit
    def reverse(x, out, BARRIER: tl.constexpr):
        at = tl.arange(0, 128)
        tl.store(x + at, at + 1 + tl.program_id(0))
        if BARRIER:
            tl.debug_barrier()
        tl.store(out + at, tl.load(x + 127 - at))

    def outcome(programs=1, barrier=True, length=128):
        out = torch.zeros(length, dtype=torch.int32)
        try:
            reverse[(programs,)](torch.zeros(128, dtype=torch.int32), out, barrier)
        except RuntimeError as error:
            return str(error)
        return out.tolist()

    return outcome(), outcome(barrier=False), outcome(programs=2), outcome(length=127)


def test_the_emulator_finds_races_and_stray_accesses():
    sound, no_barrier, two_programs, short = compiling(faults)
    assert sound == list(range(128, 0, -1))
    assert "race: a write after a read" in no_barrier
    assert "race: a write after a write" in two_programs
    assert "out of bounds: thread 127 of block 0" in short


def compare(arch):
    from support import emulator

    emulator.install(arch)
    # Every op leads a chain, and a pass has several. At 80x80 the last tile is partly empty.
    rows = random_rows([(op, "brightness", "solarize", "equalize") for op in PAPER_OPS])
    for side in (32, 80):
        images = mixed(len(rows), size=(side, side))
        found = ua.apply(images, ua.Plan.from_list(rows), backend="triton")
        assert_same(found, pillow_batch(images, rows), rows)
    fast, plain = (ua.UniformAugment(seed=0, backend=name) for name in ("triton", "torch"))
    images = mixed(32)
    for _ in range(3):  # later calls launch the kept binaries
        assert_same(fast(images), plain(images))
    mask = ua.AttentionMask.for_grid(8, ["local", "sparse"])
    for _ in range(2):
        inputs = random_inputs((2, 2, 65, 32), torch.float16, "cpu")
        found = results(lambda *qkv: ua.masked_attention(*qkv, mask, backend="triton"), inputs)
        assert_accurate(found, inputs, mask.allowed)
    return "equal"


def test_compiled_kernels_match_their_references():
    assert compiling(compare, 90) == "equal"
