"""What Triton cannot tell by itself: that a branch is missing, or that a binary is out of date."""

import inspect
import re
from types import SimpleNamespace

import pytest

from support.process import compiling
from uniaug_gpu.core import steps
from uniaug_gpu.kernels.common import codes, launching
from uniaug_gpu.kernels.formulas import maps

pytest.importorskip("triton")
from uniaug_gpu.kernels.augment import affine, tile_ops

KINDS = [kind for _, kind in inspect.getmembers(steps, inspect.isclass)]
WARPS = {kind.op for kind in KINDS if steps.Warp in kind.__mro__[1:]} - {codes.DISTORTION}


@pytest.mark.parametrize(
    ("function", "ops", "last"),
    [
        (affine.matrix_of, codes.MOVES, codes.VFLIP),
        (maps.warp_matrix, WARPS, codes.AFFINE),
        (tile_ops.measure, codes.MEASURES, codes.AUTOCONTRAST),
    ],
    ids=["moves", "warps", "measures"],
)
def test_a_kernels_last_branch_stands_for_one_op(function, ops, last):
    compared = re.findall(
        r"op == codes\.(\w+)", inspect.getsource(getattr(function, "fn", function))
    )
    assert set(ops) - {getattr(codes, name) for name in compared} == {last}


def binary_key(sources):
    """Triton's name for a compiled kernel, if the digest of our files were `sources`."""
    import torch

    import uniaug_gpu as ua
    from uniaug_gpu.benchmarks.static.offline import capture

    launching.sources_digest = lambda *folders: sources
    with capture(75) as launches:
        ua.RandomHorizontalFlip(backend="triton").sample(torch.zeros(1, 3, 4, 4, dtype=torch.uint8))
    return launches[0].kernel.hash


def test_changed_sources_change_a_binarys_key():
    assert compiling(binary_key, "before") != compiling(binary_key, "after")


def test_the_digest_covers_every_folder_that_triton_compiles(monkeypatch):
    monkeypatch.setattr(launching, "sources_digest", lambda *folders: " ".join(sorted(folders)))
    kernel = SimpleNamespace(cache_key="key: ", arg_names=[])
    launching.Launch(kernel, (1,), {})
    assert kernel.hash == "key: attention augment common formulas"
