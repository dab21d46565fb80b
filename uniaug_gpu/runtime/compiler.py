"""The compiler's second half: gives each place its slots, and groups the places into a `Program`.

Everything here runs once for each fingerprint, and `torch.compile` does not trace it.
"""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, replace

import torch

from uniaug_gpu.core import arguments
from uniaug_gpu.core.forms import Form
from uniaug_gpu.core.layout import CACHED, lay_out, segment_text
from uniaug_gpu.core.ops import MAX_OPS
from uniaug_gpu.core.steps import (
    Crop,
    Distort,
    LevelOps,
    Lighting,
    Mix,
    Normalize,
    Resample,
    Sized,
    Step,
    Tiles,
)
from uniaug_gpu.inputs.arguments import Returns
from uniaug_gpu.inputs.batch import BOXES
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import declarations as kinds
from uniaug_gpu.runtime.declarations import Declaration, Outline, declarations
from uniaug_gpu.runtime.places import (
    HOOKED,
    Group,
    Part,
    Place,
    check_order,
    ends_in_views,
    flatten,
    places_in,
    reforms,
)
from uniaug_gpu.runtime.program import (
    Branch,
    Edit,
    Fork,
    Hooked,
    ImageClass,
    Node,
    Program,
    Segment,
    Tiling,
    UserCode,
    Views,
)

# These are plain tuples, since `torch.compile` cannot make a constant of a named one.
# Of a call's data: its class of image, and whether it has palettes, a positional `Mask`, any
# targets, and boxes or keypoints.
Usage = tuple[str, bool, bool, bool, bool]
# Of a plan to replay: its `widths`, its number of slots, and whether it has `custom`.
PlanLayout = tuple[tuple[int, ...] | None, int, bool]
_ANY_CHANNELS = 2  # no step gives two channels, so a result that has them kept its source's


@functools.lru_cache(CACHED)
def compile_program(
    outline: Outline,
    usage: Usage = (arguments.TENSOR, False, False, False, False),
    plan: PlanLayout | None = None,
    are_square: bool = True,
) -> Program:
    image_class, has_palettes, has_positional_masks, has_targets, has_points = usage
    declared = list(declarations(outline))
    parts, _ = flatten(
        outline, ImageClass(_first_class(declared, image_class), is_square=are_square)
    )
    check_order(parts)
    places = places_in(parts)
    steps = [place.step for place in places if place.step is not None]
    keeps_indices = has_palettes and all(step.for_labels() for step in steps)
    widths = [place.drawn_width for place in places] if plan is None else _fitted(plan, places)
    for number, place in enumerate(places):
        place.first_slot, place.width = sum(widths[:number]), widths[number]
        if keeps_indices and place.step is not None:
            place.step = place.step.for_labels()

    is_one_step = declared[0].kind == kinds.STEP
    *_, names_own_ops = plan or (False,)
    may_hold_own_ops = is_one_step and names_own_ops
    named_fills = [place.declared.named_mask_fill for place in places]
    fills = tuple(dict.fromkeys(fill for fill in named_fills if fill is not None))
    fills_by_step = len(fills) > 1 and all(
        place.declared.named_mask_fill is not None for place in _padding(places)
    )
    splits_by_fill = has_positional_masks or (has_targets and fills_by_step)
    grouping = _Grouping(
        plan is not None, splits_by_fill, has_targets, has_points, may_hold_own_ops
    )
    nodes = grouping.nodes(parts)
    if nodes and isinstance(nodes[-1], UserCode):
        nodes = (*nodes[:-1], nodes[-1]._replace(is_last=True))
    drawing = [number for number, place in enumerate(places) if place.width]
    before_last_draw = {place.module for place in places[: max(drawing, default=0) + 1]}
    mixes = any(place.mixes for place in places)
    active = [place for place in places if place.step is not None and place.width]
    mixed = {p.step.kind for p in active if isinstance(p.step, Mix) and p.step.beta}
    mirroring = [p.declared.name for p in active if p.step is not None and p.step.mirrors]
    sanitises = any(place.declared.edit.get("action") == kinds.SANITISE for place in places)
    has_tiles = any(isinstance(place.step, Tiles) for place in active)
    rearranges = sanitises or has_tiles or codes.MIXUP in mixed
    return Program(
        nodes=nodes,
        widths=tuple(widths),
        is_one_step=is_one_step,
        is_random=plan is None and any(place.is_random for place in places),
        special_ops=tuple(op for step in steps for op in sorted(step.ops - codes.COMMON)),
        nodes_needing_pixels=_nodes_needing_pixels(nodes, before_last_draw) if drawing else 0,
        stacks=mixes and not _resizes_to_one_size(places[0].step),
        blends=codes.BRANCH in mixed,
        mixes_up=codes.MIXUP in mixed,
        cuts=codes.CUTMIX in mixed,
        mirroring_step=mirroring[0] if mirroring else "",
        rearranges=rearranges,
        reads_boxes=any(isinstance(p.step, Sized) and p.step.reads == BOXES for p in active),
        on_host=sanitises or any(isinstance(place.step, Sized) for place in active),
        keeps_indices=keeps_indices,
        mask_fills=fills,
        fills_by_step=fills_by_step,
        asks_for_shape=any(each.kind == kinds.BY_SHAPE for each in declared),
        returns=_returns(declared, parts)._replace(rearranges=rearranges),
    )


