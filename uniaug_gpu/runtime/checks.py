"""Checks that need a segment's forms or its tensors' values. They run inside the operators, out
of a compiler's sight. CPU tensors are read through numpy, which is quicker on small ones.
"""

from __future__ import annotations

import functools
import itertools
import warnings
from typing import Any

import numpy as np
import torch

from uniaug_gpu.core.layout import Node, check_sizes, stage_numbers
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
from uniaug_gpu.kernels.common import codes

OVERSHOOT = 0.3  # past [0, 1]. Bicubic resampling of a hard corner reaches 0.28
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def check_nodes(nodes: tuple[Node, ...]) -> tuple[tuple[tuple[Node, bool], ...], bool]:
    """Raise if a step cannot apply to what it gets.

    Return each step whose settings may be in other units than its values, with whether that is
    sure. Otherwise it gets the segment's own floats, which will tell. Also return whether those
    floats are rounded to levels.
    """
    doubts, in_unit_range, rounded, normalised = [], False, False, False
    was_whole = unscaled = rounds = False
    for number, (step, _, source, result) in enumerate(nodes):
        step.check(source)
        is_whole = not source.dtype.is_floating_point
        if is_whole:
            was_whole, in_unit_range = True, source.dtype == torch.uint8
        if isinstance(step, LevelOps):
            if unscaled and source.dtype != torch.uint8:
                raise ValueError("8-bit ops need floats in [0, 1]: pass scale=True to ToDtype")
            for earlier in itertools.takewhile(_fills, () if rounded else nodes[:number][::-1]):
                source.check_fill(earlier.step.fill)  # type: ignore[attr-defined]
            in_unit_range, rounded, rounds = True, True, rounds or not was_whole
        elif isinstance(step, Convert) and is_whole and result.dtype.is_floating_point:
            in_unit_range = step.factors(source)[0] != 1
            unscaled = normalised = not in_unit_range
        elif isinstance(step, Normalize) and not step.only_converts:
            if is_whole and not in_unit_range:
                doubts += [(nodes[number], True)] * (max(*map(abs, step.mean), *step.std) <= 1)
            elif (in_unit_range or not normalised) and (max(step.mean) > 2 or min(step.std) > 8):
                doubts.append((nodes[number], in_unit_range))
            in_unit_range, normalised = False, True
        elif isinstance(step, Noise) and step.clips and not (is_whole or in_unit_range):
            doubts.append((nodes[number], normalised))
    check_sizes(nodes, None)
    return tuple(doubts), rounds


def check_alike(images: list[torch.Tensor], others: list[torch.Tensor]) -> None:
    """That two branches of a container can give one batch."""
    for first, second in zip(images, others, strict=True):
        if (first.shape, first.dtype, first.device) != (second.shape, second.dtype, second.device):
            raise ValueError(
                "each image draws its own branch, so all branches must give the same shape and "
                f"dtype. One gives {tuple(first.shape)} {first.dtype}, and another "
                f"{tuple(second.shape)} {second.dtype}"
            )


def warn_of_units(node: Node, is_sure: bool, images: torch.Tensor) -> None:
    step, readable = node.step, images.is_cpu and images.numel() > 0
    if isinstance(step, Noise):  # one image will show floats of another range
        low, high = _float_ends(images[:1], None) if readable and not is_sure else (0, 0)
        is_sure |= low < -OVERSHOOT or high > 1 + OVERSHOOT
        doubt = "GaussianNoise clips floats to [0, 1], and these go further: pass clip=False"
    elif isinstance(step, Normalize):
        if not is_sure and readable:  # a few values rule out most 0-255 floats, before all are read
            is_sure = bool(images[..., 0, :].max() <= 1 + OVERSHOOT)
            is_sure = is_sure and 0 < _float_ends(images, None)[1] <= 1 + OVERSHOOT
        doubt = f"Normalize's mean {list(step.mean)} and std {list(step.std)} look like "
        if node.source.dtype in (torch.uint16, torch.int16):
            doubt += (
                "shares of a range, but 16-bit values count as they are: give them in the data's "
                "units, or put ToDtype(torch.float32, scale=True) first"
            )
        else:
            doubt += "0-255 values, but it sees these images in [0, 1]: divide both by 255"
    if is_sure:
        warnings.warn(doubt, stacklevel=2)


