"""A pipeline as a list of parts, and their grouping into segments.

Dynamo traces this, so a step is known here by a few plain values and not by its dataclass.
"""

from __future__ import annotations

from typing import Any

import torch

from uniaug_gpu.core.layout import segment_text, step_text
from uniaug_gpu.core.ops import MAX_OPS
from uniaug_gpu.core.steps import LevelOps, Normalize, Step
from uniaug_gpu.kernels.common import codes


class Facts:
    """What a call needs to know of a step."""

    def __init__(self, step: Step) -> None:
        in_eval = step.in_eval()
        self.text, self.eval_text = step_text(step), "" if in_eval is None else step_text(in_eval)
        self.slots, self.is_random = step.slots, step.is_random
        self.out_size, self.takes_lists = step.out_size, step.takes_lists
        self.special = tuple(sorted(step.ops - codes.COMMON))
        self.rounds = isinstance(step, LevelOps)
        self.most_slots = MAX_OPS if self.rounds else step.slots  # that a replay may give it
        self.is_live = isinstance(step, LevelOps) and step.live
        self.normalizes = isinstance(step, Normalize) and not step.only_converts


class Part:
    """A built-in step with its `facts`, or a module that must really be called.

    One of ours must be called if the user gave it hooks or a `forward`. Its `inner` parts then
    keep their places in the plan. Any other module has a place of its own, with no slots.
    """

    def __init__(self, module: Any, facts: Facts | None, inner: list[Part] | None = None) -> None:
        self.module, self.facts, self.inner = module, facts, inner

    @property
    def drawn_slots(self) -> int:
        facts = self.facts
        return facts.slots if facts is not None and (self.module.training or facts.eval_text) else 0


def leaves(parts: list[Part]) -> list[Part]:
    """The parts that a plan has steps for."""
    found = []
    for part in parts:
        found += [part] if part.inner is None else leaves(part.inner)
    return found


def check_order(parts: list[Part]) -> None:
    normalised = False
    for part in leaves(parts):
        if normalised and part.facts is not None and part.facts.rounds:
            raise ValueError(
                f"{type(part.module).__name__} needs images in [0, 1], and would get normalised "
                "ones: put it before Normalize"
            )
        normalised = part.facts is not None and (normalised or part.facts.normalizes)


def special_ops(parts: list[Part]) -> tuple[int, ...]:
    return tuple([op for part in parts if part.facts is not None for op in part.facts.special])


class Segment:
    """Consecutive built-in steps, which one launch draws for and one operator applies."""

    def __init__(self, first_slot: int) -> None:
        self.first_slot = first_slot
        self.modules: list[Any] = []
        self.texts: list[str] = []
        self.widths: list[int] = []
        self.out_size: tuple[int, int] | None = None

    def live_table(self, device: torch.device) -> torch.Tensor | None:
        """The tables of its steps whose chains may change, joined."""
        tables = [own._live_table(device) for own in self.modules if own._facts.is_live]
        return None if not tables else tables[0] if len(tables) == 1 else torch.cat(tables)

    @property
    def text(self) -> str:
        return segment_text(self.texts)


class Callee:
    """A part that is called as a whole, and the number of its first leaf."""

    def __init__(self, part: Part, first: int) -> None:
        self.part, self.first = part, first


def grouped(parts: list[Part], widths: list[int], replayed: bool) -> list[Segment | Callee]:
    """The work for some parts. `widths` are the slots of their leaves."""
    items: list[Segment | Callee] = []
    segment, number = None, 0
    for part in parts:
        facts, module = part.facts, part.module
        if facts is None:
            items.append(Callee(part, number))
            segment = None
        elif widths[number] or not facts.most_slots:
            if segment is None or module._extra:
                segment = Segment(sum(widths[:number]))
                items.append(segment)
            segment.texts.append(facts.text if module.training or replayed else facts.eval_text)
            segment.widths.append(widths[number])
            segment.modules.append(module)
            segment.out_size = facts.out_size or segment.out_size
            segment = None if module._extra else segment
        number += 1 if part.inner is None else len(leaves(part.inner))
    return items
