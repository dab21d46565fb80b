"""Turns steps into the table that both back ends draw from. `codes` gives its layout."""

from __future__ import annotations

import functools
import math

import numpy as np

from uniaug_gpu.core.chains import MAX_CHAINS
from uniaug_gpu.core.steps import (
    Chains,
    Choice,
    Crop,
    Cutout,
    Erase,
    Flip,
    Lighting,
    Ops,
    ResizedCrop,
    Size,
    size_after,
    slots_of,
    steps_of,
)
from uniaug_gpu.kernels.common import codes

ATTEMPTS = 10  # at a box that fits, as in torchvision


def live_length(length: int) -> int:
    return 1 + MAX_CHAINS * length * codes.CHOICE_WIDTH


def live_table(chains: Chains) -> np.ndarray:
    """The used part of a live table: the count of chains, then their choices."""
    return np.concatenate([[len(chains)], np.ravel(chains)]).astype(np.float64)


def crop_corners(step: Crop, size: Size) -> tuple[tuple[int, int], tuple[int, int]]:
    """For rows, then columns: the least offset into the unpadded image, and how many there are."""
    left, top, right, bottom = step.padding
    spans = []
    for side, crop, before, after in zip(
        size, step.size, (top, left), (bottom, right), strict=True
    ):
        missing = max(crop - (side + before + after), 0)
        if missing and not step.pad_if_needed:
            padded = size[0] + top + bottom, size[1] + left + right
            raise ValueError(
                f"the crop size {step.size} is larger than the padded image, {padded}. "
                "Pass pad_if_needed=True to pad it further"
            )
        if step.mode >= codes.REFLECT and max(before, after) + missing >= side:
            raise ValueError(f"padding by reflection must be less than the image's side, {side}")
        room = side + before + after - crop
        if step.centred:
            spans.append((round(room / 2) - before if room >= 0 else -before - missing // 2, 1))
        else:
            spans.append((-before - missing, abs(room) + 1))
    return spans[0], spans[1]


def _area(step: ResizedCrop | Erase) -> list[float]:
    least, most = step.ratio
    if isinstance(step, Erase):
        head = [codes.ERASE, step.probability, ATTEMPTS]
    else:
        head = [codes.RESIZED_CROP, 1, 0 if step.centred else ATTEMPTS]
        if step.centred:
            least = most = step.size[1] / step.size[0]
    logs = math.log(least), math.log(most) - math.log(least)
    return [*head, step.scale[0], step.scale[1] - step.scale[0], *logs, least, most]


@functools.lru_cache(maxsize=256)
def draw_table(key: str, size: Size) -> np.ndarray:
    """The flat float64 table for the steps of `key`, on images of `size`."""
    steps = steps_of(key)
    slots = sum(map(slots_of, steps))
    rows: list[list[float]] = []
    choices: list[float] = []
    live_offset = 0
    for step in steps:
        if isinstance(step, Flip):
            step = Ops(((Choice(step.op, step.probability),),))
        if isinstance(step, Ops):
            start = 1 if step.live else slots * codes.TABLE_WIDTH + len(choices)
            stride, live = step.length * codes.CHOICE_WIDTH, live_offset if step.live else -1
            for link in list(range(step.length)) * step.repeats:
                first = start + link * codes.CHOICE_WIDTH
                rows.append([codes.DRAW_CHOICE, *size, first, len(step.chains), stride, link, live])
            choices += np.ravel(step.chains).tolist()
            live_offset += live_length(step.length) * step.live
        elif isinstance(step, Crop):
            tops, lefts = crop_corners(step, size)
            rows.append([codes.DRAW_BOX, *size, codes.CROP, *tops, *lefts, *step.size])
        elif isinstance(step, Cutout):
            tops, lefts = (-(step.size[0] // 2), size[0]), (-(step.size[1] // 2), size[1])
            rows.append([codes.DRAW_BOX, *size, codes.ERASE, *tops, *lefts, *step.size])
        elif isinstance(step, (ResizedCrop, Erase)):
            rows.append([codes.DRAW_AREA, *size, *_area(step)])
        elif isinstance(step, Lighting):
            rows.append([codes.DRAW_LIGHTING, *step.matrix])
        size = size_after(step, size)
    flat = [number for row in rows for number in row + [0] * (codes.TABLE_WIDTH - len(row))]
    return np.array(flat + choices, np.float64)
