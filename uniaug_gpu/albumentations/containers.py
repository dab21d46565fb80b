"""Pipelines. Each says what it does twice: to one sample, and as one of our containers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from uniaug_gpu import transforms as ours
from uniaug_gpu.albumentations import samples
from uniaug_gpu.albumentations.arguments import NEAREST, covered
from uniaug_gpu.albumentations.base import BasicTransform, joined, new_seed
from uniaug_gpu.albumentations.output import Normalize, NormalizeToPlanes, ToTensorV2
from uniaug_gpu.albumentations.running import Runner
from uniaug_gpu.albumentations.samples import BBOXES, IMAGE, KEYPOINTS, MASK, Sample
from uniaug_gpu.albumentations.sizes import PadToSize, is_letterbox
from uniaug_gpu.albumentations.targets import BboxParams, KeypointParams
from uniaug_gpu.core import arguments
from uniaug_gpu.generators import derived_seed
from uniaug_gpu.runtime import declarations
from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.runtime.seeds import worker_and_rank


class BaseCompose(BasicTransform):
    """Its transforms and `p` are fixed when it is built."""

    def __init__(self, transforms: Sequence[BasicTransform], p: float) -> None:
        if not isinstance(transforms, (list, tuple)):
            raise TypeError(f"transforms must be a list, got {transforms!r:.80}")
        for transform in transforms:
            if not isinstance(transform, BasicTransform):
                raise TypeError(
                    f"{transform!r:.80} is no transform of uniaug_gpu.albumentations. Import all "
                    "from there, and wrap a function in Lambda"
                )
        self._transforms, self._p = tuple(transforms), arguments.number("p", p, 0, 1)

    @property
    def transforms(self) -> tuple[BasicTransform, ...]:
        return self._transforms

    @property
    def p(self) -> float:  # type: ignore[override]
        return self._p

    @property
    def _is_built_in(self) -> bool:  # type: ignore[override]
        return all(transform._is_built_in for transform in self.transforms)

    def __len__(self) -> int:
        return len(self.transforms)

    def __iter__(self) -> Iterator[BasicTransform]:
        return iter(self.transforms)

    def __getitem__(self, number: int) -> BasicTransform:
        return self.transforms[number]

    def __repr__(self) -> str:
        lines = [f"  {line}" for each in self.transforms for line in f"{each!r},".splitlines()]
        return "\n".join([f"{type(self).__name__}([", *lines, f"], p={self.p})"])


def _tuned(transforms: Sequence[BasicTransform]) -> list[BasicTransform]:
    """With those replaced that can gain from what their neighbours do."""
    tuned, padded = list(transforms), (None, *transforms, None)
    for number, transform in enumerate(transforms):
        before, after = padded[number], padded[number + 2]
        given = {name: x for name, x in vars(transform).items() if not name.startswith("_")}
        if is_letterbox(before, transform):
            tuned[number] = PadToSize(**given)
        elif isinstance(transform, Normalize) and isinstance(after, ToTensorV2):
            tuned[number] = NormalizeToPlanes(**given)
    return tuned


def _steps_in_turn(transforms: Sequence[BasicTransform]) -> list[Augmentation]:
    return [transform._as_step() for transform in _tuned(transforms)]


class Sequential(BaseCompose):
    """With probability `p`, applies its transforms in turn, each with its own probability."""

    def __init__(self, transforms: Sequence[BasicTransform], p: float = 0.5) -> None:
        super().__init__(transforms, p)

    @functools.cached_property
    def _fused(self) -> list[Callable[[Sample], object]]:
        """Consecutive built-in transforms are one call of the kernels."""
        units: list[Callable[[Sample], object]] = []
        groups = itertools.groupby(
            _tuned(self.transforms), lambda transform: transform._is_built_in
        )
        runs = [(is_built_in, list(run)) for is_built_in, run in groups]
        for (is_built_in, run), later in itertools.zip_longest(runs, runs[1:]):
            if is_built_in:
                module = joined(declarations.CHAIN, [transform._as_step() for transform in run])
                before_tensors = later is not None and isinstance(later[1][0], ToTensorV2)
                units.append(Runner(module, before_tensors=before_tensors and later[1][0].p == 1))
            else:
                units += [transform._run for transform in run]
        return units

    def _apply_to(self, sample: Sample) -> None:
        if sample.keys(BBOXES, KEYPOINTS):  # which are clipped and dropped after each transform
            for transform in self.transforms:
                transform._run(sample)
                sample.drop_lost_points()
        else:
            for unit in self._fused:
                unit(sample)

    def _as_certain_step(self) -> Augmentation:
        return joined(declarations.CHAIN, _steps_in_turn(self.transforms))


class OneOf(BaseCompose):
    """With probability `p`, applies one of its transforms. Their own `p` are only weights."""

    def __init__(self, transforms: Sequence[BasicTransform], p: float = 0.5) -> None:
        super().__init__(transforms, p)
        if not sum(self._weights):
            raise ValueError("OneOf needs a transform whose p is more than 0")

    @property
    def _weights(self) -> list[float]:
        return [transform.p for transform in self.transforms]

    def _apply_to(self, sample: Sample) -> None:
        sample.random.choices(self.transforms, self._weights)[0]._run(sample, force=True)

    def _as_certain_step(self) -> Augmentation:
        branches = [transform._as_step(force=True) for transform in self.transforms]
        return joined(declarations.CHOICE, branches, weights=self._weights)


class OneOrOther(OneOf):
    """Applies the first with probability `p`, and otherwise the second."""

    _chance = 1.0

    def __init__(
        self,
        first: BasicTransform | None = None,
        second: BasicTransform | None = None,
        transforms: Sequence[Any] | None = None,
        p: float = 0.5,
    ) -> None:
        super().__init__([first, second] if transforms is None else transforms, p)  # type: ignore[list-item]
        if len(self) != 2:
            raise ValueError(f"OneOrOther takes two transforms, got {len(self)}")

    @property
    def _weights(self) -> list[float]:
        return [self.p, 1 - self.p]


class SomeOf(BaseCompose):
    """With probability `p`, picks `n` of its transforms, each of which then has its own `p`."""

    def __init__(
        self, transforms: Sequence[BasicTransform], n: int = 1, replace: bool = False, p: float = 1
    ) -> None:
        super().__init__(transforms, p)
        self.replace, self._count = replace, min(arguments.integer("n", n, 0, 1 << 20), len(self))
        covered(self, replace=(False,))

    def _apply_to(self, sample: Sample) -> None:
        for number in sorted(sample.random.sample(range(len(self)), self._count)):
            self.transforms[number]._run(sample)
            sample.drop_lost_points()

    def _as_certain_step(self) -> Augmentation:
        if self._count == 0:
            return joined(declarations.CHAIN, [])
        steps = [transform._as_step() for transform in self.transforms]
        return joined(declarations.SOME, steps, count=self._count)


class Compose(Sequential):
    """A pipeline, which is called with numpy arrays by name and returns a dict of them.

    Args:
        bbox_params: the format and the filters of `bboxes`. So is `keypoint_params`.
        additional_targets: further names, each with what it is treated as, such as "image".
        strict: whether a name that the pipeline does not know is an error.
        seed: without one it draws from torch's generator. Each worker of a `DataLoader` differs.
    """

    def __init__(
        self,
        transforms: Sequence[BasicTransform],
        bbox_params: BboxParams | dict[str, Any] | None = None,
        keypoint_params: KeypointParams | dict[str, Any] | None = None,
        additional_targets: Mapping[str, str] | None = None,
        p: float = 1.0,
        is_check_shapes: bool = True,
        strict: bool = False,
        mask_interpolation: int | None = None,
        seed: int | None = None,
        save_applied_params: bool = False,
    ) -> None:
        super().__init__(transforms, p)
        self.mask_interpolation, self.save_applied_params = mask_interpolation, save_applied_params
        covered(self, mask_interpolation=(None, NEAREST), save_applied_params=(False,))
        self.is_check_shapes, self.strict = is_check_shapes, strict
        self._params: dict[str, Any] = {}
        for kind, params, given in (
            (BBOXES, BboxParams, bbox_params),
            (KEYPOINTS, KeypointParams, keypoint_params),
        ):
            if given is not None:
                self._params[kind] = given if isinstance(given, params) else params(**given)  # type: ignore[arg-type]
        self.additional_targets: dict[str, str] = {}
        self.add_targets(additional_targets)
        self.set_random_seed(seed)

    @property
    def bbox_params(self) -> BboxParams | None:
        return self._params.get(BBOXES)

    def add_targets(self, additional_targets: Mapping[str, str] | None) -> None:
        for name, kind in dict(additional_targets or {}).items():
            self.additional_targets[name] = arguments.one_of(name, kind, samples.KINDS)

    def set_random_seed(self, seed: int | None) -> None:
        self.seed = None if seed is None else arguments.integer("seed", seed, 0, 2**64 - 1)
        self._calls = 0

    def _check(self, sample: Sample) -> None:
        fields = [name for params in self._params.values() for name in params.label_fields or ()]
        unknown = sample.given.keys() - {*samples.KINDS, *self.additional_targets, *fields}
        if self.strict and unknown:
            raise ValueError(f"this pipeline is strict, and does not know {sorted(unknown)}")
        sizes = {key: sample.arrays[key].shape[:2] for key in sample.keys(IMAGE, MASK)}
        if self.is_check_shapes and len(set(sizes.values())) > 1:
            raise ValueError(f"images and masks must have one height and width, got {sizes}")

    def _call(self, data: dict[str, Any], force: bool) -> dict[str, Any]:
        if self.seed is None:
            seed = new_seed()
        else:
            seed = derived_seed(self.seed, self._calls, *worker_and_rank())
            self._calls += 1
        sample = samples.take(data, self.additional_targets, self._params, seed)
        self._check(sample)
        self._run(sample, force)
        return samples.give(sample)

    def batched(self) -> ours.Compose:
        """The same as a `uniaug_gpu.Compose`, for whole batches of tensors on any device.

        It takes `masks`, `boxes`, `keypoints` and `labels` as any of ours does, so boxes are
        x1, y1, x2, y2 in pixels. With `bbox_params` it ends with `SanitizeBoundingBoxes`.
        """
        steps = _steps_in_turn(self.transforms) if self.p == 1 else [self._as_step()]
        if (params := self.bbox_params) is not None:
            if params.max_accept_ratio or max(params.min_width, 1) != max(params.min_height, 1):
                raise ValueError(
                    "batched() leaves out max_accept_ratio, and a min_width and a min_height "
                    "that differ"
                )
            limits = (
                max(params.min_width, 1),
                max(params.min_area, 1),
                params.label_fields or "default",
            )
            steps.append(ours.SanitizeBoundingBoxes(*limits, min_visibility=params.min_visibility))
        return ours.Compose(steps, seed=self.seed)
