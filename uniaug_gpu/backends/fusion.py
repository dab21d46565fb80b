"""Groups consecutive steps into runs, each of which a back end applies in one go."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from uniaug_gpu.core.steps import (
    Crop,
    Cutout,
    Erase,
    Flip,
    Lighting,
    Normalize,
    Numbers,
    Ops,
    ResizedCrop,
    Step,
    size_after,
    steps_of,
)
from uniaug_gpu.kernels.augment.runs import Colour, Finish, Move, Recipe, Resize, Run, Size, View
from uniaug_gpu.kernels.common import codes

_VIEW, _OPS, _SECOND_VIEW, _LIGHT, _NORMALIZE, _ERASE = range(6)


class Form(NamedTuple):
    """What a batch looks like between two steps."""

    channels: int
    size: Size
    dtype: torch.dtype
    channels_last: bool

    def after(self, step: Step) -> Form:
        if not isinstance(step, Normalize):
            return self._replace(size=size_after(step, self.size))
        dtype = step.dtype or (self.dtype if self.dtype.is_floating_point else torch.float32)
        last = self.channels_last if step.channels_last is None else step.channels_last
        return self._replace(dtype=dtype, channels_last=last and self.channels > 1)


def form_of(images: torch.Tensor, packed: bool) -> Form:
    if packed:  # a list of images, whose sizes only the resized crop that comes first sees
        return Form(images.shape[0], (1, 1), images.dtype, False)
    channels, height, width = images.shape[-3:]
    per_channel, per_row, per_column = images.stride()[-3:]
    outer = per_column if width > 1 else per_row if height > 1 else 1
    last = channels > 1 and per_channel == 1 and outer > 1
    return Form(channels, (height, width), images.dtype, bool(last))


def _three(name: str, numbers: Numbers, channels: int) -> Colour:
    if len(numbers) not in (1, channels):
        raise ValueError(
            f"{name} has {len(numbers)} values, and the images have {channels} channel"
        )
    return numbers[0], numbers[1 % len(numbers)], numbers[-1]


def _levels(fill: Numbers, form: Form) -> Colour:
    """A fill in the image's units as 8-bit levels."""
    top = 255 if form.dtype == torch.uint8 else 1
    if not all(0 <= number <= top for number in fill):
        raise ValueError(
            f"a fill is in the image's own units, 0 to {top} for {form.dtype}; got {list(fill)}"
        )
    if form.dtype == torch.uint8:
        return _three("fill", tuple(map(int, fill)), form.channels)
    levels = np.rint(np.array(_stored(fill, form), np.float32) * np.float32(255))
    return int(levels[0]), int(levels[1]), int(levels[2])


def _stored(fill: Numbers, form: Form) -> Colour:
    """A fill as the image's dtype holds it."""
    if form.dtype == torch.uint8:
        return _three("fill", tuple(map(float, _levels(fill, form))), 3)
    held = torch.tensor(fill, dtype=torch.float32, device="cpu").to(form.dtype).tolist()
    return _three("fill", tuple(held), form.channels)