def _first_class(declared: list[Declaration], image_class: str) -> str:
    """A pipeline that makes tensors on its way was written for Pillow images, whatever it gets."""
    made = [each.gives_class for each in declared if each.gives_class]
    if image_class == arguments.TENSOR and made and made[0] != arguments.PILLOW:
        return arguments.TENSOR_FOR_PILLOW
    return image_class


def _resizes_to_one_size(step: Step | None) -> bool:
    return isinstance(step, Resample) and step.out_size is not None


def _returns(declared: list[Declaration], parts: list[Part]) -> Returns:
    views = ends_in_views(parts)
    dtypes = {kind: name for each in declared for kind, name in each.target_dtypes.items()}
    return Returns(
        labels_for_each_view=views is not None and any(p.mixes for p in places_in([views])),
        plain_tensors=any(each.gives_plain_tensors for each in declared),
        dtypes=tuple((kind, getattr(torch, name)) for kind, name in dtypes.items()),
        object_keys=tuple(key for each in declared for key in each.label_keys or ()),
        checks_labels=all(each.label_keys is not None for each in declared),
    )


def _most_slots(place: Place) -> int:
    """That a given plan may have for it."""
    if place.step is None:
        return 0
    return MAX_OPS if isinstance(place.step, LevelOps) else place.step.slots


def _fitted(plan: PlanLayout, places: list[Place]) -> list[int]:
    """The slots that each place gets in a replay. The plan is padded to those."""
    given, slots, _ = plan
    if given is None and sum(_most_slots(place) > 0 for place in places) <= 1:
        given = tuple(slots if _most_slots(place) else 0 for place in places)
    if given is None or len(given) != len(places):
        count = "one step" if given is None else f"{len(given)} steps"
        raise ValueError(f"the plan is for {count}, and this module has {len(places)}")
    widths = []
    for place, width in zip(places, given, strict=True):
        most, name = _most_slots(place), place.declared.name or "a step of your own"
        must_resize = place.step is not None and place.step.rule and place.step.in_eval()
        if width > most or (must_resize and not (width or place.is_optional)):
            raise ValueError(f"the plan has {width} op(s) for {name}, which takes {most}")
        widths.append(most if width and not isinstance(place.step, LevelOps) else width)
    return widths


def _nodes_needing_pixels(nodes: tuple[Node, ...], modules: set[int]) -> int:
    """How many nodes there are up to the last that calls the user's code in one of these."""

    def calls(node: Node) -> bool:
        if isinstance(node, Hooked):
            return node.module <= max(modules)  # a container's number precedes its steps'
        if isinstance(node, Fork):
            return any(calls(inner) for branch in node.branches for inner in branch.nodes)
        if isinstance(node, Views):
            return any(calls(inner) for branch in node.branches for inner in branch)
        return isinstance(node, UserCode) and node.module in modules

    return max([number + 1 for number, node in enumerate(nodes) if calls(node)], default=0)


