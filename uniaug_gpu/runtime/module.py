"""What every policy, transform and `Compose` shares: seeding, drawing and the call itself."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.core.spaces import CustomOp
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.launching import recording
from uniaug_gpu.runtime import functional, operators
from uniaug_gpu.runtime.inputs import Batch, check_images
from uniaug_gpu.runtime.tape import Tape, form_of

_MOST_TAPES = 32
_instances = itertools.count(1)


def following(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a module's tensor so that it can still be updated outside inference mode."""
    if torch.compiler.is_compiling():
        return tensor.to(device)
    with torch.inference_mode(False):
        return tensor.to(device, non_blocking=device.type == "cuda")


class _Segment:
    """Consecutive built-in steps, which one launch draws for and one operator applies."""

    def __init__(self, first_slot: int) -> None:
        self.first_slot = first_slot
        self.key = ""
        self.widths: list[int] = []
        self.parts: list[Transform] = []
        self.size: steps.Size | None = None  # of its output, if it crops


class Augmentation(nn.Module):
    """The base of all augmentation modules.

    With `seed=n`, the buffer `state` holds the seed and the number of calls so far.
    """

    _version = 1  # of the state dict; torch stores it in the dict's metadata
    state: Tensor | None

    def __init__(self, shown: dict[str, Any], seed: int | None, backend: str) -> None:
        super().__init__()
        state = None
        if seed is not None:
            seed = arguments.integer("seed", seed, -(2**63), 2**64 - 1)
            with torch.inference_mode(False):
                state = torch.tensor([(seed + 2**63) % 2**64 - 2**63, 0], device="cpu")
        self.register_buffer("state", state)
        self.backend = arguments.one_of("backend", backend, arguments.BACKENDS)
        self.seed = seed
        vars(self).update(shown)
        self._shown = (*shown, "seed")
        self._instance = next(_instances)
        self._tapes: dict[Hashable, Tape] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("_shown", ()):
            raise AttributeError(f"{name} is fixed when the module is built: make a new one")
        if name == "backend":
            arguments.one_of("backend", value, arguments.BACKENDS)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        # A copy, since sending a tensor to a spawned worker would make all workers share it.
        state = None if self.state is None else self.state.clone()
        return super().__getstate__() | {"_buffers": {"state": state}, "_tapes": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_instance": next(_instances)})

    def extra_repr(self) -> str:
        shown = [
            f"{n}={getattr(self, n)!r}" for n in self._shown if n != "seed" or self.seed is not None
        ]
        return ", ".join(shown + [f"backend={self.backend!r}"] * (self.backend != "auto"))

    def _parts(self) -> list[nn.Module]:
        raise NotImplementedError

    def forward(
        self,
        images: Tensor | Sequence[Tensor],
        *,
        plan: Plan | None = None,
        index: Tensor | None = None,
        masks: Tensor | Sequence[Tensor] | None = None,
        ignore_index: float = 255,
    ) -> Any:
        """Return augmented images, or (images, masks). The input is never changed.

        Args:
            images: (B, C, H, W), one (C, H, W) image, or (B, T, C, H, W) clips with one draw a
                clip. If the first step is a `RandomResizedCrop`, also a list of (C, H, W) images.
            plan: draws to replay, from `sample`.
            index: rows of `images` and `masks` to gather. Repeated rows get their own draws.
            masks: (B, H, W) or (B, K, H, W) labels, which follow the geometry.
            ignore_index: the label of pixels that come from outside the mask.
        """
        parts = self._parts()
        form = (
            None if plan is not None or masks is not None else form_of(images, index, self.backend)
        )
        if form is not None:
            form = form, *parts, *[part.training for part in parts]
            if (tape := self._tapes.get(form)) is not None:
                inputs = self._inputs(parts, images, index)  # type: ignore[arg-type]
                out = tape.play(inputs)
                self._advance(inputs[2])
                return out
        batch = Batch(images, masks, index, ignore_index, self.backend, _takes_lists(parts))
        widths = None if plan is None else _replayed_widths(plan, batch, parts)
        items = _segments(parts, widths)
        if form is None or not _only_launches(items):
            state = self._draw_state(parts, batch.images.device) if plan is None else None
            self._run_all(items, batch, state, plan)
            return batch.result()
        inputs = self._inputs(parts, batch.images, index)
        with recording() as launches:
            self._run_all(items, batch, inputs[2], None)
        if launches:
            if len(self._tapes) >= _MOST_TAPES:
                self._tapes.clear()
            self._tapes[form] = Tape(launches, inputs, batch.images)
        return batch.images

    def _inputs(self, parts: list[nn.Module], images: Tensor, index: Tensor | None) -> list[Any]:
        """The tensors that a tape takes anew at each call."""
        device = images.device
        live = [part._live_table(device) for part in parts if part._is_live]  # type: ignore[operator]
        return [images, index, self._draw_state(parts, device), *live]

    def _run_all(
        self, items: list[Any], batch: Batch, state: Tensor | None, plan: Plan | None
    ) -> None:
        for item in items:
            if not isinstance(item, _Segment):
                self._call_foreign(item, batch)
            elif plan is None:
                size = batch.images.shape[-2], batch.images.shape[-1]
                ops, values = self._draw(item, state, batch, size)
                self._run(item, batch, ops, values, tuple(item.parts[0]._extra), False)
            else:
                own = slice(item.first_slot, item.first_slot + sum(item.widths))
                self._run(item, batch, plan.ops[:, own], plan.values[:, own], plan.custom, True)
        self._gather(batch)
        self._advance(state)

    def sample(self, images: Tensor | Sequence[Tensor], *, index: Tensor | None = None) -> Plan:
        """Draw a plan, as a call would. Only the shape and device of `images` are used.

        The exception is a callable of the user's before another step: it is run, with all that
        precedes it, to learn the size that it returns.
        """
        parts = self._parts()
        with torch.no_grad():
            batch = Batch(images, None, index, 0, "kornia", _takes_lists(parts))
        batch.differentiable = self.backend == "kornia"
        items, device = _segments(parts, None), batch.images.device
        state = self._draw_state(parts, device)
        last_run = -1
        for number, item in enumerate(items[:-1]):
            if not isinstance(item, _Segment) and isinstance(items[number + 1], _Segment):
                last_run = number
        size = batch.images.shape[-2], batch.images.shape[-1]
        all_ops = [torch.empty((batch.count, 0), dtype=torch.int32, device=device)]
        all_values = [
            torch.empty((batch.count, 0, codes.VALUES), dtype=torch.float32, device=device)
        ]
        custom: tuple[str, ...] = ()
        for number, item in enumerate(items):
            if isinstance(item, _Segment):
                ops, values = self._draw(item, state, batch, size, number == 0)
                names, size = tuple(item.parts[0]._extra), item.size or size
                if number < last_run:
                    with torch.no_grad():
                        self._run(item, batch, ops, values, names, False)
                all_ops.append(
                    ops + len(custom) * (ops >= codes.FIRST_CUSTOM).int() if names else ops
                )
                all_values.append(values)
                custom += names
            elif number <= last_run:
                self._call_foreign(item, batch)
                size = batch.images.shape[-2], batch.images.shape[-1]
        self._advance(state)
        whole = len(all_ops) == 2
        return Plan(
            all_ops[1] if whole else torch.cat(all_ops, 1),
            all_values[1] if whole else torch.cat(all_values, 1),
            custom=custom,
            widths=None if isinstance(self, Transform) else tuple(map(_drawn_width, parts)),
            special=_special(parts),
        )

    def _draw_state(self, parts: list[nn.Module], device: torch.device) -> Tensor | None:
        """The seed of this call, or None if nothing in it is random."""
        random = False
        for part in parts:
            random = random or (isinstance(part, Transform) and part.training and part._random)
        if not random or device.type == "meta":
            return None
        state = self._buffers["state"]
        if state is None:
            return torch.randint(2**62, (1,), device=device)
        if state.device != device:
            state = self._buffers["state"] = following(state, device)
        return state

    def _advance(self, state: Tensor | None) -> None:
        if state is not None and self.seed is not None:
            state[1].add_(1)

    def _draw(
        self,
        segment: _Segment,
        state: Tensor | None,
        batch: Batch,
        size: steps.Size,
        is_first: bool = True,
    ) -> tuple[Tensor, Tensor]:
        device = batch.images.device
        tables = [part._live_table(device) for part in segment.parts if part._is_live]
        live = None if not tables else tables[0] if len(tables) == 1 else torch.cat(tables)
        sizes = batch.sizes if is_first else None
        size = size if sizes is None else (1, 1)
        draw = operators.DRAW[functional.on_triton(self.backend, device)]
        return draw(state, live, sizes, segment.key, batch.count, *size, segment.first_slot, device)

    def _run(
        self,
        segment: _Segment,
        batch: Batch,
        ops: Tensor,
        values: Tensor,
        custom: tuple[str, ...],
        replayed: bool,
    ) -> None:
        # Only floats on a GPU need the module's identity, which costs compiled code a guard.
        checked_always = batch.images.is_cpu or batch.images.dtype == torch.uint8
        how = self.backend, 0 if checked_always else self._instance, replayed
        extra = segment.parts[0]._extra
        if extra or (custom and isinstance(self, Transform)):
            plan = Plan(ops, values, custom=custom)
            functional.run_with_custom_ops(batch, plan, extra, segment.key, *how)
        else:
            functional.run_segment(batch, ops, values, segment.key, segment.widths, *how)

    def _gather(self, batch: Batch) -> None:
        if batch.index is not None:
            ops = batch.images.new_empty((batch.count, 0), dtype=torch.int32)
            values = ops.new_empty((batch.count, 0, codes.VALUES), dtype=torch.float32)
            functional.run_segment(batch, ops, values, "", [], self.backend, 0, False)

    def _call_foreign(self, function: nn.Module, batch: Batch) -> None:
        self._gather(batch)
        before = batch.images
        images = function(before[0] if batch.single else before)
        check_images(images, True)
        batch.images = images[None] if batch.single else images
        batch.differentiable = self.backend == "kornia" or (
            self.backend == "auto" and images.requires_grad and torch.is_grad_enabled()
        )
        if batch.masks is not None and batch.images.shape[-2:] != before.shape[-2:]:
            raise ValueError(f"{function!r} changes the images' size, and masks cannot follow it")


class Transform(Augmentation):
    """One built-in step. `in_eval` is what it does in `.eval()`, if anything."""

    _is_live = False

    def __init__(
        self,
        step: steps.Step,
        shown: dict[str, Any],
        seed: int | None,
        backend: str,
        *,
        in_eval: steps.Step | None = None,
        extra: Mapping[str, CustomOp] | None = None,
    ) -> None:
        super().__init__(shown, seed, backend)
        self._step, self._in_eval, self._extra = step, in_eval, dict(extra or {})
        self._describe()

    def _describe(self) -> None:
        """Put what a call needs to know of the step into plain values, which Dynamo can read."""
        step = self._step
        self._key = steps.register(step)
        self._eval_key = "" if self._in_eval is None else steps.register(self._in_eval)
        self._slots, self._random = steps.slots_of(step), steps.is_random(step)
        self._special = tuple(code for code in steps.codes_of(step) if code >= codes.HUE)
        self._size = step.size if isinstance(step, (steps.Crop, steps.ResizedCrop)) else None
        self._is_ops, self._takes_lists = (
            isinstance(step, steps.Ops),
            isinstance(step, steps.ResizedCrop),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._describe()

    def _parts(self) -> list[nn.Module]:
        return [self]

    def _live_table(self, device: torch.device) -> Tensor:
        raise NotImplementedError


def _takes_lists(parts: list[nn.Module]) -> bool:
    return len(parts) > 0 and isinstance(parts[0], Transform) and parts[0]._takes_lists


def _only_launches(items: list[Any]) -> bool:
    """Whether the work is one segment, with none of the user's code and no tables to join."""
    if len(items) != 1 or not isinstance(items[0], _Segment):
        return False
    return not items[0].parts[0]._extra and sum(part._is_live for part in items[0].parts) <= 1


def _special(parts: list[nn.Module]) -> tuple[int, ...]:
    return tuple([code for p in parts if isinstance(p, Transform) for code in p._special])


def _drawn_width(part: nn.Module) -> int:
    return part._slots if isinstance(part, Transform) and (part.training or part._eval_key) else 0


def _replayed_widths(plan: Plan, batch: Batch, parts: list[nn.Module]) -> list[int]:
    """How many of a plan's slots each part gets."""
    functional.check_plan(plan, batch, _special(parts))
    draws = [isinstance(part, Transform) and (part._slots > 0 or part._is_ops) for part in parts]
    if plan.widths is None and sum(draws) <= 1:
        widths = [plan.ops.shape[1] if drawing else 0 for drawing in draws]
    elif plan.widths is None or len(plan.widths) != len(parts):
        given = "one step" if plan.widths is None else f"{len(plan.widths)} steps"
        raise ValueError(f"the plan is for {given}, and this module has {len(parts)}")
    else:
        widths = list(plan.widths)
    for part, width, drawing in zip(parts, widths, draws, strict=True):
        if not (isinstance(part, Transform) and part._is_ops):
            crops = isinstance(part, Transform) and part._size is not None
            if not int(crops) <= width <= int(drawing):
                raise ValueError(
                    f"the plan has {width} op(s) for {part!r}, which takes {int(drawing)}"
                )
    return widths


def _segments(parts: list[nn.Module], widths: list[int] | None) -> list[Any]:
    """The user's callables, and the segments between them."""
    items: list[Any] = []
    segment, slot = None, 0
    for number, part in enumerate(parts):
        width = _drawn_width(part) if widths is None else widths[number]
        if not isinstance(part, Transform):
            items.append(part)
            segment = None
        elif width or not (part._slots or part._is_ops):
            if segment is None or part._extra:
                segment = _Segment(slot)
                items.append(segment)
            key = part._key if part.training or widths is not None else part._eval_key
            segment.key = segment.key + "+" + key if segment.key else key
            segment.widths.append(width)
            segment.parts.append(part)
            segment.size = part._size or segment.size
            segment, slot = None if part._extra else segment, slot + width
    return items
