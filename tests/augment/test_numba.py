"""What is particular to the CPU kernels: threads, forks, compiling, bounds and bit tricks."""

import functools
import multiprocessing

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import uniaug_gpu as ua
from support.images import MEAN, STD, assert_same, mixed
from support.process import python
from uniaug_gpu.benchmarks.harness.timing import cpu_peak_bytes
from uniaug_gpu.kernels.cpu import compiling
from uniaug_gpu.reference import pillow_batch, pillow_step

FLIP = """
import torch, uniaug_gpu as ua
images = torch.arange(24, dtype=torch.uint8).view(2, 1, 3, 4)
for _ in range(2):
    assert ua.CenterCrop(2)(images).equal(images[..., :2, 1:3])
print(ua.chosen_backend(images))
"""


@pytest.fixture
def threads():
    yield torch.set_num_threads
    torch.set_num_threads(1)


def pipeline():
    steps = [ua.RandomResizedCrop(96), ua.RandAugment(3), ua.Normalize(MEAN, STD), ua.Cutout(9)]
    return ua.Compose(steps, seed=0, backend="numba")


def test_any_number_of_threads_gives_the_same_bytes(threads):
    images = mixed(61, 3, (100, 120))
    expected = pipeline()(images, masks=images[:, 0], ignore_index=255)
    for count in (2, 3, 16):
        threads(count)
        for found, own in zip(
            pipeline()(images, masks=images[:, 0], ignore_index=255), expected, strict=True
        ):
            assert_same(found, own)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_fork_after_threads_have_run_makes_its_own(threads):
    images, forking = mixed(32, 3, (100, 120)), multiprocessing.get_context("fork")
    threads(3)
    expected = pipeline()(images).numpy()

    def child():
        assert (pipeline()(images).numpy() == expected).all()

    process = forking.Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0


@pytest.mark.parametrize("count", [1, 2])
def test_scratch_is_a_few_images_a_thread(threads, count):
    threads(count)
    policy = ua.UniformAugment(12, backend="numba")
    for images in (mixed(64, 3, (224, 224)), mixed(2, 3, (2048, 2048))):
        peak = cpu_peak_bytes(functools.partial(policy, images))
        assert peak - images.nbytes <= 2.2 * count * images[0].nbytes
    listed = [mixed(1, 3, (2000, 3000))[0], *mixed(31, 3, (90, 90))]
    peak = cpu_peak_bytes(lambda: ua.RandomResizedCrop(64, backend="numba")(listed))
    assert peak <= count * listed[0].nbytes / 8


def test_new_sizes_draws_and_settings_compile_nothing():
    pipeline()(mixed(2))
    before = compiling.compiled.cache_info().misses
    for side in (9, 33, 130):
        steps = [ua.RandomResizedCrop(side, interpolation="bicubic"), ua.UniformAugment(5, fill=9)]
        steps += [ua.Normalize(0.1, 0.9), ua.RandomErasing()]
        ua.Compose(steps, backend="numba")(mixed(side, 1 + side % 2 * 2, (side + 5, 77)))
    assert compiling.compiled.cache_info().misses == before


def test_only_what_is_needed_is_compiled_and_a_damaged_cache_is_rebuilt(tmp_path):
    assert python("-c", FLIP, NUMBA_CACHE_DIR=str(tmp_path)).stdout.split() == ["numba"]
    names = {file.name.split("_kernel")[0] for file in tmp_path.rglob("*.kernel")}
    assert names == {"driver", "draw", "crop", "store"}
    loads = FLIP + "import sys; print('numba.np.arraymath' in sys.modules)"  # only to compile
    assert python("-c", loads, NUMBA_CACHE_DIR=str(tmp_path)).stdout.split() == ["numba", "False"]
    (cut,), (zeroed,) = tmp_path.rglob("store*"), tmp_path.rglob("crop*")
    cut.write_bytes(cut.read_bytes()[:100])
    sound = zeroed.read_bytes()
    start = sound.index(b"\x7fELF") + 64  # of the machine code
    damaged = sound[:start] + bytes(512) + sound[start + 512 :]
    zeroed.write_bytes(damaged)
    assert python("-c", FLIP, NUMBA_CACHE_DIR=str(tmp_path)).stdout.split() == ["numba"]
    assert cut.stat().st_size > 100
    assert zeroed.read_bytes() != damaged


def test_it_runs_where_nothing_can_be_written(tmp_path):
    """A file stands where each cache folder would be made, which stops root too."""
    (blocked := tmp_path / "blocked").touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    done = python("-W", "error::UserWarning", "-c", FLIP, cwd=tmp_path, **homes)
    assert done.stdout.split() == ["numba"]
    assert list(tmp_path.iterdir()) == [blocked]


