"""Groups consecutive nodes into the runs that the kernels take.

A run holds, in this order: flips and a crop; 8-bit ops; flips and another crop; lighting;
converting; normalising; erasing. A resized crop may stand in place of the first two, a warp in
place of the crop and the ops, and mixing, a blur or noise in place of the first three. A node that
does not fit starts another run.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import cast

import torch

from uniaug_gpu.backends.protocol import refuse
from uniaug_gpu.core.forms import Form, Numbers, Size
from uniaug_gpu.core.layout import Node, resizes_each, stage_numbers
from uniaug_gpu.core.steps import (
    Blur,
    Convert,
    Erase,
    LevelOps,
    Lighting,
    Mix,
    Noise,
    Normalize,
    Resample,
    Step,
    Warp,
    Window,
)
from uniaug_gpu.kernels.augment import recipe
from uniaug_gpu.kernels.augment.recipe import Finish, Move, Reader, Recipe, Run, View
from uniaug_gpu.kernels.common import codes

_VIEW, _OPS, _SECOND_VIEW, _READ, _LIGHT, _CONVERT, _NORMALIZE, _ERASE = range(8)
_OPEN_PASSES = codes.MEASURES | codes.MOVES | {codes.SHARPNESS}  # see `schedule`


def _warp_reader(step: Warp) -> Reader:
    return Reader(recipe.WARP, step.slots, op=step.op, centre=step.centre or ())


@dataclass
class _Group:
    """A run that may still take nodes."""

    first: int
    source: Form
    result: Form
    follows: bool  # another run, whose result is ours to change
    phase: int = _VIEW
    view: View = field(default_factory=View)  # the one that is being built
    crop: Window | Resample | None = None  # of that view
    pad: Node | None = None
    before: View = field(default_factory=View)
    resize: Node | None = None
    reader: Reader = field(default_factory=Reader)
    radii: Size = (0, 0)
    op_slots: int = 0
    passes: int = 1  # if the steps draw for themselves
    size: Size | None = None
    sampling: tuple[int, Numbers] | None = None
    pixel_ops: frozenset[int] = frozenset()
    finish: Finish = field(default_factory=Finish)

    def takes(self, step: Step) -> bool:
        listed = self.source.size is None and not self.resize  # its ops take no crop
        match step:
            case _ if self.reader.in_place:
                return False
            case LevelOps() if listed and self.crop:
                return False
            case Window() if listed and self.op_slots and step.rule:
                return False
            case Window() if self.resize and self.result.size is None and step.op == codes.PAD:
                return False
            case Warp():
                return self.phase == _VIEW and self.crop is None
            case LevelOps():
                same = not step.moves or self.sampling in (None, (step.sampling, step.fill))
                flips_only = self.phase <= _SECOND_VIEW and self.crop is None
                return self.phase == _VIEW or (flips_only and same and self.op_slots > 0)
            case Window() if self.resize and step.mode != codes.CONSTANT:
                return False  # the resize kernel makes its rows in order
            case Window():
                return self.phase <= _SECOND_VIEW and not (step.rule and self.crop)
            case Lighting():
                return self.phase < _LIGHT
            case Convert():
                return self.phase < _CONVERT
            case Normalize():
                return self.phase < _NORMALIZE
        return isinstance(step, Erase) and not step.noise

    def add(self, node: Node) -> None:
        form, self.result = node.source, node.result
        match step := node.step:
            case Resample():
                self.resize, self.size, self.phase = node, node.result.size, _SECOND_VIEW
                if step.op == codes.SCALED_CROP:
                    self.crop, self.view = step, View(1, 0, codes.CONSTANT, form.stored(step.fill))
            case Warp():
                self.reader = _warp_reader(step)._replace(
                    sampling=step.sampling, fill=form.stored(step.fill)
                )
                self.before, self.view, self.phase = self.view, View(), _SECOND_VIEW
            case Mix():
                self.reader, self.phase = Reader(recipe.MIX, len(node.slots)), _READ
            case Blur():
                self.reader, self.radii, self.phase = Reader(recipe.BLUR, 1), step.radii, _READ
            case Noise():
                mean, sigma = step.in_units(form)
                self.reader = Reader(recipe.NOISE, 1, mean=mean, sigma=sigma, clips=step.clips)
                self.phase = _READ
            case Erase() if step.noise:
                self.reader = Reader(recipe.NOISE, 1, erasing=step.noise, in_place=self.follows)
                self.phase = _READ
            case Convert():
                self.finish = self.finish._replace(factors=step.factors(form))
                self.phase = _CONVERT if node.result.dtype == torch.float32 else _NORMALIZE
            case LevelOps():
                if self.phase == _VIEW:
                    fill = form.levels(self.crop.fill if self.crop else (0,))
                    self.before, self.size = self.view._replace(fill=fill), form.size
                else:
                    self.op_slots += self.view.slots  # flips between two policies run as ops
                    self.passes += self.view.slots
                self.view, self.crop, self.phase = View(), None, _OPS
                self.op_slots += len(node.slots)
                self.passes += min(step.most_drawn(_OPEN_PASSES), len(node.slots))
                self.pixel_ops |= step.ops & codes.BY_PIXEL
                if step.fill is not None:
                    self.sampling = step.sampling, step.fill
            case Window():
                if step.rule:
                    place, self.crop, self.pad = (
                        self.view.slots,
                        step,
                        None if step.out_size else node,
                    )
                    self.view = View(place, place, step.mode, form.stored(step.fill))
                self.view = self.view._replace(slots=self.view.slots + 1)
                self.phase = _VIEW if self.phase == _VIEW else _SECOND_VIEW
            case Lighting():
                self.finish, self.phase = self.finish._replace(lighting=1), _LIGHT
            case Normalize():
                scale, shift = step.scale_and_shift(form)
                self.finish = self.finish._replace(normalize=True, scale=scale, shift=shift)
                self.phase = _NORMALIZE
            case Erase():
                fills = (self.finish.erase_fills if self.finish.erases else ()) + form.stored(
                    step.fill
                )
                self.finish = self.finish._replace(erases=self.finish.erases + 1, erase_fills=fills)
                self.phase = _ERASE
            case _:
                refuse(node, "triton")

    def run(self, channels_last: bool) -> Run:
        (sampling, fill), out = self.sampling or (codes.NEAREST, (0.0,)), self.result
        red, green, blue = self.source.levels(fill)
        own = Recipe(
            channels=out.channels if out.channels == 3 else 1,
            planes=1 if out.channels == 3 else out.channels,
            scaled=self.resize is not None and self.resize.step.op == codes.SCALED_CROP,
            channels_last=channels_last,
            before=self.before,
            reader=self.reader,
            bilinear=sampling != codes.NEAREST,
            bicubic=sampling == codes.CUBIC,
            pixel_ops=tuple(sorted(self.pixel_ops)),
            fill=red | green << 8 | blue << 16,
            after=self.view,
            finish=self.finish,
        )
        size = self.size if self.op_slots or self.resize else out.size
        resize = cast(Resample, self.resize.step) if self.resize else None
        return Run(
            own,
            self.first,
            self.op_slots,
            size,
            out.size,
            out.dtype,
            self.passes,
            tuple(resize.filters.values()) if resize else (),
            self.radii,
            like_torch=resize is not None and resize.like_torch,
            antialias=resize is None or resize.antialias,
        )


def fuse(nodes: tuple[Node, ...]) -> list[tuple[Run, Node | None]]:
    """Each run, with the node that resizes a list in it. Between two runs the images are planar,
    which every kernel reads fastest."""
    groups: list[_Group] = []
    for node in nodes:
        if not (groups and groups[-1].takes(node.step)):
            groups.append(_Group(node.slots.start, node.source, node.result, bool(groups)))
        groups[-1].add(node)
    runs, channels_last = [], nodes[-1].result.channels_last
    for own in reversed(groups):
        runs.append((own.run(channels_last), own.resize or own.pad))
        channels_last &= own.reader.in_place
    return runs[::-1]


def moves(
    nodes: tuple[Node, ...],
) -> tuple[tuple[Move, ...], list[tuple[Move, Reader]], list[tuple[int, bool]]]:
    """The slots of nodes that move, as the segmentation kernel takes them, then those of warps and
    resizes. The last move only gives the result's size."""
    found, warps, resizes = list[Move](), [], []
    for node, stage in zip(nodes, stage_numbers(nodes), strict=True):
        size = node.source.size or (0, stage)
        match step := node.step:
            case Warp():
                found.append(Move(node.slots.start, *size, recipe.MOVE_WARP))
                warps.append((found[-1], _warp_reader(step)))
                continue
            case Resample():
                kind = recipe.MOVE_SCALED if step.op == codes.SCALED_CROP else recipe.MOVE_RESIZED
                resizes.append((len(found), step.floors))
            case Window() if step.rule:
                kind = step.mode
            case Window() | LevelOps():
                kind = recipe.MOVE_OP
            case _:
                refuse(node, "triton")
        found += [Move(slot, *size, kind) for slot in node.slots]
    size = nodes[-1].result.size or (0, sum(map(resizes_each, nodes)))
    return (*found, Move(0, *size, recipe.MOVE_OP)), warps, resizes
