"""A pipeline as a list of parts, and the parts of containers.

Dynamo traces this, so a step is known here by a few plain values and not by its dataclass. Each
call builds its parts anew, so a container may change those of its children.
"""

from __future__ import annotations

from typing import Any

from uniaug_gpu.core.layout import step_text
from uniaug_gpu.core.ops import MAX_OPS
from uniaug_gpu.core.steps import Join, LevelOps, Lighting, Mix, Normalize, Resample, Step
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import MOST_GATES

Gate = tuple[int, int, str]  # leaves back to its container's first, its depth, and "low,high"


class Facts:
    """What a call needs to know of a step."""

    needs_colour = converts = False  # for pickles that lack them

    def __init__(self, step: Step) -> None:
        in_eval = step.in_eval()
        self.text, self.eval_text = step_text(step), "" if in_eval is None else step_text(in_eval)
        self.slots, self.is_random = step.slots, step.is_random
        self.resizes, self.reforms = step.rule is not None, step.reforms
        self.tapes_lists = isinstance(step, Resample) and step.out_size is not None
        self.special = tuple(sorted(step.ops - codes.COMMON))
        self.rounds = isinstance(step, LevelOps)
        self.most_slots = MAX_OPS if self.rounds else step.slots  # that a replay may give it
        self.is_live = isinstance(step, LevelOps) and step.live
        self.normalizes = isinstance(step, Normalize) and not step.only_converts
        self.needs_colour = isinstance(step, (LevelOps, Lighting))
        self.converts = isinstance(step, Normalize)
        self.blends = isinstance(step, Mix) and step.beta is not None  # masks cannot follow
        self.smoothing = step.smoothing if isinstance(step, Mix) else 0.0
        self.mixes, self.needs_labels = "", False  # the first says what it makes of labels
        if isinstance(step, Mix) and not isinstance(step, Join):
            self.mixes, self.needs_labels = repr((step.classes, step.smoothing)), bool(step.classes)


class Part:
    """A built-in step with its `facts`, `branches` on one source, or a module that must be called.

    One of ours must be called if the user gave it hooks or a `forward`. Its `inner` parts then
    keep their places in the plan. Any other module has a place of its own, with no slots.
    """

    def __init__(self, module: Any, facts: Facts | None, inner: list[Part] | None = None) -> None:
        self.module, self.facts, self.inner = module, facts, inner
        self.gates: tuple[Gate, ...] = ()
        self.shut = False  # a container in `.eval()` leaves it out
        self.is_optional = False  # it is in a branch, so a plan may leave it out
        self.branches: list[list[Part]] | None = None
        self.is_views = False  # if not, each branch but the first ends with the part that joins it

    @property
    def drawn_slots(self) -> int:
        facts = self.facts
        if facts is None or self.shut:
            return 0
        return facts.slots if self.module.training or facts.eval_text else 0

    @property
    def is_random(self) -> bool:
        if self.facts is None or not self.drawn_slots:
            return False
        return len(self.gates) > 0 or (self.facts.is_random and self.module.training)


def leaves(parts: list[Part]) -> list[Part]:
    """The parts that a plan has steps for."""
    found = []
    for part in parts:
        found += [part] if part.inner is None else leaves(part.inner)
    return found


def special_ops(parts: list[Part]) -> tuple[int, ...]:
    return tuple([op for part in parts if part.facts is not None for op in part.facts.special])


def check_order(parts: list[Part], normalised: bool = False, nested: bool = False) -> bool:
    """Raise if a step cannot stand where it does. Return whether the result is normalised."""
    for part in parts:
        if part.is_views and nested:
            raise ValueError(
                "MultiView gives a list of views, so it can stand only in a plain Compose, "
                "once, and with no hooks"
            )
        if part.inner is not None:
            branches = [part.inner] if part.branches is None else part.branches
            normalised = any(check_order(own, normalised, True) for own in branches)
        elif normalised and part.facts is not None and part.facts.rounds:
            raise ValueError(
                f"{type(part.module).__name__.strip('_')} needs images in [0, 1], and would get "
                "normalised ones: put it before Normalize"
            )
        else:
            normalised = part.facts is not None and (normalised or part.facts.normalizes)
    return normalised


def forked(module: Any, branches: list[list[Part]], *, views: bool = False) -> Part:
    part = Part(module, None, [own for branch in branches for own in branch])
    part.branches, part.is_views = branches, views
    for own in [] if views else leaves([part]):
        own.is_optional = True
    return part


def mixing(parts: list[Part]) -> list[Part]:
    return [own for own in leaves(parts) if own.facts is not None and own.facts.mixes != ""]


def reforms(parts: list[Part]) -> bool:
    """Whether later steps may count on the size or the dtype that these give."""
    return any(own.facts is not None and own.facts.reforms for own in leaves(parts))


def chained(children: list[list[Part]]) -> list[Part]:
    """One child after another. What follows a `MultiView` applies to each of its views."""
    parts: list[Part] = []
    for own in children:
        if parts and parts[-1].is_views:
            views = [branch + own for branch in parts[-1].branches or []]
            parts[-1] = forked(parts[-1].module, views, views=True)
        else:
            parts += own
    return parts


def shut(parts: list[Part]) -> None:
    for part in parts:
        part.shut = True
        shut(part.inner or [])


def gate(parts: list[Part], bounds: list[str], depth: int) -> None:
    """Give consecutive leaves one number to draw, and each its bounds. "" leaves one as it is."""
    back = -1
    for part, own in zip(parts, bounds, strict=True):
        back += back >= 0 or own != ""
        if own:
            part.gates = (*part.gates, (back, depth, own))


def _gates_will_do(branches: list[list[Part]]) -> bool:
    """Whether skipping the steps of the other branches is the same as running one alone."""
    parts = [part for branch in branches for part in branch]
    if any(p.facts is None or p.facts.reforms or len(p.gates) >= MOST_GATES for p in parts):
        return False
    mixes = {part.facts.mixes for part in parts if part.facts is not None}
    if mixes <= {""}:
        return True
    # A partner must not have been through another branch. Steps that only mix run as one.
    for branch in branches:
        outermost = [part.gates[-1] for part in branch if part.gates]
        is_choice = [own[0] for own in outermost] == list(range(len(branch)))
        if len(branch) > 1 and not (
            is_choice and len({own[2] for own in outermost}) == len(branch)
        ):
            return False
    return len(mixes) == 1


def chosen(module: Any, branches: list[list[Part]], bounds: list[str], join: Any) -> list[Part]:
    """Each image takes the branch whose "low,high" holds its number. `join` is a `Join`'s module.

    Gates fuse with the steps around them. Otherwise every branch runs on the whole batch.
    """
    if len(branches) != len(bounds):
        raise ValueError(f"this choice has {len(bounds)} weights, and now {len(branches)} steps")
    if len(branches) == 1:
        return branches[0]
    if _gates_will_do(branches):
        parts = [part for branch in branches for part in branch]
        depth = max([0] + [own[1] + 1 for part in parts for own in part.gates])
        gate(
            parts,
            [own for branch, own in zip(branches, bounds, strict=True) for _ in branch],
            depth,
        )
        if not module.training:
            shut(parts)
        return parts
    joined, each = [branches[0]], [""] * len(leaves(branches[0]))
    for branch, own in zip(branches[1:], bounds[1:], strict=True):
        joined.append([*branch, Part(join, join._facts)])
        each += [""] * len(leaves(branch)) + [own]
    fork = forked(module, joined)
    gate(leaves([fork]), each, 0)
    if not module.training:
        shut([own for branch in joined[int(reforms(branches[0])) :] for own in branch])
    return [fork]
