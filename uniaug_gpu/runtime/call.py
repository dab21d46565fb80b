"""The one loop behind a module's call, its replay of a plan, and its `sample`."""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.core.draws import empty_plan
from uniaug_gpu.core.layout import segment_text
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import left_behind, operators, replay
from uniaug_gpu.runtime.inputs import Batch
from uniaug_gpu.runtime.own_ops import apply_with_own_ops
from uniaug_gpu.runtime.parts import Callee, Part, Segment, grouped, leaves, special_ops
from uniaug_gpu.runtime.segment import draw


class Loan:
    """A pipeline's call, lent to a module that it is calling.

    If that module is ours, its `forward` carries the call on. So a subclass or a hooked step
    keeps the pipeline's seed, plan, back end and masks.
    """

    def __init__(self, call: Call, callee: Callee, batch: Batch, outer: Loan | None) -> None:
        self.call, self.callee, self.batch, self.used = call, callee, batch, False
        self.has_masks: bool = bool(batch.masks) or (outer is not None and outer.has_masks)

    def is_for(self, module: Any) -> bool:
        part = self.callee.part
        return not self.used and part.inner is not None and part.module is module

    def carry_on(self, images: Any) -> Any:
        outer, parts, self.used = self.batch, self.callee.part.inner or [], True
        masks = outer.given_masks() if outer.masks else None
        options: dict[str, Any] = {"masks": masks, "ignore_index": outer.ignore}
        batch = Batch(images, self.call.backend, lists=takes_lists(parts), **options)
        if self.call.plan is not None:
            replay.check_plan(self.call.plan, batch, self.call.plan.special)
        self.call.run(self.call.grouped(parts, self.callee.first), batch)
        outer.masks = batch.masks
        return batch.given_images()


class _Ambient(threading.local):
    loan: Loan | None = None


ambient = _Ambient()


def takes_lists(parts: list[Part]) -> bool:
    first = leaves(parts[:1])
    return len(first) > 0 and first[0].facts is not None and first[0].facts.takes_lists


