"""Groups consecutive nodes into the runs that the kernels take.

A run holds, in this order: flips and a crop; 8-bit ops; flips and another crop; lighting;
converting; normalising; erasing. A resized crop may stand in place of the first two, a warp in
place of the crop and the ops, and mixing, noise or a step that reads neighbours in place of the
first three. Formulas may stand before the lighting of a run with no ops and no resize. A node that
does not fit starts another run.

Mixing takes over the steps that turn 8-bit images into floats just before it, and does them to both
of its images. So no batch of floats is written only to be read again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import torch

from uniaug_gpu.backends.protocol import refuse
from uniaug_gpu.core.forms import Colour, Form, Size
from uniaug_gpu.core.layout import Node, resizes_each, stage_numbers
from uniaug_gpu.core.steps import (
    Blur,
    Clahe,
    Convert,
    Distort,
    Erase,
    Filter,
    Jpeg,
    LevelOps,
    Lighting,
    Mix,
    Noise,
    Normalize,
    Pointwise,
    Resample,
    Step,
    Warp,
    Window,
)
from uniaug_gpu.kernels.augment import recipe
from uniaug_gpu.kernels.augment.recipe import (
    Finish,
    FinishNumbers,
    Move,
    Numbers,
    Reader,
    Recipe,
    Run,
    Slotted,
    View,
)
from uniaug_gpu.kernels.common import codes

_VIEW, _OPS, _SECOND_VIEW, _READ, _LIGHT, _CONVERT, _NORMALIZE, _ERASE = range(8)
_OPEN_PASSES = codes.MEASURES | codes.MOVES | {codes.SHARPNESS}  # see `schedule`
# With a fill for each of 64 channels, more would not fit in a kernel's arguments.
_MOST_DEEP_ERASES = 4


def _warp_reader(step: Warp) -> Reader:
    more_op, centre = step.more[0] if step.more else codes.SKIP, step.centre or ()
    return Reader(
        recipe.WARP, step.slots, op=step.op, more_op=more_op, centre=centre, mode=step.mode
    )


def distortion_of(nodes: Sequence[Node]) -> tuple[Slotted, ...]:
    steps = [node.step for node in nodes if isinstance(node.step, Distort)]
    return tuple(Slotted(step.positions, step.op, 0) for step in steps)


def _colour(colour: Colour) -> Colour:
    """A program picks its plane's number from them all, unless they are alike."""
    floats = tuple(map(float, colour))
    return floats[:1] if len(floats) > 3 and len(set(floats)) == 1 else floats


def _levels(form: Form, fill: Colour) -> float:
    red, green, blue = form.levels(fill)
    return float(red | green << 8 | blue << 16)