@dataclass
class _Group:
    """A run that may still take steps."""

    first: int
    source: Form
    phase: int = _VIEW
    view: View = field(default_factory=View)  # the one that is being built
    crop: Crop | None = None
    before: View = field(default_factory=View)
    count: int = 0
    size: Size = (0, 0)
    sampling: tuple[bool, Numbers] | None = None
    hue: bool = False
    finish: Finish = field(default_factory=Finish)

    def takes(self, step: Step) -> bool:
        if isinstance(step, Ops):
            same = step.fill is None or self.sampling in (None, (step.bilinear, step.fill))
            flips_only = self.phase <= _SECOND_VIEW and self.crop is None
            return self.phase == _VIEW or (flips_only and same)
        if isinstance(step, (Flip, Crop)):
            return self.phase <= _SECOND_VIEW and (isinstance(step, Flip) or self.crop is None)
        limit = {Lighting: _LIGHT, Normalize: _NORMALIZE}.get(type(step), _ERASE + 1)
        return self.phase < limit

    def add(self, step: Step, width: int, form: Form) -> None:
        if isinstance(step, Ops):
            if self.phase == _VIEW:
                fill = _levels(self.crop.fill if self.crop else (0,), form)
                self.before, self.size = self.view._replace(fill=fill), form.size
            else:
                self.count += self.view.slots  # flips between two policies run as ops
            self.view, self.crop, self.phase = View(), None, _OPS
            self.count, self.hue = self.count + width, self.hue or step.hue
            if step.fill is not None:
                self.sampling = step.bilinear, step.fill
        elif isinstance(step, (Flip, Crop)):
            if isinstance(step, Crop):
                fill = _stored(step.fill, form)
                self.view, self.crop = View(self.view.slots, self.view.slots, step.mode, fill), step
            self.view = self.view._replace(slots=self.view.slots + 1)
            self.phase = _SECOND_VIEW if self.count else _VIEW
        elif isinstance(step, Lighting):
            if form.channels != 3:
                raise ValueError("PCALighting needs images with 3 channels, got 1")
            self.finish, self.phase = self.finish._replace(lighting=1), _LIGHT
        elif isinstance(step, Normalize):
            mean = np.array(_three("mean", step.mean, form.channels))
            std = np.array(_three("std", step.std, form.channels))
            top = 255 if form.dtype == torch.uint8 else 1
            scale, shift = np.array([1 / (top * std), -mean / std], np.float32).tolist()
            self.finish = self.finish._replace(
                normalize=True, scale=tuple(scale), shift=tuple(shift)
            )
            self.phase = _NORMALIZE
        elif isinstance(step, (Cutout, Erase)):
            fills = self.finish.erase_fills[: 3 * self.finish.erases] + _stored(step.fill, form)
            self.finish = self.finish._replace(erases=self.finish.erases + 1, erase_fills=fills)
            self.phase = _ERASE

    def run(self, out: Form) -> Run:
        bilinear, fill = self.sampling or (False, (0.0,))
        red, green, blue = map(int, _levels(fill, self.source))
        recipe = Recipe(
            channels=out.channels,
            channels_last=out.channels_last,
            before=self.before,
            bilinear=bilinear,
            hue=self.hue and out.channels == 3,
            fill=red | green << 8 | blue << 16,
            after=self.view,
            finish=self.finish,
        )
        size = self.size if self.count else out.size
        return Run(recipe, self.first, self.count, size, out.size, out.dtype)


def check_shear(factor: float, size: Size) -> None:
    """Pillow leaves fixed point once a corner maps 32,768 pixels away, and we cannot follow."""
    if factor > 1 and max(size) * (1 + factor) >= 32768:
        raise ValueError(
            f"a shear magnitude of {factor:g} is too large for images of {size}: "
            f"it must be below {32768 / max(size) - 1:g}"
        )


@functools.lru_cache(maxsize=1024)
def stages(key: str, widths: tuple[int, ...], form: Form) -> tuple[Run | Resize, ...]:
    """The work for the steps of `key`, whose plan gives each `widths` slots. Never empty."""
    done: list[Run | Resize] = []
    group, slot = None, 0
    for step, width in zip(steps_of(key), widths, strict=True):
        if isinstance(step, Ops):
            shears = (
                c for chain in step.chains for c in chain if c.op in (codes.SHEAR_X, codes.SHEAR_Y)
            )
            check_shear(max((max(-c.low, c.high) for c in shears), default=0), form.size)
        if not width and not isinstance(step, Normalize):
            continue
        if group and (isinstance(step, ResizedCrop) or not group.takes(step)):
            done.append(group.run(form))
            group = None
        if isinstance(step, ResizedCrop):
            done.append(Resize(slot, 0, step.cubic, step.size, form.channels_last))
        elif isinstance(step, Flip) and not group and done and isinstance(done[-1], Resize):
            done[-1] = done[-1]._replace(flips=done[-1].flips + 1)
        else:
            group = group or _Group(slot, form)
            group.add(step, width, form)
        form, slot = form.after(step), slot + width
    if group or not done:
        done.append((group or _Group(slot, form)).run(form))
    return tuple(done)


@functools.lru_cache(maxsize=1024)
def moves(key: str, widths: tuple[int, ...], size: Size) -> tuple[tuple[Move, ...], Size]:
    """The slots that may move a segmentation mask, and its size at the end."""
    found, slot = [], 0
    for step, width in zip(steps_of(key), widths, strict=True):
        if isinstance(step, (Crop, ResizedCrop)):
            kind = step.mode if isinstance(step, Crop) else codes.MOVE_RESIZED
            found.append(Move(slot, *size, kind))
        elif isinstance(step, Flip) or (isinstance(step, Ops) and step.fill is not None):
            found += [Move(slot + n, *size, codes.MOVE_OP) for n in range(width)]
        size, slot = size_after(step, size), slot + width
    return tuple(found), size