@pytest.mark.parametrize(
    "breaking", ["sys.modules['numba'] = None", "os.environ['NUMBA_DISABLE_JIT'] = '1'"]
)
def test_auto_falls_back_with_one_warning_and_a_named_back_end_raises(breaking):
    code = f"import os, sys; {breaking}{FLIP}ua.CenterCrop(2, backend='numba')(images)"
    done = python("-W", "always", "-c", code, check=False)
    assert done.stdout.split() == ["torch"]
    assert done.stderr.count("slower torch back end: Numba does not start") == 1
    assert 'backend="numba" cannot run: Numba does not start' in done.stderr


def test_hue_is_pillows_on_every_colour():
    colours = torch.arange(1 << 24, dtype=torch.int32).view(4096, 4096)
    images = torch.stack([colours >> 16, colours >> 8 & 255, colours & 255]).byte()[None]
    plan = ua.Plan.from_list([[("adjust_hue", 0.13)]])
    assert torch.equal(ua.apply(images, plan, backend="numba"), pillow_batch(images, plan.tolist()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_convert_as_in_torch(dtype):
    every = torch.arange(-(2**15), 2**15).short().view(dtype).view(1, 1, 256, 256)
    wide = ua.Normalize(0, 1, dtype=torch.float32, backend="numba")(every)
    torch.testing.assert_close(wide, every.float(), rtol=0, atol=0, equal_nan=True)
    # Each value, each halfway point between two, and the floats on both sides of those.
    half_step = 1 << 12 if dtype == torch.float16 else 1 << 15
    steps = torch.tensor([0, 1, half_step - 1, half_step, half_step + 1], dtype=torch.int32)
    near = (wide.view(torch.int32) + steps.view(-1, 1, 1, 1)).view(torch.float32)
    near = torch.cat([near, (wide + wide.roll(1, 3)) / 2])
    narrow = ua.Normalize(0, 1, dtype=dtype, backend="numba")(near)
    torch.testing.assert_close(narrow, near.to(dtype), rtol=0, atol=0, equal_nan=True)


SIDES = st.sampled_from([1, 2, 5, 6, 15, 16, 17, 31, 32, 33, 65, 300])


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    size=st.tuples(SIDES, SIDES),
    out=st.tuples(SIDES, SIDES),
    interpolation=st.sampled_from(["bilinear", "bicubic"]),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
    scale=st.sampled_from([(0.08, 1), (9, 9)]),
)
def test_resizes_at_the_edges_of_strips_and_blocks(size, out, interpolation, layout, scale):
    images = torch.randint(256, (1, 3, *size), dtype=torch.uint8).contiguous(memory_format=layout)
    crop = ua.RandomResizedCrop(out, scale, (1e-3, 1e3), interpolation, backend="numba")
    plan = crop.sample(images)
    assert torch.equal(
        crop(images, plan=plan)[0], pillow_step(crop._step, images[0], *plan.tolist())
    )


def test_no_access_is_out_of_bounds():
    """Runs the tests of wild plans and of odd sizes with every access checked."""
    chosen = "(numba and (wild or tiny or layouts)) or edges_of_strips"
    files = [f"tests/augment/test_{name}.py" for name in ("inputs", "pillow", "numba")]
    done = python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", *files, "-k", chosen, NUMBA_BOUNDSCHECK="1"
    )
    assert " passed" in done.stdout


def test_the_bounds_check_stops_a_stray_access():
    code = "from uniaug_gpu.backends.on_numba import program; program.SLACK = -64" + FLIP
    done = python(
        "-c", code.replace("(2)(images)", "(16)(images)"), check=False, NUMBA_BOUNDSCHECK="1"
    )
    assert done.returncode != 0
    assert "out of bounds" in done.stdout


STALLED = """
import os, signal, threading, time, torch, uniaug_gpu as ua
from numba.core import compiler
images, started = torch.arange(24, dtype=torch.uint8).view(2, 1, 3, 4), threading.Event()
compile_extra = compiler.compile_extra

def stalled(*arguments, **options):
    if not started.is_set():
        started.set()
        meanwhile()
    return compile_extra(*arguments, **options)

compiler.compile_extra = stalled
"""
FORKS = """
meanwhile = lambda: time.sleep(1)
threading.Thread(target=ua.chosen_backend, args=[images]).start()
started.wait()
if os.fork() == 0:
    signal.alarm(200)
    print(ua.chosen_backend(images), flush=True)
    os._exit(0)
os.wait()
"""
INTERRUPTS = """
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

def meanwhile():
    try:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(1)
    except KeyboardInterrupt:  # as in a callback from LLVM
        raise RuntimeError("no compiled object yet") from None

try:
    ua.chosen_backend(images)
except KeyboardInterrupt:
    print(ua.chosen_backend(images))
"""


@pytest.mark.parametrize("disturbance", [FORKS, INTERRUPTS], ids=["fork", "Ctrl-C"])
def test_the_first_compile_survives(disturbance, tmp_path):
    assert python("-c", STALLED + disturbance, NUMBA_CACHE_DIR=str(tmp_path)).stdout == "numba\n"
