"""The tuner, with a scripted clock and compiler, on interpreted kernels."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from uniaug_gpu.benchmarks.harness.timing import Unavailable
from uniaug_gpu.benchmarks.suites.attention import packed_inputs
from uniaug_gpu.benchmarks.tuning import attention as tuner
from uniaug_gpu.benchmarks.tuning import attention_space as space
from uniaug_gpu.kernels.attention import table
from uniaug_gpu.kernels.attention.settings import Tiles

CPU = torch.device("cpu")
SHAPE = space.Shape(torch.half, 4, 32)
ENTRY = table.Entry(75, torch.half, 32, (65, 80), True, Tiles(32, 16), Tiles(16, 16))


def test_a_table_keeps_other_entries_and_is_read_at_once(user_table):
    other_gpu, unmasked = replace(ENTRY, arch=86), replace(ENTRY, masked=False)
    assert table.TABLE.path_in(user_table.parent) == user_table
    table.TABLE.update(user_table, [ENTRY, other_gpu, unmasked])
    assert table.choose_settings(75, torch.half, 65, 32, True).forward == Tiles(32, 16)
    newer = replace(ENTRY, forward=Tiles(64, 16), sdpa=True)
    table.TABLE.update(user_table, [newer])
    assert table.TABLE.read(user_table) == [newer, other_gpu, unmasked]
    assert table.choose_settings(75, torch.half, 65, 32, True).forward == Tiles(64, 16)
    assert table.TABLE.path_in(table.TABLE.shipped.parent) == table.TABLE.shipped


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("arch", [75, 80, 90])
def test_each_shape_starts_from_one_that_is_searched(arch, quick):
    shapes = space.shapes(arch, quick)
    assert {shape.model for shape in shapes} <= set(shapes)
    assert any(shape.dtype == torch.bfloat16 for shape in shapes) == (arch >= 80)


@pytest.mark.parametrize(("sdpa_us", "routed"), [(10.0, True), (39.0, False), ("no", False)])
def test_the_fastest_right_candidate_without_spills_wins(traffic, monkeypatch, sdpa_us, routed):
    from uniaug_gpu.kernels.attention import launch

    broken, wrong, spilling, good = (Tiles(32, 0, warps=warps) for warps in (1, 2, 4, 8))
    times = {str(wrong): 1.0, str(spilling): 2.0, str(good): 20.0, "SDPA": sdpa_us}
    forward = launch.forward

    def sabotaged(*arguments):
        out, *rest = forward(*arguments)
        return out * (1.1 if arguments[-1].forward == wrong else 1), *rest

    def clock(rivals, _):
        for rival in rivals:
            try:
                if routed:  # the other cases differ only after the checks, which are slow
                    rival.prepare()(1)
                yield times.get(rival.name, 50.0) if routed or rival.name != str(wrong) else "wrong"
            except Unavailable as error:
                yield str(error)

    def compiler(search, tiles, device):
        return "OutOfResources" if tiles == broken else (40, tiles == spilling)

    def candidates(search):
        return [broken, spilling, good, *([wrong] if search.direction == "forward" else [])]

    monkeypatch.setattr(launch, "forward", sabotaged)
    monkeypatch.setattr(
        tuner, "_microseconds", lambda rivals, _, device: list(clock(rivals, device))
    )
    monkeypatch.setattr(tuner, "_compile", compiler)
    monkeypatch.setattr(tuner, "_GRIDS", {4: (1, (17, 20))})
    monkeypatch.setattr(tuner, "_MASKS", tuner._MASKS[1:])
    monkeypatch.setattr(tuner, "packed_inputs", lambda *given: packed_inputs(*given, sets=1))
    monkeypatch.setattr(space, "tile_shapes", candidates)
    monkeypatch.setattr(space.Search, "default", good)
    monkeypatch.setattr(space, "register_caps", lambda _: [])
    log = []
    with ThreadPoolExecutor(1) as pool:
        (entry,) = tuner.search_shapes([SHAPE], CPU, 80, pool, log.append)
    assert entry == table.Entry(80, torch.half, 32, (17, 20), True, good, good, routed)
    assert any("OutOfResources" in line for line in log)
    assert not routed or any("output differs from float64" in line for line in log)


def test_tuning_needs_a_gpu(tmp_path):
    with pytest.raises(ValueError, match="needs a CUDA GPU"):
        tuner.tune(CPU, tmp_path, True, print)
    assert not list(tmp_path.iterdir())
