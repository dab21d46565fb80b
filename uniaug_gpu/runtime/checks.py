"""Checks that read tensors' values. They run inside the custom ops, out of a compiler's sight.

CPU tensors are read through numpy, which is quicker than torch on small ones.
"""

from __future__ import annotations

import numpy as np
import torch

from uniaug_gpu.backends.fusion import check_shear
from uniaug_gpu.core.ops import NAMES, OPS, check_magnitudes
from uniaug_gpu.core.steps import Crop, Ops, ResizedCrop, Size, Step, codes_of, size_after
from uniaug_gpu.kernels.common import codes

OVERSHOOT = 0.3  # past [0, 1]. Bicubic resampling of a hard corner reaches 0.28
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_checked_modules: set[int] = set()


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


def check_unit_range(images: torch.Tensor, index: torch.Tensor | None, module: int) -> None:
    """Refuse normalised or 0-255 floats: always on the CPU, elsewhere once for each module."""
    if images.numel() == 0 or (index is not None and index.numel() == 0):
        return
    if images.device.type != "cpu":
        if not module or module in _checked_modules:
            return
        if images.is_cuda and torch.cuda.is_current_stream_capturing():
            return
    low, high = _float_ends(images, index)
    if not (low >= -OVERSHOOT and high <= 1 + OVERSHOOT):
        if low != low or high != high:
            cause = "They hold NaN."
        elif low >= -OVERSHOOT and high > 16:
            cause = "They look like 0-255 values: pass uint8, or divide by 255."
        else:
            cause = "They look normalised: augment first, and normalise afterwards."
        raise ValueError(f"float images must lie in [0, 1], got {low:.4g} to {high:.4g}. {cause}")
    if images.device.type != "cpu":
        _checked_modules.add(module)


def check_replayed(
    ops: np.ndarray, values: np.ndarray, steps: tuple[Step, ...], widths: list[int], size: Size
) -> None:
    """Refuse a plan whose ops do not belong to its steps, or whose magnitudes are impossible."""
    slot = 0
    for number, (step, width) in enumerate(zip(steps, widths, strict=True)):
        own_ops, own_values = ops[:, slot : slot + width], values[:, slot : slot + width]
        crops = isinstance(step, (Crop, ResizedCrop))
        for code in np.unique(own_ops).tolist():
            if code not in codes_of(step):
                if code == codes.SKIP and not crops:
                    continue
                name = NAMES.get(code, "no op" if code == codes.SKIP else f"unknown op {code}")
                raise ValueError(f"the plan has {name} where step {number} cannot apply it")
            kinds, drawn = OPS[NAMES[code]].values, own_values[own_ops == code]
            for ends in (drawn.min(0), drawn.max(0)):
                check_magnitudes(NAMES[code], kinds, ends[: len(kinds)].tolist())
            if isinstance(step, Ops) and code in (codes.SHEAR_X, codes.SHEAR_Y):
                check_shear(float(np.abs(drawn[:, 0]).max()), size)
            if isinstance(step, Crop) and (drawn[:, 2:] != step.size).any():
                raise ValueError(f"the plan's crops are not of step {number}'s size, {step.size}")
        size, slot = size_after(step, size), slot + width
