"""Search the attention kernels' launch settings on the present GPU, and write them to a table.

Compiling a candidate takes seconds and timing it takes milliseconds, so worker processes compile
into Triton's cache while this one checks and times. Each pass is searched in rounds: tile shapes,
then pipelining, then a cap on registers. Calls that differ little from one already searched start
from its result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from uniaug_gpu.attention.call import masked_attention
from uniaug_gpu.attention.on_triton import launchers
from uniaug_gpu.benchmarks.harness import rows
from uniaug_gpu.benchmarks.harness.timing import Call, Case, Rival, Unavailable, measure
from uniaug_gpu.benchmarks.suites.attention import HEADS, Problem, packed_inputs, run
from uniaug_gpu.benchmarks.tuning import attention_space as space
from uniaug_gpu.benchmarks.tuning.attention_space import Search, Shape, Trial
from uniaug_gpu.benchmarks.tuning.workers import compilers
from uniaug_gpu.kernels.attention import table
from uniaug_gpu.kernels.attention.layout import empty_forward, pack_mask
from uniaug_gpu.kernels.attention.settings import Settings, Tiles

# By the side of the patch grid: the batch that is timed, and the lengths that the result covers.
_GRIDS = {8: (256, (65, 80)), 14: (128, (145, 224)), 16: (128, (225, 400)), 32: (16, (769, 1280))}
_MASKS = ("local",) * HEADS, ("local", "sparse", "global", "global")  # timed in turn
_SDPA_MARGIN = 0.95  # SDPA must win by more than the noise, since its gradients may not repeat


def _compile(search: Search, tiles: Tiles, device: torch.device) -> tuple[int, bool] | str:
    """Run a candidate once, in a worker. Gives its registers and if it spills, or its error."""
    from uniaug_gpu.kernels.attention import launch

    shape, settings = search.shape, Settings(tiles, tiles, search.tensor_cores)
    try:
        with torch.cuda.device(device):
            size = 2, HEADS, shape.tokens, shape.head_size
            q, k, v, grad = packed_inputs(size, shape.dtype, device, sets=1)[0]
            allowed = q.new_ones(1, HEADS, 1, 1, dtype=torch.bool)
            mask = pack_mask(allowed, shape.tokens) if shape.masked else None
            if search.direction == "forward":
                launched = launch.forward(q, k, v, mask, 1.0, settings)[-1]
            else:
                launched = launch.backward(grad, q, k, v, *empty_forward(q), mask, 1.0, settings)[1]
            torch.cuda.synchronize()
    except Exception as error:  # too much shared memory, mostly
        return f"{type(error).__name__}: {str(error).strip()[:120]}"
    return launched.compiled.n_regs, launched.compiled.n_spills > 0


@functools.lru_cache(maxsize=1)
def _problems(shape: Shape, device: torch.device) -> list[Problem]:
    size = _GRIDS[shape.side][0], HEADS, shape.tokens, shape.head_size
    inputs = packed_inputs(size, shape.dtype, device)
    masks = _MASKS if shape.masked else (("global",) * HEADS,)
    return [Problem(shape.side, kinds, inputs) for kinds in masks]


def _in_turn(problems: Sequence[Problem]) -> list[tuple[Problem, tuple[Tensor, ...]]]:
    """Every mask with every input, in an order that changes both from one call to the next."""
    inputs = problems[0].inputs
    turns = range(len(problems) * len(inputs))
    return [(problems[turn % len(problems)], inputs[turn % len(inputs)]) for turn in turns]


def _microseconds(rivals: Sequence[Rival], shape: Shape, device: torch.device) -> list[float | str]:
    """Each rival's device time, or why it has none."""
    case = Case(
        "tuning", "attention", (), shape.dtype, rivals, len(_in_turn(_problems(shape, device)))
    )
    return [row.device_us or row.status for row in measure(case, device, rounds=5, seconds=0.001)]


