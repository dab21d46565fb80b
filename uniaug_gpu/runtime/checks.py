"""Checks that need a segment's forms or its tensors' values. They run inside the operators, out
of a compiler's sight. CPU tensors are read through numpy, which is quicker on small ones.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.core.forms import INTEGERS
from uniaug_gpu.core.layout import Node, check_sizes, extreme_sizes, stage_numbers, stage_sizes
from uniaug_gpu.core.ops import NAMES, check_magnitudes
from uniaug_gpu.core.steps import (
    Convert,
    LevelOps,
    Noise,
    Normalize,
    ScaledCrop,
    Warp,
    Window,
    check_shear,
)
from uniaug_gpu.inputs.masks import NO_PADDING_LABEL
from uniaug_gpu.kernels.common import codes

OVERSHOOT = 0.3  # past [0, 1]. Bicubic resampling of a hard corner reaches 0.28
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
# What a step's values are: the segment's own floats, in [0, 1], unscaled integers, or normalised.
_GIVEN, _UNIT, _WHOLE, _NORMALISED = "given", "unit", "whole", "normalised"
_CLIPPED = "GaussianNoise clips floats to [0, 1], and these go further: pass clip=False"

ValueCheck = Callable[[list[Tensor], Tensor | None], None]  # of float images and their index


def check_nodes(nodes: tuple[Node, ...]) -> tuple[ValueCheck, ...]:
    """Raise if a step cannot apply to what it gets. Return the checks that need the values."""
    value_checks: dict[Callable[..., None], ValueCheck] = {}
    scale = _GIVEN
    for number, (step, _, source, result) in enumerate(nodes):
        step.check(source)
        if not source.dtype.is_floating_point:
            scale = _UNIT if source.dtype == torch.uint8 else _WHOLE
        if isinstance(step, LevelOps) and step.precise and source.dtype in INTEGERS:
            continue
        if isinstance(step, LevelOps) or step.on_levels:
            if scale == _WHOLE:
                raise ValueError(
                    "8-bit ops need uint8, or floats in [0, 1]: use ToDtype with scale=True"
                )
            if scale == _GIVEN:
                value_checks[_check_unit_range] = _check_unit_range
            for earlier in itertools.takewhile(_fills, reversed(nodes[:number])):
                source.check_fill(earlier.step.fill)  # type: ignore[attr-defined]
            scale = _UNIT
        elif isinstance(step, Convert):
            if not source.dtype.is_floating_point and result.dtype.is_floating_point:
                scale = _UNIT if step.factors(source)[0] != 1 else _WHOLE
        elif isinstance(step, Normalize) and step.unit:
            scale = _UNIT if step.only_converts else _NORMALISED
        elif isinstance(step, Normalize) and not step.only_converts:
            if scale == _GIVEN:
                value_checks[_check_statistics] = functools.partial(_check_statistics, step)
            elif scale != _NORMALISED:
                _check_units(step, scale)
            scale = _NORMALISED
        elif isinstance(step, Noise) and step.clips and source.dtype.is_floating_point:
            if scale == _GIVEN:
                value_checks[_check_not_clipped] = _check_not_clipped
            elif scale != _UNIT:
                raise ValueError(_CLIPPED)
    check_sizes(nodes, None)
    return tuple(value_checks.values())


def _fills(node: Node) -> bool:
    return isinstance(node.step, (Window, Warp, ScaledCrop))


def _unit_of(step: Normalize) -> str | None:
    """The scale that its statistics are clearly meant for."""
    if max(step.mean) > 2 or min(step.std) > 8:
        return _WHOLE
    return _UNIT if max(*map(abs, step.mean), *step.std) <= 1 else None


def _check_units(step: Normalize, scale: str) -> None:
    if _unit_of(step) in (None, scale):
        return
    advice = (
        "0-255 values, but it sees these images in [0, 1]: divide both by 255"
        if scale == _UNIT
        else "fractions of a range, but these images are not scaled to [0, 1]: give both in the "
        "data's own units, or scale the images, as ToDtype(torch.float32, scale=True) does"
    )
    raise ValueError(
        f"Normalize's mean {list(step.mean)} and std {list(step.std)} look like {advice}"
    )


def _check_statistics(step: Normalize, images: list[Tensor], index: Tensor | None) -> None:
    """Floats may have any range, so only the two that are unmistakable are refused: fractions
    within [0, 1], and whole numbers that reach far into 0 to 255."""
    unit, first = _unit_of(step), images[0].detach()
    if unit is None:
        return
    row_peak = _float_ends(first[(0,) * (first.ndim - 1)], None)[1]  # a row settles most cases
    if unit == (_UNIT if row_peak <= 1 + OVERSHOOT else _WHOLE):
        return
    (low, high), are_whole = _ends(images, index), bool((first == first.round()).all())
    if low >= -OVERSHOOT and high <= 1 + OVERSHOOT and not are_whole:
        _check_units(step, _UNIT)
    elif low >= 0 and 16 < high <= 255 and are_whole:
        _check_units(step, _WHOLE)


def _check_not_clipped(images: list[Tensor], index: Tensor | None) -> None:
    low, high = _ends(images, index)
    if low < -OVERSHOOT or high > 1 + OVERSHOOT:
        raise ValueError(_CLIPPED)


def _check_unit_range(images: list[Tensor], index: Tensor | None) -> None:
    low, high = _ends(images, index)
    if low >= -OVERSHOOT and high <= 1 + OVERSHOOT:
        return
    if math.isnan(low) or math.isnan(high):
        cause = "They hold NaN."
    elif low >= -OVERSHOOT and high > 16:
        cause = "They look like 0-255 values: pass uint8, or divide by 255."
    else:
        cause = "They look normalised: augment first, and normalise afterwards."
    raise ValueError(f"float images must lie in [0, 1], got {low:.4g} to {high:.4g}. {cause}")


def check_alike(images: list[Tensor], others: list[Tensor]) -> None:
    """That two branches of a container can give one batch."""
    for first, second in zip(images, others, strict=False):
        if (first.shape, first.dtype, first.device) != (second.shape, second.dtype, second.device):
            raise ValueError(
                "each image draws its own branch, so all branches must give the same shape and "
                f"dtype. One gives {tuple(first.shape)} {first.dtype}, and another "
                f"{tuple(second.shape)} {second.dtype}"
            )


def check_index(index: Tensor, rows: int) -> None:
    if index.numel() == 0:
        return
    if rows == 0:
        raise IndexError("index is out of range for a data set of 0 images")
    if index.device.type == "cpu":
        chosen = index.numpy()
        if chosen.min() < 0 or chosen.max() >= rows:
            wrong = chosen[(chosen < 0) | (chosen >= rows)][0]
            raise IndexError(f"index {wrong} is out of range for a data set of {rows} images")


def _float_ends(images: Tensor, index: Tensor | None) -> list[float]:
    if images.device.type != "cpu":
        return torch.stack(torch.aminmax(images)).tolist()
    # Read as integers, floats keep their order on each side of zero, and NaN lies past both
    # ends. That is many times quicker than numpy's float16, and works for bfloat16 too.
    bits = images.detach().view(_BITS[images.element_size()]).numpy()
    if index is not None:
        bits = bits[index.cpu().numpy()]
    unsigned = bits.view(f"u{bits.itemsize}").max().astype(bits.dtype)
    ends = np.array([unsigned if unsigned < 0 else bits.min(), bits.max()], bits.dtype)
    if bits.itemsize == 2 and images.dtype == torch.bfloat16:
        return (ends.astype(np.int32) << 16).view(np.float32).tolist()
    return ends.view(f"f{bits.itemsize}").tolist()


def _ends(images: list[Tensor], index: Tensor | None) -> tuple[float, float]:
    ends = np.array([_float_ends(each, index) for each in images])
    return ends[:, 0].min(), ends[:, 1].max()


@functools.lru_cache(maxsize=4096)
def _passed(module: int) -> set[ValueCheck]:
    """The checks that a module's floats have passed on a GPU, for the modules that ran last."""
    return set()


