"""The benchmarks and the tuners as they run on a GPU, at sizes that its stand-in can take."""

import dataclasses
from concurrent.futures import Executor, Future
from types import SimpleNamespace

import pytest
import torch
from torch.nn.attention import flex_attention

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness import timing
from uniaug_gpu.benchmarks.harness.timing import Case, Rival, measure
from uniaug_gpu.benchmarks.rivals.augment import rivals
from uniaug_gpu.benchmarks.rivals.workload import Workload
from uniaug_gpu.benchmarks.suites import attention, augment, targets, train
from uniaug_gpu.benchmarks.tuning import attention as attention_tuner
from uniaug_gpu.benchmarks.tuning import attention_space, workers
from uniaug_gpu.benchmarks.tuning import augment as augment_tuner
from uniaug_gpu.cli import main
from uniaug_gpu.kernels.attention import table as attention_table
from uniaug_gpu.kernels.augment import table as augment_table
from uniaug_gpu.kernels.augment.settings import Launch
from uniaug_gpu.kernels.common import devices, launching

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")


@pytest.fixture(autouse=True)
def _few_calls(cuda, monkeypatch):
    monkeypatch.setitem(timing._CACHE_BYTES, "cuda", 1)
    monkeypatch.setattr(timing, "_CALLS_A_GRAPH", 1)


def measured(case_rivals):
    """Each rival's row, by name."""
    case = Case("suite", "case", [1], torch.uint8, list(case_rivals))
    return {row.rival: row for row in measure(case, CUDA, rounds=1, seconds=0)}


def named(case_rivals, *names):
    return [rival for rival in case_rivals if rival.name in names]


def test_a_row_has_the_gpus_name_memory_and_time():
    def allocate(_):
        return torch.ones(1 << 20, dtype=torch.uint8, device=CUDA)

    rows = measured(Rival(str(flag), lambda: allocate, capturable=flag) for flag in (True, False))
    assert {(row.device, row.peak_bytes) for row in rows.values()} == {
        (torch.cuda.get_device_name(), 1 << 20)
    }
    assert rows["True"].device_us > 0
    assert rows["False"].device_us is None


@pytest.mark.parametrize("given", ["batch", "index", "each"])
def test_augmentation_is_checked_and_timed_from_a_graph(given):
    steps = [ua.RandomCrop(8, padding=2), ua.Normalize(*augment.CIFAR)]
    rows = measured(named(rivals(Workload(steps, (2, 3, 8, 8), CUDA, given)), "uniaug", "copy"))
    assert rows["uniaug"].note == "triton back end"
    assert [row.device_us > 0 for row in rows.values()] == [True, True]


def test_every_rival_of_a_pipeline_gives_pictures_like_ours(cuda):
    if not cuda.is_real:
        cuda.use_quick_kernels()
    work = Workload(augment.trivial_pipeline(32)[1:], (16, 3, 32, 32), CUDA)
    installed = [rival for rival in rivals(work) if rival.name != "DALI"]
    for rival in installed:
        assert rival.prepare()(0).is_cuda, rival.name
    assert len(installed) >= 11


def test_targets_are_checked_and_timed_from_a_graph():
    rows = measured(named(targets.Job("detection", 2, CUDA, side=8).rivals(), "uniaug"))
    assert rows["uniaug"].device_us > 0


def problem(side=4, kinds=("local", "sparse", "global", "global")):
    shape = 1, attention.HEADS, side * side + 1, 16
    return attention.Problem(side, kinds, attention.packed_inputs(shape, torch.half, CUDA, sets=1))


def test_attention_is_checked_and_timed_from_a_graph():
    rows = measured(attention._rivals(problem(), backward=True, quick=True))
    assert {"SDPA efficient", "SDPA cuDNN"} <= set(rows)
    for name in ("uniaug", "plain PyTorch", "SDPA math", "SDPA"):
        assert rows[name].device_us > 0


def test_flex_attention_is_given_the_same_mask(monkeypatch):
    masks = []

    def evaluate(rule, _, heads, queries, keys, device, BLOCK_SIZE):
        ranges = (torch.arange(count, device=device) for count in (heads, queries, keys))
        masks.append(rule(0, *torch.meshgrid(*ranges, indexing="ij")))

    monkeypatch.setattr(flex_attention, "create_block_mask", evaluate)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    attention._flex(grid := problem(side=7), 128)
    assert torch.equal(masks[0].flatten(), grid.mask.allowed.flatten())


