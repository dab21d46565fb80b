"""Groups a pipeline's parts into the items of a call's work. Dynamo traces this."""

from __future__ import annotations

from typing import Any

import torch

from uniaug_gpu.core.layout import gated_text, segment_text
from uniaug_gpu.runtime.parts import Part, leaves, reforms


class Segment:
    """Consecutive built-in steps, which one launch draws for and one operator applies."""

    def __init__(self, first_slot: int) -> None:
        self.first_slot = first_slot
        self.modules: list[Any] = []
        self.texts: list[str] = []
        self.widths: list[int] = []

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


class Fork:
    """Branches on one source. They are views, or each later one has a segment that joins it."""

    def __init__(self, part: Part) -> None:
        self.part = part
        self.branches: list[tuple[list[Item], Segment | None]] = []


Item = Segment | Callee | Fork


def _fork(part: Part, widths: list[int], replayed: bool, number: int) -> Fork:
    fork = Fork(part)
    is_joined = not part.is_views and widths[number + len(leaves([part])) - 1] > 0
    for place, branch in enumerate(part.branches or []):
        end = number + len(leaves(branch))
        if part.is_views or place == 0:
            # With nothing joined, as in `.eval()`, the first branch runs only if it has to.
            runs = part.is_views or is_joined or reforms(branch)
            fork.branches.append((grouped(branch, widths, replayed, number) if runs else [], None))
        elif widths[end - 1]:
            (join,) = grouped(branch[-1:], widths, replayed, end - 1)
            assert isinstance(join, Segment)
            fork.branches.append((grouped(branch[:-1], widths, replayed, number), join))
        number = end
    return fork


def grouped(parts: list[Part], widths: list[int], replayed: bool, number: int = 0) -> list[Item]:
    """The work for some parts. `widths` are all leaves' slots, and theirs start at `number`."""
    items: list[Item] = []
    segment = None
    for part in parts:
        facts, module = part.facts, part.module
        if facts is None:
            is_fork = part.branches is not None
            items.append(_fork(part, widths, replayed, number) if is_fork else Callee(part, number))
            segment = None
        elif widths[number] or not facts.most_slots:
            if segment is None or module._extra:
                segment = Segment(sum(widths[:number]))
                items.append(segment)
            gates = [
                f"{sum(widths[number - back : number])},{depth},{bounds}"
                for back, depth, bounds in part.gates
            ]
            text = facts.text if module.training or replayed else facts.eval_text
            segment.texts.append(gated_text(text, gates))
            segment.widths.append(widths[number])
            segment.modules.append(module)
            segment = None if module._extra else segment
        number += 1 if part.inner is None else len(leaves(part.inner))
    return items


def callees(items: list[Item]) -> list[Callee]:
    found = []
    for item in items:
        if isinstance(item, Fork):
            found += [own for branch, _ in item.branches for own in callees(branch)]
        elif isinstance(item, Callee):
            found.append(item)
    return found
