"""Compiled kernels, run in the emulator. UNIAUG_EMULATE runs every kernel test that way."""

import pytest
import torch

import uniaug_gpu as ua
from support.attention import assert_accurate, random_inputs, results
from support.images import PAPER_OPS, assert_same, mixed, random_rows
from support.process import compiling
from uniaug_gpu.reference import pillow_batch

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU runs the kernels")
ALLOCATORS = torch.empty, torch.empty_strided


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


def counted():
    from support.emulator import counting

    launches = counting.install(75)
    import triton
    import triton.language as tl

    @triton.jit(do_not_specialize=["rounds"])
    def squares(x, out, rounds):
        at = tl.program_id(0) * 128 + tl.arange(0, 128)
        for n in tl.range(rounds, loop_unroll_factor=1):
            value = tl.load(x + at)
            tl.store(out + n * 384 + at, value * value)

    squares[(3,)](torch.ones(384).double(), torch.zeros(5 * 384).double(), 5)
    return launches[0].opcodes["DMUL"], launches[0].bytes_moved


def test_the_emulator_counts_instructions_and_bytes():
    assert compiling(counted) == [3 * 4 * 5, 8 * 384 * 6]  # programs, warps and rounds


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


def taped_by_address():
    from support import emulator
    from uniaug_gpu.backends.on_triton import tape
    from uniaug_gpu.benchmarks.rivals import recipes
    from uniaug_gpu.runtime import segments

    machine, live, play = emulator.install(80), [], tape.Tape.play

    def playing(self, inputs, listing, state):
        live[:] = [*tape._buffers(inputs, listing, state), *self._tables]
        return play(self, inputs, listing, state)

    def kept(allocate):
        return lambda *shape, **how: live.append(allocate(*shape, **how)) or live[-1]

    def pipeline(backend):
        steps = [ua.RandomResizedCrop(72), ua.UniformAugment(), ua.Normalize(0.5, 0.2)]
        return ua.Compose(steps, seed=0, backend=backend)

    def mixing(backend):
        after = ua.RandomApply([ua.GaussianBlur(5)]), ua.RandomErasing(value="random")
        steps = [pipeline("auto").transforms[0], ua.ToTensor(), *after, recipes.mixing(ua, 9)]
        return ua.Compose(steps, seed=0, backend=backend)

    calls = []
    for images in mixed(12, size=(90, 100)).split(4):
        plan, index = pipeline("torch").sample(images), torch.randint(4, (3,))
        extras = (
            {},
            {"masks": images[:, 0].long(), "ignore_index": 255},
            {"plan": plan},
            {"index": index},
        )
        calls += [(images, own) for own in extras]
    fast, plain = pipeline("triton"), pipeline("torch")
    expected = [plain(images, **own) for images, own in calls]

    labelled = [(images, torch.randint(9, (4,))) for images, _ in calls[::4]]
    mixer, reference = mixing("triton"), mixing("torch")
    expected[4:4] = [reference(*labelled[0])]
    expected += [reference(*own) for own in labelled[1:]]

    allow, machine.allow = machine.allow, lambda arguments: allow([*arguments, *live])
    tape.on_gpu, tape.Tape.play = lambda _: True, playing
    found = [fast(images, **own) for images, own in calls[:4]] + [mixer(*labelled[0])]
    segments.apply, torch.empty, torch.empty_strided = None, *map(kept, ALLOCATORS)
    found += [fast(images, **own) for images, own in calls[4:]] + [
        mixer(*own) for own in labelled[1:]
    ]
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    return len(fast._recorder)


def test_on_a_gpu_a_tape_launches_with_bare_addresses():
    assert compiling(taped_by_address) == 4