@dataclass
class _Group:
    """A run that may still take nodes."""

    first: int
    source: Form
    result: Form
    count: int = 0  # of its nodes
    phase: int = _VIEW
    view: View = field(default_factory=View)  # the one that is being built
    crop: Window | Resample | None = None  # of that view
    pad: Node | None = None  # or any other that changes a list's sizes and is no resize
    before: View = field(default_factory=View)
    resize: Node | None = None
    reader: Reader = field(default_factory=Reader)
    radii: Size = (0, 0)
    op_slots: int = 0
    passes: int = 1  # if the steps draw for themselves
    size: Size | None = None
    sampling: tuple[int, Colour] | None = None
    pixel_ops: frozenset[int] = frozenset()
    finish: Finish = field(default_factory=Finish)
    early: Finish = field(default_factory=Finish)
    numbers: Numbers = field(default_factory=Numbers)
    finish_numbers: FinishNumbers = field(default_factory=FinishNumbers)
    mixed_dtype: torch.dtype | None = None
    formulas: tuple[Slotted, ...] = ()
    distortion: tuple[Slotted, ...] = ()
    weights: tuple[Slotted, ...] = ()
    has_places: bool = False  # a formula reads them, so no flip may come after it
    next_slot: int = 0

    def takes(self, step: Step) -> bool:
        listed = self.source.size is None and not self.resize  # its ops take no crop
        rounds = self.op_slots > 0 and self.source.dtype != torch.uint8  # see `launch_unchanged`
        match step:
            case Pointwise():
                return self.phase <= _READ and not (self.op_slots or self.resize)
            case Window() if self.formulas:
                return self.phase <= _SECOND_VIEW and not (step.rule or self.has_places)
            case LevelOps() if rounds and self.view.slots:
                return False
            case Window() if rounds and step.rule and self.before.crop >= 0:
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
            case Erase():
                return self.result.channels <= 3 or len(self.finish.erases) < _MOST_DEEP_ERASES
        return False

    def add(self, node: Node) -> None:
        form, self.result = node.source, node.result
        self.count += 1
        match step := node.step:
            case Resample():
                self.resize, self.size, self.phase = node, node.result.size, _SECOND_VIEW
                if step.op == codes.SCALED_CROP:
                    self.crop, self.view = step, View(1, 0)
                    self.numbers = self.numbers._replace(after_fill=_colour(form.stored(step.fill)))
            case Pointwise():  # the view skips its slots, which several of them may share
                slot = self.view.slots + node.slots.start - max(self.next_slot, self.first)
                formula = step.on_stored(form, form.channels == 3)
                self.formulas += (Slotted(formula, step.code, slot),)
                self.view = self.view._replace(slots=slot + len(node.slots))
                self.phase = max(self.phase, _SECOND_VIEW)
                self.has_places |= step.has_places
            case Warp():
                self.distortion = distortion_of([node])
                self.reader = _warp_reader(step)._replace(sampling=step.sampling)
                self.numbers = self.numbers._replace(warp_fill=_colour(form.stored(step.fill)))
                self.before, self.view, self.phase = self.view, View(), _SECOND_VIEW
                self.pad = node if step.rule else None
            case Mix():
                self.reader, self.phase = Reader(recipe.MIX, len(node.slots)), _READ
                self.early, self.finish, self.mixed_dtype = self.finish, Finish(), form.dtype
                self.numbers = self.numbers._replace(early=self.finish_numbers)
                self.finish_numbers = FinishNumbers()
            case Blur():
                self.reader, self.radii, self.phase = Reader(recipe.BLUR, 1), step.radii, _READ
            case Filter():
                self.reader = Reader(recipe.FILTER, step.slots, how=step.kind, mode=step.mode)
                self.weights = (Slotted(step.weights, step.op, 0),)
                self.radii, self.phase = (step.radius, step.radius), _READ
            case Clahe():
                self.reader = Reader(recipe.CLAHE, 1, how=int(step.first_only))
                self.reader = self.reader._replace(
                    tiles_down=step.tiles[0], tiles_across=step.tiles[1]
                )
                self.phase = _READ
            case Jpeg():
                self.reader, self.phase = Reader(recipe.JPEG, 1, how=int(step.swapped)), _READ
            case Noise():
                mean, sigma = step.in_units(form)
                self.numbers = self.numbers._replace(
                    noise_mean=float(mean), noise_sigma=float(sigma)
                )
                self.reader, self.phase = Reader(recipe.NOISE, 1, clips=step.clips), _READ
            case Convert():
                self.finish = self.finish._replace(factors=step.factors(form))
                self.phase = _CONVERT if node.result.dtype == torch.float32 else _NORMALIZE
            case LevelOps():
                if self.phase == _VIEW:
                    padding = _levels(form, self.crop.fill if self.crop else (0,))
                    self.numbers = self.numbers._replace(before_levels=padding)
                    self.before, self.size = self.view, form.size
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
                    self.view = View(place, place, step.mode)
                    self.numbers = self.numbers._replace(after_fill=_colour(form.stored(step.fill)))
                self.view = self.view._replace(slots=self.view.slots + 1)
                self.phase = _VIEW if self.phase == _VIEW else _SECOND_VIEW
            case Lighting():
                self.finish, self.phase = self.finish._replace(lighting=1), _LIGHT
            case Normalize():
                scale, shift = step.scale_and_shift(form)
                self.finish_numbers = FinishNumbers(_colour(scale), _colour(shift))
                self.finish, self.phase = self.finish._replace(normalize=True), _NORMALIZE
            case Erase():
                earlier = self.finish_numbers.erase_fills[: len(self.finish.erases)]
                fills = *earlier, _colour(form.stored(step.fill))
                self.finish_numbers = self.finish_numbers._replace(erase_fills=fills)
                self.finish = self.finish._replace(erases=(*self.finish.erases, step.noise))
                self.phase = _ERASE
            case _:
                refuse(node, "triton")
        self.next_slot = node.slots.stop

    def run(self, channels_last: bool) -> Run:
        (sampling, fill), out = self.sampling or (codes.NEAREST, (0.0,)), self.result
        numbers = self.numbers._replace(
            op_levels=_levels(self.source, fill), finish=self.finish_numbers
        )
        compiled = Recipe(
            channels=out.channels if out.channels == 3 else 1,
            planes=1 if out.channels == 3 else out.channels,
            scaled=self.resize is not None and self.resize.step.op == codes.SCALED_CROP,
            channels_last=channels_last,
            before=self.before,
            reader=self.reader,
            bilinear=sampling != codes.NEAREST,
            bicubic=sampling == codes.CUBIC,
            pixel_ops=tuple(sorted(self.pixel_ops)),
            after=self.view,
            finish=self.finish,
            early=self.early,
        )
        size = self.size if self.op_slots or self.resize else out.size
        resize = cast(Resample, self.resize.step) if self.resize else None
        return Run(
            compiled,
            numbers,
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
            mixed_dtype=self.mixed_dtype,
            formulas=self.formulas,
            distortion=self.distortion,
            weights=self.weights,
        )