def check_values(
    value_checks: tuple[ValueCheck, ...], images: list[Tensor], index: Tensor | None, module: int
) -> None:
    """Always on a CPU. On a GPU they make the host wait, so they run once for each module."""
    first = images[0]
    if first.is_cpu:
        for check in value_checks:
            check(images, index)
    elif module and not (first.is_cuda and torch.cuda.is_current_stream_capturing()):
        for check in value_checks:
            if (kind := getattr(check, "func", check)) not in _passed(module):
                check(images, index)
                _passed(module).add(kind)


def check_needs_no_padding(nodes: tuple[Node, ...], ops: Tensor, sizes: np.ndarray | None) -> None:
    """For masks that have no label for the pixels from outside. `sizes` are those of a list."""
    staged = None if sizes is None else stage_sizes(nodes, sizes)
    for node, stage in zip(nodes, stage_numbers(nodes), strict=True):
        may_pad = any(map(node.step.may_pad, extreme_sizes(node, staged, stage)))
        if isinstance(node.step, LevelOps) and ops.is_cpu:  # a given plan may hold any op
            may_pad |= not codes.PADS.isdisjoint(ops.numpy()[:, node.slots].flat)
        if may_pad:
            raise ValueError(NO_PADDING_LABEL)


def check_replayed(
    ops: np.ndarray, values: np.ndarray, nodes: tuple[Node, ...], staged: np.ndarray | None
) -> None:
    """Refuse a plan whose ops do not belong to its steps, or whose values are impossible."""
    for number, (node, stage) in enumerate(zip(nodes, stage_numbers(nodes), strict=True)):
        step, step_ops, step_values = node.step, ops[:, node.slots], values[:, node.slots]
        sizes = (
            np.array([node.source.size]) if node.source.size or staged is None else staged[stage]
        )
        for code in np.unique(step_ops).tolist():
            if code == codes.SKIP and not step.rule:
                continue
            if code not in step.ops:
                name = NAMES.get(code, "no op" if code == codes.SKIP else f"unknown op {code}")
                raise ValueError(f"the plan has {name} where step {number} cannot apply it")
            kinds, drawn = codes.TABLE[code].values, step_values[step_ops == code]
            for ends in (drawn.min(0), drawn.max(0)):
                check_magnitudes(NAMES[code], kinds, ends[: len(kinds)].tolist())
            if code in codes.SHEARS:
                check_shear(float(np.abs(drawn[:, 0]).max()), sizes.max(0).tolist())
            if code == codes.CROP and step.out_size and (drawn[:, 2:] != step.out_size).any():
                raise ValueError(
                    f"the plan's crops are not of step {number}'s size, {step.out_size}"
                )
        if len(node.slots) == step.slots > 0:
            step.check_drawn(step_ops, step_values)
            if not (fits := step.fits_drawn(step_values, sizes)).all():
                row = int(fits.argmin())
                size = tuple(sizes[row % len(sizes)].tolist())
                raise ValueError(
                    f"the plan was drawn for images of another size: image {row} is {size} at "
                    f"step {number}, which its {NAMES.get(step_ops[row, 0])} does not fit"
                )
