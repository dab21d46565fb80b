"""The compiler's first half: flattens an outline's containers into the places of a plan.

A choice becomes *gates* on its steps where skipping the other branches' steps is the same as
running one branch alone. Otherwise it becomes a `Group` of branches, which all run.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from uniaug_gpu.core import arguments
from uniaug_gpu.core.layout import read_steps
from uniaug_gpu.core.steps import Crop, Flip, Join, LevelOps, Mix, Normalize, Rescale, Step
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import MOST_GATES
from uniaug_gpu.runtime import declarations as kinds
from uniaug_gpu.runtime.declarations import Declaration, Outline
from uniaug_gpu.runtime.program import ImageClass

HOOKED = "hooked"  # a kind of group: the parts of one of our modules that must be called
_NO_CLASS = ImageClass("")


class Gate(NamedTuple):
    """It is open where the number that `anchor` draws for its container lies in [low, high)."""

    anchor: Place
    depth: int  # of the containers within that one
    low: float
    high: float
    steps: int = 0  # as `samplers.Gate` has these two
    step: int = 0


@dataclass(eq=False)
class Place:
    """A built-in step, or with no `step` an edit or the user's code, which have no slots."""

    declared: Declaration
    module: int
    training: bool
    step: Step | None
    image_class: ImageClass = _NO_CLASS
    gates: list[Gate] = field(default_factory=list)
    is_shut: bool = False  # a container in `.eval()` leaves it out
    is_optional: bool = False  # it is in a branch, so a plan may leave it out
    first_slot: int = 0  # the compiler's second half sets these two
    width: int = 0

    @property
    def drawn_width(self) -> int:
        if self.step is None or self.is_shut:
            return 0
        return self.step.slots if self.training or self.step.in_eval() else 0

    @property
    def is_random(self) -> bool:
        if self.step is None or not self.drawn_width:
            return False
        return bool(self.gates) or (self.training and self.step.is_random)

    @property
    def mixes(self) -> bool:
        return type(self.step) is Mix


@dataclass
class Group:
    kind: str  # VIEWS, HOOKED, or BLEND, where each branch but the first ends with its `Join`
    branches: list[list[Part]]
    module: int = 0
    training: bool = True
    sizes_may_differ: bool = False
    keeps_first: bool = False  # in `.eval()`


Part = Place | Group


def places_in(*branches: list[Part]) -> list[Place]:
    places = []
    for part in itertools.chain(*branches):
        places += [part] if isinstance(part, Place) else places_in(*part.branches)
    return places


def reforms(parts: list[Part]) -> bool:
    """Whether later steps may count on the size or the dtype that these give."""
    return any(place.step is not None and place.step.reforms for place in places_in(parts))


def ends_in_views(parts: list[Part]) -> Group | None:
    last = parts[-1] if parts else None
    return last if isinstance(last, Group) and last.kind == kinds.VIEWS else None


def flatten(outline: Outline, image_class: ImageClass) -> tuple[list[Part], ImageClass]:
    """A module's parts, and the class of image that torchvision would have after them."""
    text, module, training, is_hooked, children = outline
    declared = Declaration.of(text)
    parts: list[Part]
    if declared.kind == kinds.STEP:
        parts = [_step_place(declared, module, training, image_class)]
        step = places_in(parts)[0].step
        if step is not None and step.rule:
            size = step.out_size
            image_class = image_class._replace(is_square=size is not None and size[0] == size[1])
        if declared.weights:
            parts = _chosen([[], parts], declared, training)
    elif declared.kind == kinds.BY_SHAPE:
        parts, image_class = flatten(children[0 if image_class.is_square else 1], image_class)
    elif declared.kind in (kinds.CODE, kinds.PER_IMAGE, kinds.EDIT):
        parts = [Place(declared, module, training, None, image_class)]
    elif declared.kind in (kinds.CHAIN, kinds.APPLY):
        before = image_class
        parts, image_class = _chained(children, image_class)
        if declared.kind == kinds.APPLY and declared.weights[0]:
            image_class = _after_any([image_class, before])
            parts = _chosen([[], parts], declared, training)
    elif declared.kind == kinds.ORDER:
        parts = _ordered(children, image_class, training)
    else:
        branches, classes = zip(*(flatten(child, image_class) for child in children), strict=True)
        parts = _branched(list(branches), declared, training)
        image_class = _after_any([*classes, image_class] if declared.count else classes)
    if is_hooked:
        parts = [Group(HOOKED, [parts], module, training)]
    stays = declared.gives_class == arguments.TENSOR and image_class.name in ("Image", "Video")
    if declared.gives_class and not stays:
        image_class = image_class._replace(name=declared.gives_class, since=module)
    return parts, image_class


