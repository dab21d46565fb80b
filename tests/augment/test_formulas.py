"""The samplers' one text, as each back end binds it."""

import runpy
import shutil
from typing import NamedTuple

import pytest
import torch

import uniaug_gpu as ua
from support.process import ROOT, python
from uniaug_gpu.kernels.common import samplers
from uniaug_gpu.kernels.formulas import draws, vocabulary

CACHE_KEYS = """
from uniaug_gpu.kernels.augment.draw import draw_kernel
from uniaug_gpu.kernels.cpu import cache, draw
print(draw_kernel.cache_key, cache.path_for(draw.draw_kernel, ()).name)
"""


def every_sampler():
    return [
        ua.TrivialAugmentWide(),
        ua.SubPolicies([[("cutout", 0.9, 3)], [("translate_y", 1, 7)]], magnitudes="bin"),
        ua.RandomCrop(20, 3, pad_if_needed=True),
        ua.CenterCrop(21),
        ua.RandomResizedCrop(9, (0.5, 1), interpolation="random"),
        ua.RandomErasing(0.8, (0.3, 0.9)),
        ua.PCALighting(),
        ua.RandomAffine(20, (0.1, 0.4), (0.8, 1.2), 5),
        ua.RandomPerspective(1, 0.8),
        ua.RandomScaledCrop(14, fit=(20, 30)),
        ua.RandomScaledCrop(14, short_side=(8, 30), centred=True),
        ua.RandomOrder([ua.RandomInvert(), ua.RandomRotation(20), ua.RandomVerticalFlip()]),
        ua.TenCrop(2),
        ua.RandomApply([ua.RandomChoice([ua.RandomInvert(), ua.RandomRotation(20)])]),
    ]


@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_every_sampler_draws_alike_for_a_list(device, backend):
    sizes = torch.randint(2, 50, (60, 2)).tolist()
    images = [torch.zeros(3, *size, dtype=torch.uint8) for size in sizes]
    placed = [image.to(device if backend == "triton" else "cpu") for image in images]
    for step in every_sampler():
        plan = ua.Compose([step], seed=3, backend=backend).sample(placed)
        expected = ua.Compose([step], seed=3, backend="torch").sample(images)
        assert torch.equal(plan.ops.cpu(), expected.ops), step
        assert torch.equal(plan.values.cpu(), expected.values), step


def test_a_sampler_with_no_branch_is_refused(monkeypatch):
    class Spiral(NamedTuple):
        op: int

    monkeypatch.setattr(samplers, "KINDS", (*samplers.KINDS, Spiral))
    with pytest.raises(NotImplementedError, match="no branch for the sampler Spiral"):
        runpy.run_path(draws.__file__)


def test_a_back_end_must_bind_every_word():
    words = {name: word for name, word in vars(vocabulary).items() if name != "rint"}
    with pytest.raises(NotImplementedError, match=r"needs the words \['rint'\]"):
        vocabulary.bind(draws, words, lambda plain: plain)


def test_editing_a_sampler_changes_both_cache_keys(tmp_path):
    pytest.importorskip("triton")
    ignored = shutil.ignore_patterns("__pycache__", "benchmarks", "experiments")
    package = shutil.copytree(ROOT / "uniaug_gpu", tmp_path / "uniaug_gpu", ignore=ignored)
    before = python("-B", "-c", CACHE_KEYS, cwd=tmp_path).stdout.split()
    source = package / "kernels" / "formulas" / "draws.py"
    source.write_text(source.read_text().replace("65536.0", "32768.0"))  # in a helper's helper
    after = python("-B", "-c", CACHE_KEYS, cwd=tmp_path).stdout.split()
    assert len({*before, *after}) == 4
