"""timm's `auto_augment` strings. The ops and ranges are those of its `auto_augment.py`."""

from __future__ import annotations

import math
import re
from statistics import NormalDist
from typing import Any

from torch import nn

from uniaug_gpu.core import arguments
from uniaug_gpu.core.ops import MAX_OPS
from uniaug_gpu.core.spaces import either
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import Choice
from uniaug_gpu.transforms import GaussianBlur, RandomChoice, RandomGrayscale, RandomSolarize
from uniaug_gpu.transforms.policies import Policy, any_of

_QUANTILES = 64  # that stand for a magnitude's distribution
_DEFAULTS = {"m": 10.0, "n": 2.0, "p": 0.5, "mstd": 0.0, "mmax": 10.0, "inc": 0.0}
_REACHES = (
    {codes.ROTATE: 30.0}
    | dict.fromkeys(codes.SHEARS, 0.3)
    | dict.fromkeys(codes.TRANSLATIONS, 0.45)
)


class TimmRandAugment(Policy):
    """timm's RandAugment, as `create_transform` builds it."""


def _settings(config: str) -> dict[str, float]:
    found = dict(_DEFAULTS)
    for section in config.split("-")[1:]:
        parsed = re.fullmatch(r"([a-z]+)(\d+\.?\d*)", section)
        if parsed is None or parsed[1] not in found:
            raise ValueError(
                f"auto_augment={config!r}: the section {section!r} is not supported; "
                f"use a number after one of {', '.join(found)}"
            )
        found[parsed[1]] = float(parsed[2])
    return found


def _strengths(magnitude: float, spread: float, most: float) -> list[float]:
    """Equally likely magnitudes, in tenths. A spread above 100 means uniform from 0."""
    shares = [(n + 0.5) / _QUANTILES for n in range(_QUANTILES)]
    drawn = [magnitude]
    if spread > 100:
        drawn = [magnitude * share for share in shares]
    elif spread > 0:
        drawn = [NormalDist(magnitude, spread).inv_cdf(share) for share in shares]
    return [min(max(own, 0), most or 10) / 10 for own in drawn]


def _ops(strength: float, increasing: bool) -> list[Choice]:
    bits, level, added = (
        int(4 * strength),
        min(int(256 * strength), 256),
        min(int(110 * strength), 128),
    )
    factors = (0.1 + 1.8 * strength,) * 2
    if increasing:
        bits, level, factors = (
            4 - bits,
            256 - level,
            (max(1 - 0.9 * strength, 0.1), 1 + 0.9 * strength),
        )
    fixed = {
        codes.POSTERIZE: min(max(bits, 0), 8),
        codes.SOLARIZE: level,
        codes.SOLARIZE_ADD: added,
    }
    return [
        *(Choice(op) for op in (codes.AUTOCONTRAST, codes.EQUALIZE, codes.INVERT)),
        *(either(op, value, value) for op, value in fixed.items()),
        *(either(op, *factors) for op in sorted(codes.BLENDS)),
        *(either(op, -own * strength, own * strength) for op, own in sorted(_REACHES.items())),
    ]


def policy_steps(config: str, interpolation: str, fill: Any) -> list[nn.Module]:
    if config == "3a":  # DeiT III's. Pillow's blur of radius r has a sigma of r
        blur = GaussianBlur(2 * math.ceil(3 * 2.0) + 1, (0.1, 2.0))
        return [RandomChoice([RandomSolarize(128, p=1), RandomGrayscale(p=1), blur])]
    if config.split("-")[0] != "rand":
        raise ValueError(f'auto_augment={config!r} is not supported; use "rand-..." or "3a"')
    own = _settings(config)
    count = arguments.integer("auto_augment's n", int(own["n"]), 0, MAX_OPS)
    choices = [
        choice._replace(probability=min(own["p"], 1))
        for strength in _strengths(own["m"], own["mstd"], own["mmax"])
        for choice in _ops(strength, own["inc"] > 0)
    ]

    def policy(repeats: int, sampling: str) -> Policy:
        shown = {"config": config, "num_ops": repeats}
        ops = any_of(choices, repeats) | {"fill_in_levels": True}
        return TimmRandAugment(ops, shown, sampling, fill, {}, None, "auto")

    if interpolation != "random":
        return [policy(count, interpolation)]
    return [RandomChoice([policy(1, "bilinear"), policy(1, "bicubic")]) for _ in range(count)]