def _after_any(classes: Sequence[ImageClass]) -> ImageClass:
    """The first one's, where each image may have come through any branch."""
    return classes[0]._replace(is_square=all(each.is_square for each in classes))


def _step_place(
    declared: Declaration, module: int, training: bool, image_class: ImageClass
) -> Place:
    is_tensor = image_class.name not in (arguments.PILLOW, arguments.TENSOR_FOR_PILLOW)
    (step,) = read_steps((is_tensor and declared.step_on_tensors) or declared.step)
    if fill := declared.fills.get(image_class.name):
        step = replace(step, fill=tuple(fill))  # type: ignore[call-arg]
    return Place(declared, module, training, step, image_class)


def _chained(
    children: tuple[Outline, ...], image_class: ImageClass
) -> tuple[list[Part], ImageClass]:
    """What follows a `MultiView` applies to each of its views."""
    parts: list[Part] = []
    for child in children:
        views = ends_in_views(parts)
        for chain in views.branches if views else [parts]:
            more, class_after = flatten(child, image_class)
            chain += more
            _fuse_scaled_crop(chain)
        image_class = class_after
    return parts, image_class


def _fuse_scaled_crop(parts: list[Part]) -> None:
    """A random resize, any flips and a random crop give the same pictures with the crop first. Then
    one step does both, which computes only the pixels that are kept and has a fixed size."""
    resize: Place | None = None
    for part in parts:
        if isinstance(part, Group):
            resize = None
        elif isinstance(part.step, Rescale) and not part.step.short_sides:
            resize = part
        elif resize and _is_plain_crop(part) and part.training == resize.training:
            assert isinstance(resize.step, Rescale)
            assert isinstance(part.step, Crop)
            resize.step = replace(resize.step.cropped_to(part.step.size), fill=part.step.fill)
            resize.declared = replace(part.declared, name=resize.declared.name)
            resize, part.is_shut, part.is_optional = None, True, True
        elif not isinstance(part.step, Flip):
            resize = None


def _is_plain_crop(place: Place) -> bool:
    step = place.step
    if type(step) is not Crop or place.is_shut:
        return False
    return not (step.centred or any(step.padding)) and step.mode == codes.CONSTANT


def _branched(branches: list[list[Part]], declared: Declaration, training: bool) -> list[Part]:
    if declared.kind == kinds.CHOICE:
        return _chosen(branches, declared, training)
    if declared.kind == kinds.SOME:
        return _some(branches, declared.count, training)
    if declared.kind == kinds.BLEND:
        for place in places_in(*branches):
            place.is_optional = True
            place.is_shut |= not training
    return [Group(declared.kind, branches)]


def _chosen(branches: list[list[Part]], declared: Declaration, training: bool) -> list[Part]:
    """Each image takes the branch within whose bounds its one uniform number lies."""
    if len(branches) != len(declared.weights):
        count = len(declared.weights)
        raise ValueError(f"this choice has {count} weights, and now {len(branches)} steps")
    if len(branches) == 1:
        return branches[0]
    sums = list(itertools.accumulate(declared.weights, initial=0.0))
    bounds = [(low / sums[-1], high / sums[-1]) for low, high in itertools.pairwise(sums)]

    if _gates_will_do(branches):
        places = places_in(*branches)
        depth = _free_depth(places)
        for branch, (low, high) in zip(branches, bounds, strict=True):
            for place in places_in(branch):
                place.gates.append(Gate(places[0], depth, low, high))
                place.is_shut |= not training
        return list(places)

    joins = [_new_join() for _ in branches[1:]]
    for branch, join, (low, high) in zip(branches[1:], joins, bounds[1:], strict=True):
        join.gates.append(Gate(joins[0], 0, low, high))
        branch.append(join)
    for number, branch in enumerate(branches):
        runs_in_eval = number == 0 and reforms(branch)
        for place in places_in(branch):
            place.is_optional = True
            place.is_shut |= not (training or runs_in_eval)
    return [Group(kinds.BLEND, branches, sizes_may_differ=declared.sizes_may_differ)]