class Call:
    """One call of a module. `is_single` says that it is a step, and no container."""

    def __init__(
        self, module: Any, parts: list[Part], batch: Batch, plan: Plan | None, is_single: bool
    ) -> None:
        self.module, self.backend, self.is_single = module, module.backend, is_single
        self.leaves, self.plan = leaves(parts), plan
        if plan is None:
            self.widths = [part.drawn_slots for part in self.leaves]
        else:
            self.plan, self.widths = replay.fitted(plan, batch, self.leaves)
        self.items = self.grouped(parts, 0)
        self.state: Tensor | None = None
        self._drawn: list[tuple[Tensor, Tensor, tuple[str, ...]]] | None = None  # while sampling

    def grouped(self, parts: list[Part], first: int) -> list[Segment | Callee]:
        return grouped(parts, first, self.widths, self.plan is not None)

    @property
    def is_random(self) -> bool:
        drawing = [
            p.facts is not None and p.facts.is_random and p.module.training for p in self.leaves
        ]
        return self.plan is None and any(drawing)

    @property
    def is_one_segment(self) -> bool:
        """Whether the work is one segment, with none of the user's code and no tables to join."""
        if len(self.items) != 1 or not isinstance(self.items[0], Segment):
            return False
        modules = self.items[0].modules
        return not modules[0]._extra and sum([own._facts.is_live for own in modules]) <= 1

    def run(self, items: list[Segment | Callee], batch: Batch) -> None:
        for item in items:
            if isinstance(item, Segment):
                self._apply(item, batch)
            else:
                self._call(item, batch)
        self._gather(batch)

    def sample(self, batch: Batch) -> Plan:
        """Draw the whole plan. A step is applied only to learn what a later callable returns."""
        self._drawn, applied = [], 0
        for number, item in enumerate(self.items):
            if isinstance(item, Callee) and sum(self.widths[item.first :]) > 0:
                applied = number + 1
        if applied:
            with torch.no_grad():
                self.run(self.items[:applied], batch)
        self._draw_all(self.items[applied:], batch)
        all_ops, all_values = [], []
        custom: tuple[str, ...] = ()
        for ops, values, names in self._drawn or [(*empty_plan(batch.count, 0, batch.device), ())]:
            all_ops.append(ops + len(custom) * (ops >= codes.FIRST_CUSTOM).int() if names else ops)
            all_values.append(values)
            custom += names
        whole = len(all_ops) == 1
        return Plan(
            all_ops[0] if whole else torch.cat(all_ops, 1),
            all_values[0] if whole else torch.cat(all_values, 1),
            custom=custom,
            widths=None if self.is_single else tuple(self.widths),
            special=special_ops(self.leaves),
        )

    def _draw_all(self, items: list[Segment | Callee], batch: Batch) -> None:
        size = None
        for item in items:
            if isinstance(item, Segment):
                self._draw(item, batch, size)
                size = item.out_size or size

    def _draw(
        self, segment: Segment, batch: Batch, size: tuple[int, int] | None = None
    ) -> tuple[Tensor, Tensor]:
        """`size` stands in for the batch's own, where earlier steps were not applied."""
        device = batch.device
        tables = [own._live_table(device) for own in segment.modules if own._facts.is_live]
        live = None if not tables else tables[0] if len(tables) == 1 else torch.cat(tables)
        sizes = (batch.sizes, batch.listed) if size is None else (list(size), False)
        function = draw if operators.is_direct(batch.images[0]) else operators.DRAW
        what = self.state, live, segment.text, self.backend, batch.count
        ops, values = function(*what, *sizes, segment.first_slot, device)
        if self._drawn is not None:
            self._drawn.append((ops, values, tuple(segment.modules[0]._extra)))
        return ops, values

    def _apply(self, segment: Segment, batch: Batch) -> None:
        first, plan = segment.modules[0], self.plan
        if plan is None:
            (ops, values), custom = self._draw(segment, batch), tuple(first._extra)
        else:
            own = slice(segment.first_slot, segment.first_slot + sum(segment.widths))
            ops, values, custom = plan.ops[:, own], plan.values[:, own], plan.custom
        # Only floats on a GPU need the module's identity, which costs compiled code a guard.
        images, replayed = batch.images[0], plan is not None
        module = 0 if images.is_cpu or images.dtype == torch.uint8 else self.module._instance
        if first._extra or (custom and self.is_single and first._facts.rounds):
            drawn = Plan(ops, values, custom=custom)
            apply_with_own_ops(batch, drawn, first._extra, segment.text, module, replayed)
        else:
            how = segment.text, segment.widths
            operators.apply_to(batch, ops, values, *how, module=module, replayed=replayed)

    def _gather(self, batch: Batch) -> None:
        if batch.index is not None:
            nothing = empty_plan(batch.count, 0, batch.device)
            operators.apply_to(batch, *nothing, segment_text([]), [])

    def _call(self, callee: Callee, batch: Batch) -> None:
        self._gather(batch)
        module, inner = callee.part.module, callee.part.inner
        if batch.masks and inner is None and (mover := left_behind.mover_in(module)):
            raise left_behind.refusal(mover, module)
        outer = ambient.loan
        loan = ambient.loan = Loan(self, callee, batch, outer)
        try:
            images = module(batch.given_images())
        finally:
            ambient.loan = outer
        if self._drawn is not None and inner is not None and not loan.used:
            self._draw_all(self.grouped(leaves(inner), callee.first), batch)
        batch.replace_images(images, self.backend)
        if batch.masks and batch.images[0].shape[-2:] != batch.masks[0].shape[-2:]:
            raise ValueError(f"{module!r} changes the images' size, and masks cannot follow it")

    def check_masks_outside(self, loan: Loan) -> None:
        """This call is inside a user's step of another pipeline, which kept its masks."""
        for part, width in zip(self.leaves, self.widths, strict=True):
            if width and part.facts is not None and part.facts.moves:
                raise left_behind.refusal(type(part.module).__name__, loan.callee.part.module)
