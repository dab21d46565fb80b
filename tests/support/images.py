"""Test images and plans."""

import hashlib

import numpy as np
import PIL
import pytest
import torch

import uniaug_gpu as ua
from uniaug_gpu.pictures import photo_crops

PAPER_OPS = tuple(ua.RANGES["default"])
MEAN, STD = (0.491, 0.482, 0.447), (0.247, 0.243, 0.262)
needs_pillow_13 = pytest.mark.skipif(
    int(PIL.__version__.split(".")[0]) < 13, reason="older Pillows resize in another order"
)


def mixed(count, channels=3, size=(32, 32), seed=0):
    """In turn: a photograph, noise, a narrow range, a few colours, and a flat channel."""
    generator = torch.Generator().manual_seed(seed)
    images = torch.randint(256, (count, channels, *size), dtype=torch.uint8, generator=generator)
    images[::5] = photo_crops(len(images[::5]), channels, size, seed)
    images[2::5] = images[2::5] // 9 + 100
    images[3::5] = images[3::5] // 64 * 85
    images[4::5, 0] = 77
    return images


def pattern(count):
    """Images that depend on no generator and no decoder."""
    place = torch.arange(count * 3 * 18 * 21)
    return ((place * place // 37 + place * 11) % 251).byte().view(count, 3, 18, 21)


def digest(*tensors):
    parts = (tensor.cpu().contiguous().view(torch.uint8).numpy().tobytes() for tensor in tensors)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


def entry(name, position, ranges="wide"):
    """A plan's entry for an op, at a position from 0 to 1 in its range."""
    ends = ua.RANGES[ranges][name]
    if ends is None:
        return (name,)
    value = ends[0] + position * (ends[1] - ends[0])
    return (name, value, position, (0.3 + position) % 1) if name == "cutout" else (name, value)


def random_rows(chains, seed=0, ranges="wide"):
    """Each chain of op names, at random magnitudes."""
    random = np.random.default_rng(seed)
    return [[entry(name, random.random(), ranges) for name in chain] for chain in chains]


def assert_same(found, expected, rows=None, within=0):
    """Name the first image that differs by more than `within`."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    errors = (found.cpu().double() - expected.cpu().double()).abs().flatten(1).amax(1)
    wrong = (~(errors <= within)).nonzero().flatten().tolist()
    first = wrong and (wrong[0], errors[wrong[0]].item(), rows and rows[wrong[0]])
    assert not wrong, f"{len(wrong)} of {len(found)} images differ; (image, error, ops): {first}"