def _fills(node: Node) -> bool:
    return isinstance(node.step, (Window, Warp, ScaledCrop))


def check_index(index: torch.Tensor, rows: int) -> None:
    if index.numel() == 0:
        return
    if rows == 0:
        raise IndexError("index is out of range for a data set of 0 images")
    if index.device.type == "cpu":
        chosen = index.numpy()
        if chosen.min() < 0 or chosen.max() >= rows:
            wrong = chosen[(chosen < 0) | (chosen >= rows)][0]
            raise IndexError(f"index {wrong} is out of range for a data set of {rows} images")


def _float_ends(images: torch.Tensor, index: torch.Tensor | None) -> list[float]:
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


@functools.lru_cache(maxsize=4096)
def _passed(module: int) -> list[bool]:
    """Whether a module's floats have passed on a GPU, for the modules that ran last."""
    return [False]


def check_unit_range(listed: list[torch.Tensor], index: torch.Tensor | None, module: int) -> None:
    """Refuse normalised or 0-255 floats: always on the CPU, elsewhere once for each module."""
    images = listed[0]
    if images.numel() == 0 or (index is not None and index.numel() == 0):
        return
    if images.device.type != "cpu":
        if not module or _passed(module)[0]:
            return
        if images.is_cuda and torch.cuda.is_current_stream_capturing():
            return
    ends = np.array([_float_ends(own, index) for own in listed])
    low, high = ends[:, 0].min(), ends[:, 1].max()
    if not (low >= -OVERSHOOT and high <= 1 + OVERSHOOT):
        if low != low or high != high:
            cause = "They hold NaN."
        elif low >= -OVERSHOOT and high > 16:
            cause = "They look like 0-255 values: pass uint8, or divide by 255."
        else:
            cause = "They look normalised: augment first, and normalise afterwards."
        raise ValueError(f"float images must lie in [0, 1], got {low:.4g} to {high:.4g}. {cause}")
    if images.device.type != "cpu":
        _passed(module)[0] = True


def check_replayed(
    ops: np.ndarray, values: np.ndarray, nodes: tuple[Node, ...], staged: np.ndarray | None
) -> None:
    """Refuse a plan whose ops do not belong to its steps, or whose magnitudes are impossible."""
    for number, (step, slots, source, _) in enumerate(nodes):
        own_ops, own_values, allowed = ops[:, slots], values[:, slots], step.ops
        for code in np.unique(own_ops).tolist():
            if code not in allowed:
                if code == codes.SKIP and not step.rule:
                    continue
                name = NAMES.get(code, "no op" if code == codes.SKIP else f"unknown op {code}")
                raise ValueError(f"the plan has {name} where step {number} cannot apply it")
            kinds, drawn = codes.TABLE[code].values, own_values[own_ops == code]
            for ends in (drawn.min(0), drawn.max(0)):
                check_magnitudes(NAMES[code], kinds, ends[: len(kinds)].tolist())
            if code in codes.SHEARS:
                own: Any = source.size
                if own is None and staged is not None:
                    own = staged[stage_numbers(nodes)[number]].max(0).tolist()
                check_shear(float(np.abs(drawn[:, 0]).max()), own)
            if code == codes.CROP and (drawn[:, 2:] != step.out_size).any():
                raise ValueError(
                    f"the plan's crops are not of step {number}'s size, {step.out_size}"
                )
        if len(slots) == step.slots > 0:
            step.check_drawn(own_ops, own_values)