def _mixing_ahead(nodes: tuple[Node, ...]) -> _Group | None:
    """A run of the first nodes, if all they do is to make floats of levels and then mix them."""
    group = _Group(nodes[0].slots.start, nodes[0].source, nodes[0].result)
    if group.source.dtype != torch.uint8:
        return None
    for node in nodes:
        if type(node.step) is Mix and node.source.dtype.is_floating_point:
            group.add(node)
            return group
        if not (isinstance(node.step, Convert | Normalize | Erase) and group.takes(node.step)):
            break
        group.add(node)
    return None


def fuse(nodes: tuple[Node, ...]) -> list[tuple[Run, Node | None]]:
    """Each run, with the node that resizes a list in it. Between two runs the images are planar,
    which every kernel reads fastest."""
    groups: list[_Group] = []
    taken = 0
    while taken < len(nodes):
        node = nodes[taken]
        if mixing := _mixing_ahead(nodes[taken:]):
            groups.append(mixing)
        else:
            if not (groups and groups[-1].takes(node.step)):
                groups.append(_Group(node.slots.start, node.source, node.result))
            groups[-1].add(node)
        taken = sum(group.count for group in groups)
    channels_last = nodes[-1].result.channels_last
    return [
        (group.run(channels_last and group is groups[-1]), group.resize or group.pad)
        for group in groups
    ]


def moves(
    nodes: tuple[Node, ...],
) -> tuple[tuple[Move, ...], list[tuple[Move, Reader]], list[tuple[int, bool]]]:
    """The slots of nodes that move, as the segmentation kernel takes them, then those of warps and
    resizes. The last move only gives the result's size."""
    found, warps, resizes = list[Move](), [], []
    for node, stage in zip(nodes, stage_numbers(nodes), strict=True):
        size = node.source.size or (0, stage)
        match step := node.step:
            case Distort():
                kind = recipe.MOVE_DISTORTION - step.mode
            case Warp():
                found.append(Move(node.slots.start, *size, recipe.MOVE_WARP - step.mode))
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
        slots = node.slots if isinstance(step, LevelOps) else node.slots[:1]
        found += [Move(slot, *size, kind) for slot in slots]
    size = nodes[-1].result.size or (0, sum(map(resizes_each, nodes)))
    return (*found, Move(0, *size, recipe.MOVE_OP)), warps, resizes