def _ordered(children: tuple[Outline, ...], image_class: ImageClass, training: bool) -> list[Part]:
    """A choice among all the steps for each turn. Each step draws a number, and the rank of that is
    its turn. In `.eval()` each turn has its own step, which is its choice's first branch."""
    count = len(children)
    turns = [
        [flatten(children[(turn + later) % count], image_class)[0] for later in range(count)]
        for turn in range(count)
    ]
    places = places_in(*itertools.chain(*turns))
    if count < 2 or not places:
        return list(itertools.chain(*turns[0])) if turns else []
    are_gated = _gates_will_do(turns[0]) and not any(place.mixes for place in places)
    depth, anchor, parts = _free_depth(places), places[0] if are_gated else None, list[Part]()
    for turn, branches in enumerate(turns):
        for later, branch in enumerate(branches):
            if later and not are_gated:
                branch.append(_new_join())
            for place in places_in(branch if are_gated else branch[-1:] if later else []):
                anchor = anchor or place
                if training:
                    rank = turn, turn + 1, count, (turn + later) % count
                    place.gates.append(Gate(anchor, depth, *rank))
            for place in places_in(branch):
                place.is_optional = True
                place.is_shut |= later > 0 and not training
        if are_gated:
            parts += places_in(*branches)
        else:
            parts.append(Group(kinds.BLEND, branches, sizes_may_differ=True, keeps_first=True))
    return parts


def _some(branches: list[list[Part]], count: int, training: bool) -> list[Part]:
    """Each branch draws a number, and those with the least apply."""
    are_gated, depth = _gates_will_do(branches), _free_depth(places_in(*branches))
    if not are_gated:
        branches = [[*branch, _new_join()] for branch in branches]
    gated = [places_in(branch if are_gated else branch[-1:]) for branch in branches]
    for number, places in enumerate(gated):
        for place in places:
            place.gates.append(Gate(gated[0][0], depth, 0, count, len(branches), number))
    for place in places_in(*branches):
        place.is_optional = True
        place.is_shut |= not training
    if are_gated:
        return list(places_in(*branches))
    return [Group(kinds.BLEND, [[], branch], sizes_may_differ=True) for branch in branches]


def _free_depth(places: list[Place]) -> int:
    return max([gate.depth + 1 for place in places for gate in place.gates], default=0)


def _new_join() -> Place:
    return Place(Declaration(kinds.STEP, "Join"), 0, True, Join())


def _gates_will_do(branches: list[list[Part]]) -> bool:
    for part in itertools.chain(*branches):
        if isinstance(part, Group) or part.step is None:
            return False
        if part.step.reforms or len(part.gates) >= MOST_GATES:
            return False
    steps = [place.step for place in places_in(*branches)]
    mixing = [step for step in steps if type(step) is Mix]
    if not mixing:
        return True
    # A partner must not have been through another branch. Mixing steps that exclude each other,
    # and that treat labels alike, run as one.
    if len(mixing) < len(steps) or len({(step.classes, step.smoothing) for step in mixing}) > 1:
        return False
    return all(_exclude_each_other(places_in(branch)) for branch in branches)


def _exclude_each_other(places: list[Place]) -> bool:
    outermost = {place.gates[-1] for place in places if place.gates}
    is_one_choice = len({(gate.anchor, gate.depth) for gate in outermost}) == 1
    return len(places) <= 1 or (is_one_choice and len(outermost) == len(places))


def check_order(parts: list[Part], normalised: bool = False, nested: bool = False) -> bool:
    """Raise if a step cannot stand where it does. Return whether the result is normalised."""
    for part in parts:
        if isinstance(part, Group):
            if part.kind == kinds.VIEWS and nested:
                raise ValueError(
                    "MultiView gives a list of views, so it can stand only in a plain Compose, "
                    "once, and with no hooks"
                )
            results = [check_order(branch, normalised, nested=True) for branch in part.branches]
            normalised = any(results)
        elif part.step is None:
            normalised &= part.declared.kind == kinds.EDIT
        elif normalised and (isinstance(part.step, LevelOps) or part.step.on_levels):
            raise ValueError(
                f"{part.declared.name} needs images in [0, 1], and would get normalised ones: "
                "put it before Normalize"
            )
        elif isinstance(part.step, Normalize) and not part.step.only_converts:
            normalised = True
    return normalised