@pytest.mark.filterwarnings("ignore:uniaug_gpu is using")
def test_without_triton_the_suites_time_what_can_run(monkeypatch):
    monkeypatch.setattr(devices, "_cuda_refusal", lambda: "this test has no Triton")
    rows = measured(named(targets.Job("segmentation", 2, CUDA, side=16).rivals(), "uniaug"))
    assert (rows["uniaug"].status, rows["uniaug"].device_us) == ("ok", None)
    ours = "uniaug", "uniaug, kernels only"
    rows = measured(named(attention._rivals(problem(), backward=True, quick=True), *ours))
    assert [row.status for row in rows.values()] == ["ok", "unavailable: this test has no Triton"]


def test_every_way_to_feed_a_training_step_is_timed(cuda, monkeypatch):
    if not cuda.is_real:
        cuda.use_quick_kernels()
        monkeypatch.setattr(train, "resolve", lambda *_: "triton")
    monkeypatch.setattr(train, "_DISTINCT", 16)
    monkeypatch.setattr(train, "usable_cores", lambda: 2)
    task = train._Task

    def small_task(config, data, device):
        return task(
            dataclasses.replace(config, batch_size=4, depth=1), data.take(range(16)), device
        )

    monkeypatch.setattr(train, "_Task", small_task)
    cases = train.cases(CUDA, quick=True)
    steps, input_alone = (measured(next(cases).rivals) for _ in range(2))
    cases.close()
    assert {"uniaug, no CUDA graph", "uniaug, SDPA", "Pillow, 2 workers, SDPA"} <= set(steps)
    assert all(row.median_us > 0 for row in steps.values())
    assert input_alone["uniaug"].device_us > 0


class AtOnce(Executor):
    """The interpreter cannot run on two threads."""

    def submit(self, function, *arguments):
        (future := Future()).set_result(function(*arguments))
        return future


@pytest.fixture
def tune(cuda, tmp_path, monkeypatch):
    """Runs `uniaug tune --quick`, and gives the entries of the table that it wrote."""
    if not cuda.is_real:  # a spawned process has no stand-in, and the interpreter has no binary
        monkeypatch.setattr(workers, "ProcessPoolExecutor", lambda *_: AtOnce())
        monkeypatch.setattr(workers, "current_arch", lambda: 90)
        launch = launching.Launch.__call__

        def launch_with_binary(self, *args, **kwargs):
            launch(self, *args, **kwargs)
            if "attention" in self._kernel.fn.__module__:
                self.compiled = SimpleNamespace(n_regs=32, n_spills=0)

        monkeypatch.setattr(launching.Launch, "__call__", launch_with_binary)

    def run(kernels, table):
        assert main(["tune", kernels, "--quick", "--out", str(tmp_path)]) == 0
        return table.read(table.path_in(tmp_path))

    return run


def test_tuning_augmentation_writes_a_table(tune, monkeypatch):
    monkeypatch.setattr(augment_tuner, "_SHAPES", {"small": (1, 8, 8)})
    monkeypatch.setattr(augment_tuner, "_CANDIDATES", {"small": [Launch(1024, 2)]})
    (entry,) = tune("augment", augment_table.TABLE)
    assert entry.kernel == "small"
    assert entry.launch in (Launch(1024, 2), augment_table.defaults().small)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # compiling runs on unwritten memory
def test_tuning_attention_writes_a_table(tune, monkeypatch):
    shape = attention_space.Shape(torch.half, 4, 32)
    monkeypatch.setattr(attention_tuner, "_GRIDS", {4: (1, (17, 20))})
    monkeypatch.setattr(attention_tuner, "_MASKS", attention_tuner._MASKS[1:])
    monkeypatch.setattr(attention_space, "shapes", lambda *_: [shape])
    monkeypatch.setattr(attention_space, "tile_shapes", lambda search: [search.default])
    for search_round in ("pipelines", "register_caps"):
        monkeypatch.setattr(attention_space, search_round, lambda _: [])
    (entry,) = tune("attention", attention_table.TABLE)
    assert (entry.dtype, entry.head_size, entry.tokens) == (torch.half, 32, (17, 20))
