"""The one loop behind a module's call, its replay of a plan, and its `sample`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.core.draws import empty_plan
from uniaug_gpu.core.forms import check_colour
from uniaug_gpu.core.layout import segment_text
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.core.sizes import EXACT, all_resized
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import left_behind, operators, replay, targets
from uniaug_gpu.runtime.inputs import Batch, Held
from uniaug_gpu.runtime.items import Callee, Fork, Item, Segment, callees, grouped
from uniaug_gpu.runtime.labels import chosen_labels
from uniaug_gpu.runtime.own_ops import apply_with_own_ops
from uniaug_gpu.runtime.parts import Part, check_order, leaves, mixing, special_ops
from uniaug_gpu.runtime.segment import draw

Sizes = tuple[list[int], bool]  # flat heights and widths, and whether they are a list's
_SLOTS_A_DRAW = 1 << 16  # of the random stream, between two draws of one module in one call


def _check_followed(module: Any, batch: Batch, count: int) -> None:
    """After the user's code."""
    if any(own.sizes != batch.sizes or count != batch.count for own in batch.targets):
        raise ValueError(
            f"{module!r} changes the images' size, and {batch.followers} cannot follow it"
        )


class Loan:
    """A call, lent to a module that it is calling.

    If that module is ours, as a subclass or a hooked step is, its own `forward` and `sample` come
    here. So they keep the pipeline's seed, plan, back end and targets.
    """

    def __init__(self, call: Call, callee: Callee, batch: Batch, outer: Loan | None) -> None:
        self.call, self.callee, self.batch = call, callee, batch
        self.module, self.draws = callee.part.module, 0
        self.followers: str = batch.followers or ("" if outer is None else outer.followers)

    def is_for(self, module: Any) -> bool:
        return self.module is module and self.callee.part.inner is not None

    def forward(self, images: Any, plan: Plan | None) -> Any:
        outer = self.batch
        batch = Batch(images, self.call.backend, labels=outer.labels)
        batch.targets, batch.is_blind = outer.targets, outer.is_blind
        _check_followed(self.module, batch, outer.count)
        call = self.begin(batch, plan)
        call.run(call.items, batch)
        outer.targets, outer.labels = batch.targets, batch.labels
        return batch.given_images()

    def sample(self, batch: Batch) -> Plan:
        call = self.begin(batch, None)
        return call.sample(batch) if call.plan is None else call.plan

    def begin(self, batch: Batch, plan: Plan | None) -> Call:
        """The module's first draw has its place in the pipeline's plan. Later ones have none."""
        outer, parts, first = self.call, self.callee.part.inner or [], self.callee.first
        widths, slot = outer.widths[first : first + len(leaves(parts))], sum(outer.widths[:first])
        draws, self.draws = self.draws, self.draws + (plan is None)
        if plan is None and outer.plan is not None:
            if draws:
                name = type(self.module).__name__
                raise ValueError(f"{name} draws more than once a call, so no plan can replay it")
            ops, values = (
                t[:, slot : slot + sum(widths)] for t in (outer.plan.ops, outer.plan.values)
            )
            steps = None if self.module._is_single else tuple(widths)
            plan = Plan(ops, values, custom=outer.plan.custom, widths=steps)
        call = Call(self.module, parts, batch, plan)
        call.backend, call.state = outer.backend, outer.state
        call.first_slot = outer.first_slot + slot + draws * _SLOTS_A_DRAW
        call.drawn = None if draws else outer.drawn
        if call.is_random and call.state is None:
            call.state = torch.randint(2**62, (1,), device=batch.device)
        return call


class _Ambient(threading.local):
    loan: Loan | None = None


ambient = _Ambient()