@dataclass(frozen=True)
class _Grouping:
    is_replay: bool
    splits_by_mask_fill: bool  # a segment moves masks with one fill
    mixes_alone: bool  # since targets follow mixing in a way of their own
    distorts_alone: bool  # and so do points with a distortion
    may_hold_own_ops: bool

    def nodes(self, parts: list[Part]) -> tuple[Node, ...]:
        nodes: list[Node] = []
        for is_built_in, run in itertools.groupby(parts, _is_built_in):
            if is_built_in:
                nodes += self._segments(places_in(list(run)))
                continue
            for part in run:
                if isinstance(part, Group):
                    nodes.append(self._group(part))
                elif part.declared.kind == kinds.EDIT:
                    nodes.append(Edit(**part.declared.edit))
                elif part.training or not part.declared.only_in_training:
                    is_per_image = part.declared.kind == kinds.PER_IMAGE
                    nodes.append(UserCode(part.module, is_per_image, part.image_class))
        return tuple(nodes)

    def _group(self, group: Group) -> Node:
        places = places_in([group])
        if group.kind == HOOKED:
            widths, nodes = tuple(place.width for place in places), self.nodes(group.branches[0])
            first_slot = places[0].first_slot if places else 0
            return Hooked(group.module, group.training, widths, first_slot, nodes)
        if group.kind == kinds.VIEWS:
            return Views(tuple(self.nodes(branch) for branch in group.branches))
        first, *others = group.branches
        joined = [
            Branch(self.nodes(branch[:-1]), self._segment(places_in(branch[-1:])))
            for branch in others
            if places_in(branch)[-1].width
        ]
        # With nothing joined, as in `.eval()`, the first branch runs only if it has to.
        runs_first = bool(places[-1].width) or reforms(first) or group.keeps_first
        smoothing = [place.step.smoothing for place in places if type(place.step) is Mix]
        return Fork(
            branches=(Branch(self.nodes(first) if runs_first else (), None), *joined),
            label_smoothing=smoothing[0] if smoothing else 0.0,
            sizes_may_differ=group.sizes_may_differ
            or any(isinstance(p.step, Sized) for p in places),
        )

    def _segments(self, places: list[Place]) -> list[Node]:
        runs: list[list[Place]] = []
        for place in places:
            if place.width or not _most_slots(place):
                if not runs or self._ends_before(runs[-1], place):
                    runs.append([])
                runs[-1].append(place)
        return [self._segment_or_tiling(run) for run in runs]

    def _segment_or_tiling(self, places: list[Place]) -> Node:
        if not isinstance(step := places[0].step, Tiles):
            return self._segment(places)
        crop = Crop(step.size, pad_if_needed=True)
        placing = Segment(segment_text([crop]), (1,), rules=(crop.rule,))
        return Tiling(self._segment(places), placing, step.size)

    def _ends_before(self, run: list[Place], place: Place) -> bool:
        pair = run[-1], place
        if any(each.declared.own_ops or isinstance(each.step, (Sized, Tiles)) for each in pair):
            return True
        if self.distorts_alone and any(_distorts_points(each.step) for each in pair):
            return True
        if self.mixes_alone and any(each.mixes for each in pair):
            later = self._step(place)
            return not (isinstance(later, Mix) and later.excludes(self._step(run[-1])))
        return self.splits_by_mask_fill and len(_mask_fills([*run, place])) > 1

    def _step(self, place: Place) -> Step:
        assert place.step is not None
        step = place.step if place.training or self.is_replay else place.step.in_eval()
        assert step is not None
        gates = [(place.first_slot - anchor.first_slot, *rest) for anchor, *rest in place.gates]
        return replace(step, gates=tuple(gates))

    def _segment(self, places: list[Place]) -> Segment:
        steps = [self._step(place) for place in places]
        text = segment_text(steps)
        result = lay_out(text, None, Form(_ANY_CHANNELS, None, torch.uint8, False))[-1].result
        colour = [n for n, step in enumerate(steps) if _needs_8_bit_colour(step)]
        before_colour = steps[: colour[0]] if colour else []
        mixing = [step for step in steps if type(step) is Mix]
        has_own_ops = places[0].declared.own_ops or (self.may_hold_own_ops and colour)
        return Segment(
            steps=text,
            widths=tuple(place.width for place in places),
            first_slot=places[0].first_slot,
            rules=tuple(step.rule for step in steps if step.rule),
            channels=None if result.channels == _ANY_CHANNELS else result.channels,
            channels_last=result.channels_last,
            starts_with_resize=_resizes_to_one_size(steps[0]),
            live=tuple(p.module for p in places if isinstance(p.step, LevelOps) and p.step.live),
            own_ops=places[0].module if has_own_ops else None,
            colour_step=places[colour[0]].declared.name if colour else "",
            converts_first=any(isinstance(step, Normalize) for step in before_colour),
            mixes=bool(mixing),
            needs_labels=any(step.classes for step in mixing),
            mask_fill=next(iter(_mask_fills(places)), None),
            moves=any(step.moves for step in steps),
            distorts=self.distorts_alone and _distorts_points(steps[0]),
            draws_sizes=isinstance(steps[0], Sized),
        )


def _distorts_points(step: Step | None) -> bool:
    return isinstance(step, Distort) and step.moves_points


def _needs_8_bit_colour(step: Step) -> bool:
    return isinstance(step, Lighting) or (isinstance(step, LevelOps) and not step.precise)


def _is_built_in(part: Part) -> bool:
    return isinstance(part, Place) and part.step is not None


def _padding(places: list[Place]) -> list[Place]:
    """Those that may pad the smallest image."""
    return [place for place in places if place.step is not None and place.step.may_pad((1, 1))]


def _mask_fills(places: list[Place]) -> set[float | None]:
    """What torchvision would give a `Mask` in them."""
    return {place.declared.positional_mask_fill for place in _padding(places)}
