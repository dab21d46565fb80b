"""The base classes of all augmentation modules: their settings, their seed and their methods."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from uniaug_gpu.core import arguments
from uniaug_gpu.core.ops import is_number
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.core.spaces import CustomOp
from uniaug_gpu.core.steps import Step
from uniaug_gpu.images.lists import as_tensors
from uniaug_gpu.kernels.common.launching import recording
from uniaug_gpu.runtime import labels as label_rules
from uniaug_gpu.runtime import mask_settings, operators, samples, seeds
from uniaug_gpu.runtime.call import Call, ambient
from uniaug_gpu.runtime.inputs import Batch
from uniaug_gpu.runtime.items import Segment
from uniaug_gpu.runtime.parts import Facts, Part, mixing
from uniaug_gpu.runtime.tape import Given, SegmentTape, Tape, launch_tape, listing_of, tape_key
from uniaug_gpu.runtime.targets import BOXES, KEYPOINTS, MASKS

_MOST_TAPES = 32
_instances = itertools.count(1)


def _stacked_to_mix(images: Any, parts: list[Part]) -> Any:
    """Mixing needs a batch. A list of one size is as good, unless a first step makes it one."""
    if not isinstance(images, (list, tuple)) or not images or not mixing(parts):
        return images
    if parts[0].facts is not None and parts[0].facts.tapes_lists:
        return images
    first = images[0]
    alike = all(
        isinstance(own, Tensor)
        and own.ndim == 3
        and (own.shape, own.dtype, own.device) == (first.shape, first.dtype, first.device)
        for own in images
    )
    return torch.stack(list(images)) if alike else images


class Augmentation(nn.Module):
    """With `seed=n`, the buffer `state` holds the seed and the number of calls so far."""

    _version = 1  # of the state dict; torch stores it in the dict's metadata
    _is_single = False  # a step, and no container
    _last_call: object = None
    _mode_from_container = False  # whether a Compose last set `training`
    _unwraps = False  # whether it asks for plain tensors in place of torchvision's
    _for_masks: tuple[Any, Any] = None, None  # the fill and the dtype that it names for them
    state: Tensor | None

    def __init__(self, shown: dict[str, Any], seed: int | None, backend: str) -> None:
        super().__init__()
        state = None
        if seed is not None:
            seed = arguments.integer("seed", seed, -(2**63), 2**64 - 1)
            with torch.inference_mode(False):
                state = torch.tensor([(seed + 2**63) % 2**64 - 2**63, 0], device="cpu")
        self.register_buffer("state", state)
        self.backend = backend
        self.seed = seed
        vars(self).update(shown)
        fill, dtype = (arguments.for_masks(shown.get(name)) for name in ("fill", "dtype"))
        self._for_masks = fill if is_number(fill) else None, dtype
        self._shown = (*shown, "seed")
        self._instance = next(_instances)
        self._tapes: dict[Hashable, tuple[Tape, bool]] = {}  # each with whether it is random

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("_shown", ()):
            raise AttributeError(f"{name} is fixed when the module is built: make a new one")
        if name == "backend":
            value = arguments.one_of("backend", value, arguments.BACKENDS)
        if name == "training":
            self._mode_from_container = False
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        # As numbers, since sending a CPU tensor to spawned workers makes them all share it.
        state: Any = (
            self.state.tolist() if self.state is not None and self.state.is_cpu else self.state
        )
        own = {"_buffers": self._buffers | {"state": state}, "_tapes": {}, "_last_call": None}
        return super().__getstate__() | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_instance": next(_instances)})
        if (own := self._buffers["state"]) is not None:
            own = torch.tensor(own, device="cpu") if isinstance(own, list) else own
            self._buffers["state"] = seeds.to_device(own, own.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Augmentation:
        before = self.state
        super()._apply(fn, recurse)
        if before is not None and self.state is not None:
            if self.state.dtype != before.dtype or self.state.is_inference():  # as `.type()` does
                self._buffers["state"] = seeds.to_device(before, self.state.device)
        return self

    def extra_repr(self) -> str:
        shown = [
            f"{n}={getattr(self, n)!r}" for n in self._shown if n != "seed" or self.seed is not None
        ]
        return ", ".join(shown + [f"backend={self.backend!r}"] * (self.backend != "auto"))

    def _parts(self) -> list[Part]:
        raise NotImplementedError

    def _takes_arrays(self) -> bool:
        """Whether it takes numpy's (H, W, C) images, as a conversion does."""
        return False

    def forward(
        self,
        images: Any,
        *targets: Any,
        plan: Plan | None = None,
        index: Tensor | None = None,
        masks: Tensor | Sequence[Tensor] | None = None,
        boxes: Tensor | Sequence[Tensor] | None = None,
        keypoints: Tensor | Sequence[Tensor] | None = None,
        ignore_index: float | None = None,
        flip_pairs: Sequence[tuple[int, int]] | None = None,
        labels: Any = None,
    ) -> Any:
        """Return augmented images, then any masks, boxes, keypoints and labels. The input is never
        changed.

        Args:
            images: (B, C, H, W), one (C, H, W) image, or (B, T, C, H, W) clips with one draw a
                clip. Or a Pillow image, or a list of images of different sizes.
            targets: as in torchvision: labels, `tv_tensors`, or dicts and lists that hold them.
                They come back in the same structure and classes.
            plan: draws to replay, from `sample`.
            index: rows of the images and targets to gather. Repeated rows get their own draws.
            masks: (B, H, W) or (B, K, H, W) labels, or a list with any K for each image.
            boxes: (B, N, 4) or a list of (n, 4), as x1, y1, x2, y2 in pixels. They are clipped,
                and none is dropped.
            keypoints: (B, ..., 2) or a list, as x, y, with a pixel's centre at 0.5.
            ignore_index: the label of pixels that come from outside the mask. By default, what a
                step's `fill` names for `Mask`, or else 255. A positional `Mask` gets 0.
            flip_pairs: keypoints that change places in a mirrored image.
            labels: (B,) classes or (B, K) shares. Only mixing changes them.
        """
        named = [(MASKS, masks), (BOXES, boxes), (KEYPOINTS, keypoints)]
        named = [own for own in named if own[1] is not None]
        if type(images) is not Tensor or targets:
            if samples.is_sample((images, *targets)):
                options = plan, index, ignore_index, flip_pairs, labels
                return self._on_sample((images, *targets), named, *options)
            images, labels = label_rules.unpacked(images, targets, labels)
            images = as_tensors(images, arrays=self._takes_arrays())
        loan = ambient.loan
        if loan is not None and not named and index is None and labels is None:
            if loan.is_for(self):
                return loan.forward(images, plan)
        return self._run(
            self._parts(), images, named, plan, index, ignore_index, flip_pairs, labels
        )

    def _on_sample(
        self,
        inputs: tuple[Any, ...],
        named: list[tuple[str, Any]],
        plan: Plan | None,
        index: Tensor | None,
        ignore_index: float | None,
        flip_pairs: Any,
        labels: Any,
    ) -> Any:
        """torchvision's call. What is given by name follows the rest in the result."""
        parts = self._parts()
        wants_labels = labels is None and (index is not None or len(mixing(parts)) > 0)
        sample = samples.Sample(inputs, named, self._takes_arrays(), wants_labels)
        if ignore_index is None and not named:
            has_masks = any(kind == MASKS for kind, _ in sample.targets)
            ignore_index = mask_settings.positional_fill(parts) if has_masks else 0
        own_labels = sample.labels if labels is None and wants_labels else labels
        options = plan, index, ignore_index, flip_pairs, own_labels, sample.is_blind
        out = self._run(parts, sample.images, sample.targets, *options)
        out = list(out) if sample.targets or own_labels is not None else [out]
        last = [] if own_labels is None else [out.pop()]
        is_views = len(parts) > 0 and parts[-1].is_views
        found = sample.rebuilt(out[0], out[1:], last if labels is None else [], is_views)
        found = (*found, *([] if labels is None else last))
        if any(getattr(own, "_unwraps", False) for own in self.modules()):
            found = samples.unwrapped(found)
        return found[0] if len(found) == 1 else found

    def _run(
        self,
        parts: list[Part],
        images: Any,
        named: list[tuple[str, Any]],
        plan: Plan | None,
        index: Tensor | None,
        ignore_index: float | None,
        flip_pairs: Any,
        labels: Any,
        is_blind: bool = False,
    ) -> Any:
        given, dtypes = Given(_stacked_to_mix(images, parts), index, None, plan), []
        if named:
            only_masks = len(named) == 1 and named[0][0] == MASKS and not is_blind
            given = (
                given._replace(masks=named[0][1]) if only_masks else given._replace(targets=named)
            )
            ignore_index = mask_settings.fill(parts) if ignore_index is None else ignore_index
            dtypes = mask_settings.dtypes(parts)
        options = ignore_index or 0, flip_pairs, is_blind
        if labels is None and not dtypes:
            return self._augment(parts, given, *options)
        labels = labels if index is None or labels is None else label_rules.gathered(labels, index)
        mixes = any(own.drawn_slots > 0 or plan is not None for own in mixing(parts))
        is_views = len(parts) > 0 and parts[-1].is_views
        if mixes and labels is not None:
            *out, labels = self._augment(parts, given._replace(labels=labels), *options)
        else:
            found = self._augment(parts, given, *options)
            out = list(found) if named else [found]
            labels = [labels] * len(out[0]) if is_views and labels is not None else labels
        for number, (kind, _) in enumerate(named, 1):
            if dtypes and kind == MASKS:
                out[number] = mask_settings.cast(out[number], dtypes[-1])
        if labels is None:
            return tuple(out)
        return *out, labels[0] if is_views and not mixing(parts[-1:]) else labels

    def _augment(
        self, parts: list[Part], given: Given, ignore_index: float, flip_pairs: Any, is_blind: bool
    ) -> Any:
        (images, index, masks, plan, labels, _, named), loan = given, ambient.loan
        targets_outside = loan is not None and loan.followers != ""
        if type(images) is list and masks is None and index is None and named is None:
            if parts and parts[0].facts is not None and parts[0].facts.tapes_lists:
                given = given._replace(listing=listing_of(images, self.backend))
        if key := None if targets_outside else tape_key(given, ignore_index, self.backend):
            steps = [(id(p.module), p.module.training, p.facts, p.gates, p.shut) for p in parts]
            key = key, self._buffers["state"] is None, *steps
            if (found := self._tapes.get(key)) is not None:
                return self._play(*found, given)
        others: dict[str, Any] = {"index": index, "labels": labels, "flip_pairs": flip_pairs}
        named = named or ([] if masks is None else [(MASKS, masks)])
        batch = Batch(images, self.backend, targets=named, ignore_index=ignore_index, **others)
        batch.is_blind = is_blind
        operators.start_targets(batch)
        call = Call(self, parts, batch, plan)
        if loan is not None and targets_outside:
            call.check_targets_outside(loan)
        if key and call.is_one_segment:
            return self._seeded(call, batch, lambda: self._record_tape(key, call, given, batch))
        self._seeded(call, batch, lambda: call.run(call.items, batch))
        return batch.result()

    def sample(self, images: Any, *, index: Tensor | None = None) -> Plan:
        """Draw a plan, as a call would. Only the shape and device of `images` are used.

        The exception is a callable of the user's before a step that draws: it is run, with all
        that precedes it, to learn the size that it returns.
        """
        parts = self._parts()
        if samples.is_sample(images):
            images = samples.Sample((images,), [], self._takes_arrays(), False).images
        images = _stacked_to_mix(as_tensors(images, arrays=self._takes_arrays()), parts)
        batch = Batch(images, "kornia", index=index)  # it takes any floats
        batch.backend = self.backend
        if (loan := ambient.loan) is not None and loan.is_for(self):
            return loan.sample(batch)
        call = Call(self, parts, batch, None)
        return self._seeded(call, batch, lambda: call.sample(batch))

    def _seeded(self, call: Call, batch: Batch, run: Callable[[], Any]) -> Any:
        def with_state(state: Tensor) -> Any:
            call.state = state
            return run()

        if not call.is_random or batch.device.type == "meta":
            return run()
        return seeds.with_state(self, batch.device, call.is_one_segment, with_state)

    def _record_tape(self, key: Hashable, call: Call, given: Given, batch: Batch) -> Any:
        own = call.items[0]
        assert isinstance(own, Segment)
        with recording() as record:
            call.run(call.items, batch)
        result = batch.result()
        tape: Tape | None = launch_tape(own, record, call.state, given, result)
        if tape is None and all(own is None for own in given[2:]):
            tape = SegmentTape(own, self.backend, self._instance)
        if len(self._tapes) >= _MOST_TAPES:
            self._tapes.clear()
        if tape is not None:
            self._tapes[key] = tape, call.is_random
        return result

    def _play(self, tape: Tape, is_random: bool, given: Given) -> Any:
        if not is_random:
            return tape.play(given, None)
        device, play = given.first.device, functools.partial(tape.play, given)
        if tape.counts:
            return seeds.with_own_state(self, device, play)
        return seeds.with_state(self, device, True, play)


class Transform(Augmentation):
    """One built-in step. `shown` are its settings as the user gave them, which stay fixed."""

    _is_single = True

    def __init__(
        self,
        step: Step,
        shown: dict[str, Any],
        seed: int | None,
        backend: str,
        *,
        extra: Mapping[str, CustomOp] | None = None,
    ) -> None:
        super().__init__(shown, seed, backend)
        self._step, self._facts, self._extra = step, Facts(step), dict(extra or {})

    def _parts(self) -> list[Part]:
        return [Part(self, self._facts)]

    def _draws_moves(self) -> bool:
        """Whether one of its own draws may move pixels."""
        return self._step.draws_moves

    def _live_table(self, device: torch.device) -> Tensor:
        raise NotImplementedError