class Call:
    """One call of a module, whose `parts` are given."""

    def __init__(self, module: Any, parts: list[Part], batch: Batch, plan: Plan | None) -> None:
        check_order(parts)
        self.module, self.backend = module, module.backend
        self.leaves, self.plan = leaves(parts), plan
        if plan is None:
            self.widths = [part.drawn_slots for part in self.leaves]
        else:
            self.plan, self.widths = replay.fitted(plan, batch, self.leaves)
        self.items = grouped(parts, self.widths, plan is not None)
        self.state: Tensor | None = None
        self.first_slot = 0  # in the random stream
        self.drawn: list[tuple[Tensor, Tensor, tuple[str, ...]]] | None = None  # while sampling

    @property
    def is_random(self) -> bool:
        return self.plan is None and any(part.is_random for part in self.leaves)

    @property
    def is_one_segment(self) -> bool:
        """Whether the work is one segment, with none of the user's code and no tables to join."""
        if len(self.items) != 1 or not isinstance(self.items[0], Segment):
            return False
        modules = self.items[0].modules
        return not modules[0]._extra and sum([own._facts.is_live for own in modules]) <= 1

    def run(self, items: list[Item], batch: Batch) -> None:
        for item in items:
            if isinstance(item, Segment):
                self._apply(item, batch)
            elif isinstance(item, Fork):
                self._fork(item, batch)
            else:
                self._call(item, batch)
        self._gather(batch)

    def sample(self, batch: Batch) -> Plan:
        """Draw the whole plan. A step is applied only to learn what a later callable returns."""
        self.drawn, applied = [] if self.drawn is None else self.drawn, 0
        earlier = len(self.drawn)  # a lender's
        for number, item in enumerate(self.items):
            if any(sum(self.widths[own.first :]) > 0 for own in callees([item])):
                applied = number + 1
        if applied:
            with torch.no_grad():
                self.run(self.items[:applied], batch)
        self._draw_all(self.items[applied:], batch, (batch.sizes, batch.listed))
        all_ops, all_values = [], []
        custom: tuple[str, ...] = ()
        for ops, values, names in self.drawn[earlier:] or [
            (*empty_plan(batch.count, 0, batch.device), ())
        ]:
            all_ops.append(ops + len(custom) * (ops >= codes.FIRST_CUSTOM).int() if names else ops)
            all_values.append(values)
            custom += names
        whole = len(all_ops) == 1
        return Plan(
            all_ops[0] if whole else torch.cat(all_ops, 1),
            all_values[0] if whole else torch.cat(all_values, 1),
            custom=custom,
            widths=None if self.module._is_single else tuple(self.widths),
            special=special_ops(self.leaves),
        )

    def _draw_all(self, items: list[Item], batch: Batch, sizes: Sizes) -> Sizes:
        """Draw for steps without applying them, and follow only the sizes."""
        for item in items:
            if isinstance(item, Segment):
                self._draw(item, batch, sizes)
                rules = operators.effects(item.text)[0]
                listed = sizes[1] and not any(rule[0] == EXACT for rule in rules)
                sizes = all_resized(rules, sizes[0]), listed
            elif isinstance(item, Fork):
                source = sizes
                for branch, join in item.branches:
                    sizes = self._draw_all(
                        branch if join is None else [*branch, join], batch, source
                    )
        return sizes

    def _draw(self, segment: Segment, batch: Batch, sizes: Sizes) -> tuple[Tensor, Tensor]:
        device = batch.device
        function = draw if operators.is_direct(batch.images[0]) else operators.DRAW
        what = self.state, segment.live_table(device), segment.text, self.backend, batch.count
        ops, values = function(*what, *sizes, self.first_slot + segment.first_slot, device)
        if self.drawn is not None:
            self.drawn.append((ops, values, tuple(segment.modules[0]._extra)))
        return ops, values

    def _slots(self, segment: Segment, batch: Batch) -> tuple[Tensor, Tensor]:
        """A segment's part of the plan, drawn or replayed."""
        if batch.targets and any(own._facts.blends for own in segment.modules):
            raise ValueError(
                f"MixUp, CutMix and AugMix blend images, so {batch.followers} cannot follow them"
            )
        if self.plan is None:
            return self._draw(segment, batch, (batch.sizes, batch.listed))
        own = slice(segment.first_slot, segment.first_slot + sum(segment.widths))
        return self.plan.ops[:, own], self.plan.values[:, own]

    def _fork(self, fork: Fork, batch: Batch) -> None:
        """Every branch reads the same source, which no step changes."""
        source = batch.held()
        results: list[Held] = []
        for branch, join in fork.branches:
            batch.hold(source)
            self.run(branch, batch)
            if join is not None:
                earlier, later = results.pop(), batch.labels
                takes = self._join(join, earlier, batch)
                if earlier.labels is not later:
                    facts: Any = mixing([fork.part])[0].facts
                    pair = earlier.labels, later
                    batch.labels = chosen_labels(pair, takes(), source.labels, facts.smoothing)
            results.append(batch.held())
        if fork.part.is_views:
            batch.views = results

    def _join(self, join: Segment, earlier: Held, batch: Batch) -> Callable[[], Tensor]:
        """Take each image's share of the branch that `batch` holds into the earlier ones.
        The result tells which images took it."""
        (ops, values), later = self._slots(join, batch), batch.held()
        batch.hold(earlier if later.backend != "kornia" else earlier._replace(backend="kornia"))
        how: dict[str, Any] = {"replayed": self.plan is not None, "others": later.images}
        operators.apply_to(batch, ops, values, join.text, join.widths, **how)

        def takes() -> Tensor:
            return ((ops[:, 0] == codes.BRANCH) & (values[:, 0, 0] > 0.5)).to(batch.device)

        pairs = zip(later.targets, earlier.targets, strict=True)
        batch.targets = [targets.chosen(takes(), second, first) for second, first in pairs]
        return takes

    def _mix_labels(self, segment: Segment, batch: Batch, ops: Tensor, values: Tensor) -> None:
        if batch.single:
            raise ValueError("MixUp and CutMix need a batch, and got one (C, H, W) image")
        if batch.labels is not None:
            operators.mix_labels(batch, ops, values, segment.text, segment.widths)
        elif self.drawn is None and any(own._facts.needs_labels for own in segment.modules):
            raise ValueError(
                "MixUp or CutMix has num_classes, and the call has no labels: pass labels=. "
                "To mix images alone, leave num_classes out"
            )

    def _apply(self, segment: Segment, batch: Batch) -> None:
        first, plan, (ops, values) = segment.modules[0], self.plan, self._slots(segment, batch)
        custom = tuple(first._extra) if plan is None else plan.custom
        if any(own._facts.mixes != "" for own in segment.modules):
            self._mix_labels(segment, batch, ops, values)
        # Only floats on a GPU need the module's identity, which costs compiled code a guard.
        images, replayed = batch.images[0], plan is not None
        dtype = images.dtype
        for own in segment.modules:  # the operator checks this too, but knows no names
            if own._facts.needs_colour:
                check_colour(type(own).__name__.strip("_"), images.shape[-3], dtype)
            dtype = torch.float32 if own._facts.converts else dtype
        module = 0 if images.is_cpu or images.dtype == torch.uint8 else self.module._instance
        if first._extra or (custom and self.module._is_single and first._facts.rounds):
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
        if batch.targets and inner is None and (mover := left_behind.mover_in(module)):
            raise left_behind.refusal(mover, module, batch.followers)
        if inner is None and batch.followers not in ("", targets.MASKS):
            left_behind.check_not_on_points(module)
        if batch.is_blind and inner is None:
            return
        if inner is None and not batch.listed and not batch.single:
            left_behind.warn_of_one_draw(module)
        outer = ambient.loan
        loan = ambient.loan = Loan(self, callee, batch, outer)
        try:
            if batch.listed and inner is None:
                images = [module(image) for image in batch.images]
            else:
                images = module(batch.given_images())
        finally:
            ambient.loan = outer
        if self.drawn is not None and inner is not None and not loan.draws:
            unused = loan.begin(batch, None)  # its slots are in the plan all the same
            unused._draw_all(unused.items, batch, (batch.sizes, batch.listed))
        count = batch.count
        batch.replace_images(images, self.backend)
        _check_followed(module, batch, count)

    def check_targets_outside(self, loan: Loan) -> None:
        """This call is inside a user's step of another pipeline, which kept its targets."""
        for part, width in zip(self.leaves, self.widths, strict=True):
            if width and part.facts is not None and part.module._draws_moves():
                raise left_behind.refusal(type(part.module).__name__, loan.module, loan.followers)
