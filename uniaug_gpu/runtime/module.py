"""The base of all augmentation modules. A call takes, finds, runs and gives: see `forward`."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from uniaug_gpu.backends import select
from uniaug_gpu.backends.protocol import Recorder
from uniaug_gpu.core import arguments
from uniaug_gpu.core.plan import Plan
from uniaug_gpu.core.spaces import CustomOp
from uniaug_gpu.inputs.arguments import Named, give, take
from uniaug_gpu.inputs.batch import Batch
from uniaug_gpu.inputs.structure import Structure
from uniaug_gpu.runtime import declarations, hooked, inverting, recording, run, seeds
from uniaug_gpu.runtime.call import HOST, Call
from uniaug_gpu.runtime.declarations import Declaration, Outline
from uniaug_gpu.runtime.find import find_program
from uniaug_gpu.runtime.program import Program
from uniaug_gpu.runtime.sampling import draw_plan
from uniaug_gpu.torch_internals import is_direct, is_intercepted

_USER_CODE = Declaration(declarations.CODE).text
_identities = itertools.count(1)


class Augmentation(nn.Module):
    """With `seed=n`, the buffer `state` holds the seed and the number of calls so far.

    `shown` are its settings as the user gave them, which stay fixed.
    """

    _version = 1  # of the state dict; torch stores it in the dict's metadata
    _has_own_mode = False  # `.train()` or `.eval()` was called on it, and not on a container
    _takes_arrays = False  # numpy's (H, W, C) images, if it is the first step
    _hidden_steps: tuple[Augmentation, ...] = ()  # children that are no concern of the user's
    _extra_ops: Mapping[str, CustomOp] = {}
    _last_call: object = None
    _recorder: Recorder | None = None
    state: Tensor | None

    def __init__(
        self, declared: Declaration, shown: dict[str, Any], seed: int | None, backend: str
    ) -> None:
        super().__init__()
        self.register_buffer("state", None if seed is None else seeds.new_state(seed))
        self.backend = backend
        self.seed = None if seed is None else int(seed)
        vars(self).update(shown)
        self._declared = replace(declared, name=type(self).__name__.strip("_")).text
        self._shown = (*shown, "seed")
        self._identity = next(_identities)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("_shown", ()):
            raise AttributeError(f"{name} is fixed when the module is built: make a new one")
        if name == "backend":
            value = arguments.one_of("backend", value, arguments.BACKENDS)
        if name == "training":
            self._has_own_mode = True
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        state: Any = self.state
        if state is not None and state.is_cpu:  # spawned workers would all share a CPU tensor
            state = state.tolist()
        fresh = {
            "_buffers": self._buffers | {"state": state},
            "_recorder": None,
            "_last_call": None,
        }
        return super().__getstate__() | fresh

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes | {"_identity": next(_identities)})
        if (state := self._buffers["state"]) is not None:
            state = torch.tensor(state, device="cpu") if isinstance(state, list) else state
            self._buffers["state"] = seeds.to_device(state, state.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Augmentation:
        before = self.state
        super()._apply(fn, recurse)
        if before is not None and self.state is not None:
            if self.state.dtype != before.dtype or self.state.is_inference():  # as `.type()` does
                self._buffers["state"] = seeds.to_device(before, self.state.device)
        return self

    def _load_from_state_dict(self, stored: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A checkpoint from before the pipeline joined a model has none of its keys."""
        super()._load_from_state_dict(stored, prefix, *rest)
        missing_keys = rest[2]
        if prefix:
            ours = f"{prefix}state", f"{prefix}_extra_state"
            missing_keys[:] = [key for key in missing_keys if key not in ours]

    def _without_seed(self) -> Augmentation:
        """A copy with the same steps, which a container with a seed can hold."""
        twin = copy.copy(self)
        vars(twin)["seed"] = twin._buffers["state"] = None
        return twin

    def extra_repr(self) -> str:
        names = [name for name in self._shown if name != "seed" or self.seed is not None]
        if self.backend != "auto":
            names.append("backend")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _steps(self) -> Iterable[nn.Module]:
        listed: Any = self._modules.get("transforms")  # a module's attributes are slow to look up
        return self._hidden_steps if listed is None else listed._modules.values()

    def _outline(
        self, modules: list[nn.Module], training: bool, is_hooked: bool = False
    ) -> Outline:
        """Its fingerprint. It adds itself and its steps to `modules`, where they get their numbers.

        The steps may have changed since the last call, so each call does this anew.
        """
        number = len(modules)
        modules.append(self)
        if not (self._modules or self._hidden_steps):
            return self._declared, number, training, is_hooked, ()
        children: list[Outline] = []
        for step in self._steps():
            if not isinstance(step, Augmentation):
                children.append((_USER_CODE, len(modules), training, False, ()))
                modules.append(step)
                continue
            if step.seed is not None or step.backend not in ("auto", self.backend):
                raise ValueError(
                    f"step {len(children)}, {type(step).__name__}, has a seed or backend of its "
                    f"own. A {type(self).__name__} draws and runs for its steps: give them to it"
                )
            mode = step.training if step._has_own_mode else training
            is_overridden = type(step).forward is not Augmentation.forward
            children.append(step._outline(modules, mode, is_overridden or is_intercepted(step)))
        return self._declared, number, training, is_hooked, tuple(children)

    def _starts_with_arrays(self) -> bool:
        steps = list(self._steps())
        if not steps:
            return self._takes_arrays
        return isinstance(steps[0], Augmentation) and steps[0]._starts_with_arrays()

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
        min_visibility: float = 0.0,
    ) -> Any:
        """Return augmented images, then any masks, boxes, keypoints and labels. No built-in step
        changes the input.

        Args:
            images: (B, C, H, W), one (C, H, W) image, or (B, T, C, H, W) clips with one draw a
                clip. Or a Pillow image, or a list of images of different sizes.
            targets: as in torchvision: labels, `tv_tensors`, or dicts and lists that hold them.
                They come back in the same structure and classes.
            plan: draws to replay, from `sample`.
            index: rows of the images and targets to gather. Repeated rows get their own draws.
            masks: (B, H, W) or (B, K, H, W) labels, or a list with any K for each image.
            boxes: (B, N, 4) or a list of (n, 4), as x1, y1, x2, y2 in pixels. They are clipped,
                and only a sanitising step drops any. A rotated box is its four corners.
            keypoints: (B, ..., 2) or a list, as x, y, with a pixel's centre at 0.5.
            ignore_index: the label of pixels that come from outside the mask. By default, what a
                step's dict of fills names for `Mask`, or else 0 for bools and floats. Integer
                masks need one wherever a step can pad. A positional `Mask` gets each step's fill.
            flip_pairs: keypoints that change places in a mirrored image.
            labels: (B,) classes or (B, K) soft labels, which only mixing changes. Or one for each
                box, which follow their boxes when a step joins or drops some.
            min_visibility: a box of which a smaller fraction stays in view becomes empty.
        """
        named = Named(
            masks, boxes, keypoints, labels, index, ignore_index, flip_pairs, min_visibility
        )
        takes_arrays = not isinstance(images, (Tensor, Image.Image)) and self._starts_with_arrays()
        batch, structure = take((images, *targets), named, takes_arrays)
        outer = run.running.hooked
        if outer is not None and outer.module is self:  # a pipeline called it: see `hooked.py`
            moved, returns = hooked.forward(outer, images, batch, plan)
            return give(moved, structure, named, returns)
        modules: list[nn.Module] = []
        program, plan = find_program(self._outline(modules, self.training), batch, plan)
        if program.on_host and torch.compiler.is_compiling():  # its shapes depend on its draws
            return torch.compiler.disable(self._finish)(
                program, batch, modules, plan, structure, named
            )
        return self._finish(program, batch, modules, plan, structure, named)

    def _finish(
        self,
        program: Program,
        batch: Batch,
        modules: list[nn.Module],
        plan: Plan | None,
        structure: Structure | None,
        named: Named,
    ) -> Any:
        result = self._run(program, run.prepared(batch, program, self.backend), modules, plan)
        return give(result, structure, named, program.returns)

    def _run(
        self, program: Program, batch: Batch, modules: list[nn.Module], plan: Plan | None
    ) -> Batch | list[Batch]:
        first = batch.first
        device = first.device
        recorder = select.recorder(self.backend, device.type) if is_direct(first) else None
        if recorder and (batch.is_single or recorder.takes_batches):
            if recording.suits(program, batch):
                if type(self._recorder) is not recorder:
                    self._recorder = recorder()
                return recording.run(program, batch, modules, plan)

        if program.on_host:
            device, plan = HOST, None if plan is None else plan.to(HOST)

        def job(state: Tensor | None) -> Batch | list[Batch]:
            call = Call(modules, self.backend, plan, state, on_host=program.on_host)
            return run.run_whole(program.nodes, batch, call)

        return seeds.with_state(self, device, job) if program.is_random else job(None)

    def sample(
        self,
        images: Any,
        *,
        index: Tensor | None = None,
        boxes: Tensor | Sequence[Tensor] | None = None,
    ) -> Plan:
        """Draw a plan, as a call would. Only the shape and device of `images` are used.

        The exception is a callable of the user's before a step that draws: it is run, with all
        that precedes it, to learn the size that it returns. `RandomIoUCrop` needs the boxes.
        """
        batch, _ = take((images,), Named(boxes=boxes, index=index), self._starts_with_arrays())
        points, batch = batch.points, replace(batch, targets=(), labels=None)
        outer = run.running.hooked
        if outer is not None and outer.module is self:
            return hooked.sample(outer, batch)

        modules: list[nn.Module] = []
        program, _ = find_program(self._outline(modules, self.training), batch, None)
        if program.reads_boxes and points:
            batch = replace(batch, targets=tuple(points))
            program, _ = find_program(self._outline([], self.training), batch, None)
        batch = run.prepared(batch, program, select.DIFFERENTIABLE)  # which takes any floats

        def job(state: Tensor | None) -> Plan:
            call = Call(modules, self.backend, state=state, drawn={}, on_host=program.on_host)
            return draw_plan(program, batch, call)

        device = HOST if program.on_host else batch.device
        return seeds.with_state(self, device, job) if program.is_random else job(None)

    def invert(
        self,
        images: Any,
        plan: Plan,
        *,
        maps: Any = None,
        masks: Any = None,
        boxes: Any = None,
        keypoints: Any = None,
        ignore_index: float | None = None,
        flip_pairs: Sequence[tuple[int, int]] | None = None,
    ) -> Any:
        """Take predictions on `self(images, plan=plan)` back to `images`, of which only the sizes
        are read. Return those that are given, in the order of the arguments.

        With a `MultiView`, each is a list with an entry for each view.

        Args:
            maps: floats of any resolution, such as logits, which are sampled bilinearly. What the
                view never showed is NaN.
            masks: labels of any resolution. What the view never showed is `ignore_index`.
            boxes: in the view's pixels, as for a call. So are `keypoints` and `flip_pairs`.
        """
        batch, _ = take((images,), Named(), self._starts_with_arrays())
        batch = inverting.probed(batch)
        modules: list[nn.Module] = []
        program, fitted = find_program(self._outline(modules, self.training), batch, plan)
        if fitted is None:
            raise TypeError("invert needs the plan of the call, from sample")
        fitted = fitted.to(HOST) if program.on_host else fitted
        call = Call(modules, self.backend, fitted, on_host=program.on_host, only_maps=True)
        named = Named(masks, boxes, keypoints, ignore_index=ignore_index, flip_pairs=flip_pairs)
        return inverting.invert(program, batch, maps, named, call)
