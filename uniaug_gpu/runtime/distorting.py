"""Takes points through a distortion, which no table of maps can hold, in torch on their device.

Its formula leads from the result to the source. The other way is found by Newton's method.
"""

from __future__ import annotations

import torch
from torch import Tensor

from uniaug_gpu.core.layout import read_steps
from uniaug_gpu.core.steps import Distort
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.formulas.expressions import FIRST_PARAMETER, HEIGHT, WIDTH, X, Y
from uniaug_gpu.kernels.formulas.spellings import evaluated

_ROUNDS = 8
_NUDGE, _CLOSE = 0.125, 0.1  # pixels: for the slopes, and by which a solution may miss
_OUTLINE = 8  # points on each side of a box


def _sources(step: Distort, points: Tensor, values: Tensor, frames: Tensor) -> Tensor:
    """For (..., G, N, 2) points, (G, parameters) values and (G, 2) widths and heights."""
    inputs = {
        X: points[..., 0] - 0.5,
        Y: points[..., 1] - 0.5,
        WIDTH: frames[:, :1],
        HEIGHT: frames[:, 1:],
    }
    inputs |= {FIRST_PARAMETER + n: values[:, n, None] for n in range(values.shape[1])}
    return torch.stack([x.expand(points.shape[:-1]) for x in evaluated(step.formula, inputs)], -1)


def _results(step: Distort, points: Tensor, values: Tensor, frames: Tensor) -> Tensor:
    """NaN for a point that no pixel reads. A step that makes the miss worse is halved."""
    nudges = (_NUDGE * torch.eye(3, device=points.device)[:, 1:])[:, None, None]
    best, move = points, torch.zeros_like(points)
    least = torch.full_like(points[..., :1], torch.inf)
    for _ in range(_ROUNDS):
        here, right, below = _sources(step, best + move + nudges, values, frames)
        (x, y), miss = (points - here).unbind(-1), (points - here).abs().amax(-1, keepdim=True)
        (a, c), (b, d) = (right - here).unbind(-1), (below - here).unbind(-1)
        newton = (
            torch.stack([d * x - b * y, a * y - c * x], -1) * (_NUDGE / (a * d - b * c))[..., None]
        )
        is_better = miss < least
        best, least = torch.where(is_better, best + move, best), torch.where(is_better, miss, least)
        move = torch.where(is_better, newton.nan_to_num(0, 0, 0), move / 2)
    return best.masked_fill(least > _CLOSE, torch.nan)


def _outlines(boxes: Tensor) -> Tensor:
    """(G, N * points, 2) round (G, N, 4) boxes."""
    corners = boxes[..., [0, 1, 2, 1, 2, 3, 0, 3]].unflatten(2, (4, 1, 2))
    shares = torch.arange(_OUTLINE, device=boxes.device)[:, None] / _OUTLINE
    return torch.lerp(corners, corners.roll(-1, 2), shares).flatten(1, 3)


def _hulls(outlines: Tensor, boxes: Tensor) -> Tensor:
    outlines = outlines.unflatten(1, (boxes.shape[1], 4 * _OUTLINE))
    low, high = outlines.nan_to_num(torch.inf).amin(2), outlines.nan_to_num(-torch.inf).amax(2)
    has_area = ((high > low) & (boxes[..., 2:] > boxes[..., :2])).all(2, keepdim=True)
    return torch.cat([low, high], 2).where(has_area, 0)


def distort_points(
    points: Tensor, ops: Tensor, values: Tensor, frames: Tensor, steps: str, back: bool
) -> Tensor:
    """(G, N, numbers) boxes or keypoints, with a row of the plan and a (width, height) for each
    group. `back` takes them from the result to the source."""
    (step,) = read_steps(steps)
    assert isinstance(step, Distort)
    given, width = points.float(), points.shape[2]
    each = _outlines(given) if width == 4 else given.unflatten(2, (width // 2, 2)).flatten(1, 2)
    moved = (_sources if back else _results)(step, each, values.flatten(1), frames.float())
    moved = _hulls(moved, given) if width == 4 else moved.reshape(points.shape)
    if width == 8:
        moved = moved.where(moved.isfinite().all(2, keepdim=True), 0)
    return torch.where(ops[:, :1, None] == codes.DISTORTION, moved.to(points.dtype), points)