@dataclass
class _Tuner:
    device: torch.device
    arch: int
    pool: Executor
    log: Callable[[str], None]
    searches: dict[tuple[Shape, str], Search]
    sdpa: dict[Shape, float | str] = field(default_factory=dict)

    def _rival(self, search: Search, tiles: Tiles) -> Rival:
        from uniaug_gpu.kernels.attention import launch

        problems, forward = _problems(search.shape, self.device), search.direction == "forward"
        first = tiles if forward else self.searches[search.shape, "forward"].best()[0]
        settings, scale = Settings(first, tiles, search.tensor_cores), search.shape.head_size**-0.5
        turns = [(x, None if p.mask is None else p.mask._packed) for p, x in _in_turn(problems)]

        def attend(count: int) -> Sequence[Tensor]:
            (q, k, v, _), mask = turns[count % len(turns)]
            return launch.forward(q, k, v, mask, scale, settings)[:2]

        def differentiate(count: int) -> Sequence[Tensor]:
            (q, k, v, grad), mask = turns[count % len(turns)]
            out, lse = saved[count % len(turns)]
            return launch.backward(grad, q, k, v, out, lse, mask, scale, settings)[0].chunk(3, 1)

        def prepare() -> Call:
            for place, problem in enumerate(problems):
                q, k, v, grad = problem.inputs[0]
                mask = turns[place][1]
                out, lse, _ = launch.forward(q, k, v, mask, scale, settings)
                found = [out]
                if not forward:
                    dqkv = launch.backward(grad, q, k, v, out, lse, mask, scale, settings)[0]
                    found += dqkv.chunk(3, 1)
                if fault := problem.fault(found):
                    raise Unavailable(fault)
            return attend if forward else differentiate

        saved = [] if forward else [attend(turn) for turn in range(len(turns))]
        return Rival(str(tiles), prepare, capturable=True, uses_torch_memory=False)

    def round(self, shapes: Sequence[Shape], propose: Callable[[Search], list[Tiles]]) -> None:
        """Compile, check and time what `propose` gives for each pass of these shapes."""
        queue = []
        for search in [search for search in self.searches.values() if search.shape in shapes]:
            new = dict.fromkeys(tiles for tiles in propose(search) if tiles not in search.trials)
            bare = replace(search, trials={})  # it is pickled later, on another thread
            jobs = {tiles: self.pool.submit(_compile, bare, tiles, self.device) for tiles in new}
            queue.append((search, jobs))
        for search, jobs in queue:
            for shape, _ in self.searches:  # work for the wait
                if shape not in self.sdpa and not all(job.done() for job in jobs.values()):
                    self._time_sdpa(shape)
            built = {tiles: job.result() for tiles, job in jobs.items()}
            ready = [tiles for tiles, usage in built.items() if not isinstance(usage, str)]
            times = _microseconds(
                [self._rival(search, tiles) for tiles in ready], search.shape, self.device
            )
            outcomes = dict(zip(ready, times, strict=True))
            for tiles, usage in built.items():
                outcome, trial = outcomes.get(tiles, usage), None
                if isinstance(outcome, float) and not isinstance(usage, str):
                    trial = Trial(outcome, *usage)
                search.trials[tiles] = trial
                self.log(f"{search.shape}, {search.direction}, {tiles}: {trial or outcome}")

    def inherited(self, search: Search) -> list[Tiles]:
        return [self.searches[search.shape.model, search.direction].best()[0]]

    def _time_sdpa(self, shape: Shape) -> None:
        """Both passes on the torch back end."""
        turns = _in_turn(_problems(shape, self.device))

        def call(count: int) -> Sequence[Tensor]:
            problem, inputs = turns[count % len(turns)]
            attend = functools.partial(masked_attention, mask=problem.mask, backend="torch")
            return run(attend, inputs, backward=True)

        rival = Rival("SDPA", lambda: call, capturable=True, uses_torch_memory=False)
        (self.sdpa[shape],) = _microseconds([rival], shape, self.device)

    def entry(self, shape: Shape) -> table.Entry:
        """The best tiles, and whether SDPA beats them on both passes together."""
        forward, backward = (self.searches[shape, name].best() for name in space.PASSES)
        if shape not in self.sdpa:
            self._time_sdpa(shape)
        theirs = self.sdpa[shape]
        ours = round(forward[1].microseconds + backward[1].microseconds, 2)
        use_sdpa = isinstance(theirs, float) and theirs < _SDPA_MARGIN * ours
        self.log(f"{shape}: kernels {ours} us, SDPA {theirs} us{', so SDPA' * use_sdpa}")
        batch, lengths = _GRIDS[shape.side]
        measured = {
            "gpu": rows.device_name(self.device),
            "triton": rows.versions().get("triton"),
            "shape": [batch, HEADS, shape.tokens, shape.head_size],
            "kernels_us": ours,
            "sdpa_us": theirs,
        }
        return table.Entry(
            self.arch, shape.dtype, shape.head_size, lengths, shape.masked, forward[0], backward[0],
            use_sdpa, measured, self.searches[shape, "forward"].turing,
        )  # fmt: skip


def search_shapes(
    shapes: Sequence[Shape], device: torch.device, arch: int, pool: Executor,
    log: Callable[[str], None],
) -> list[table.Entry]:  # fmt: skip
    """An entry for each shape. The list must hold the `model` of each."""
    turing = arch == 75 and launchers().turing_refusal(device) is None
    searches = {
        (shape, name): Search(shape, name, arch, turing and shape.dtype == torch.float16)
        for shape in shapes
        for name in space.PASSES
    }
    tuner = _Tuner(device, arch, pool, log, searches)
    in_full = [shape for shape in shapes if shape.model == shape]
    twins = [shape for shape in shapes if shape.dtype == torch.bfloat16]
    originals = [shape for shape in shapes if shape not in twins]
    tuner.round(in_full, space.tile_shapes)
    tuner.round(in_full, space.pipelines)
    tuner.round(originals, lambda search: [*tuner.inherited(search), search.default])
    tuner.round(originals, space.register_caps)
    tuner.round(twins, tuner.inherited)
    tuner.round(twins, lambda search: [] if search.settled else [search.default])
    return [tuner.entry(shape) for shape in shapes]


def tune(device: torch.device, folder: Path, quick: bool, log: Callable[[str], None]) -> Path:
    """Tune for this GPU, and return the updated table in `folder`, whose other entries stay.

    `quick` keeps to the ViT presets' shapes in half precision.
    """
    path = table.TABLE.path_in(folder)
    table.TABLE.read(path)  # a table that cannot be updated should not cost a whole search
    with compilers(device) as (arch, pool):
        device = torch.device("cuda", torch.cuda.current_device())
        try:
            entries = search_shapes(space.shapes(arch, quick), device, arch, pool, log)
        finally:
            _problems.cache_clear()
    table.TABLE.update(path, entries)
    return path
