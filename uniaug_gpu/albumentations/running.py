"""Takes a `Sample` through one of our modules, on the CPU."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.albumentations.samples import BBOXES, IMAGE, KEYPOINTS, MASK, Key, Sample
from uniaug_gpu.albumentations.targets import sides
from uniaug_gpu.backends import select
from uniaug_gpu.backends.protocol import Inputs, Recorder
from uniaug_gpu.inputs.arguments import give_target, take_images
from uniaug_gpu.inputs.batch import BOXES, Batch, Target
from uniaug_gpu.inputs.masks import take_masks
from uniaug_gpu.inputs.points import take_points
from uniaug_gpu.runtime import recording, run
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.compiler import compile_program
from uniaug_gpu.runtime.find import find_program
from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.runtime.seeds import worker_and_rank


class Offsets(NamedTuple):
    """From a transform's own coordinates to ours, in which a pixel's centre is at 0.5."""

    boxes: float = 0.0
    keypoints: float = 0.5


USUAL = Offsets()


def planes_of(array: Any) -> Tensor:
    """(C, H, W), which shares the memory of an (H, W) or (H, W, C) array if it can."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"a transform got a {type(array).__name__}. ToTensorV2 must come last")
    if not (array.flags.c_contiguous and array.flags.writeable):
        array = array.copy()
    return torch.from_numpy(array[None] if array.ndim == 2 else array.transpose(2, 0, 1))


def array_of(planes: Tensor, is_flat: bool, may_stay_planar: bool = False) -> np.ndarray:
    """(H, W, C), or (H, W) for one plane that `is_flat`."""
    array = planes.numpy().transpose(1, 2, 0)
    if is_flat and array.shape[2] == 1:
        return array[:, :, 0]
    return array if may_stay_planar or array.flags.c_contiguous else np.stack([*planes.numpy()], 2)


class Runner:
    """`before_tensors` says that `ToTensorV2` comes next, so that planes may stay planes."""

    def __init__(
        self, module: Augmentation, offsets: Offsets = USUAL, before_tensors: bool = False
    ) -> None:
        self._modules: list[Any] = []
        self._outline = module._outline(self._modules, True)
        self._reads_boxes = compile_program(self._outline).reads_boxes
        self._offsets, self._before_tensors = offsets, before_tensors
        self._last_shape: tuple[int, ...] = ()
        self._recorder: Recorder | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recorder": None}

    def on_batch(self, batch: Batch, seed: int) -> Batch:
        program, _ = find_program(self._outline, batch, None)
        batch, shape = run.prepared(batch, program, "auto"), batch.first.shape
        # A list's passes serve all sizes. A batch's are quicker, once they are made.
        if shape != self._last_shape:
            batch, self._last_shape = batch.as_list(), shape
        state = torch.from_numpy(np.array([seed]))

        def finished(state: Tensor | None) -> Any:
            return run.run_whole(program.nodes, batch, Call(self._modules, "auto", state=state))

        if self._recorder is None and (kind := select.recorder("auto", "cpu")):
            self._recorder = kind()
        if self._recorder is None or batch.targets or not recording.suits(program, batch):
            return finished(state)
        inputs, key = (
            Inputs(batch.images, None, None, None, None, None),
            (program.nodes, worker_and_rank()),
        )
        (images,) = self._recorder.run(
            key, inputs, lambda state: [finished(state).images], lambda job, _: job(state)
        )
        return batch.followed_by(images, (), None)

    def _targets(self, sample: Sample, batch: Batch) -> dict[Key, Target]:
        targets: dict[Key, Target] = {}
        for key, kind in sample.kinds.items():
            array = sample.arrays[key]
            if kind == MASK:
                targets[key] = take_masks(planes_of(array), batch, None, False)
            elif kind == BBOXES and (len(array) or self._reads_boxes):
                corners = torch.from_numpy(array[:, :4] * sides(sample.size) + self._offsets.boxes)
                targets[key] = replace(take_points(BOXES, corners, batch), clamping=None)
            elif kind == KEYPOINTS and len(array):
                places = torch.from_numpy(array[:, :2] + self._offsets.keypoints)
                targets[key] = take_points(KEYPOINTS, places, batch)
        return targets

    def _store(self, sample: Sample, key: Key, moved: Any) -> None:
        given = sample.arrays[key]
        if sample.kinds[key] == MASK:
            sample.arrays[key] = array_of(moved, given.ndim == 2)
        elif sample.kinds[key] == BBOXES:
            corners = (moved.numpy() - self._offsets.boxes) / sides(sample.size)
            sample.arrays[key] = np.hstack([corners, given[:, 4:]])
        else:
            sample.arrays[key] = np.hstack([moved.numpy() - self._offsets.keypoints, given[:, 2:]])

    def __call__(self, sample: Sample) -> int:
        """Each image draws from the same seed, which this returns."""
        seed, first, targets = sample.random.getrandbits(62), None, dict[Key, Target]()
        for key in sample.keys(IMAGE):
            given = sample.arrays[key]
            batch = take_images(planes_of(given), False)
            if first is None:
                targets = self._targets(sample, batch)
            if targets and given.shape[:2] == sample.size:  # a crop may be chosen by them
                batch = replace(batch, targets=tuple(targets.values()))
            result = self.on_batch(batch, seed)
            is_flat = given.shape[2:] != (1,)
            sample.arrays[key] = array_of(result.images[0], is_flat, self._before_tensors)
            first = first or result
        assert first is not None
        height, width = first.size_of(0)
        sample.size = height, width
        for key, target in zip(targets, first.targets, strict=True):
            self._store(sample, key, give_target(target, first))
        return seed
