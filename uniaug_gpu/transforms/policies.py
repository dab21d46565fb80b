"""The augmentation policies. Each draws its own ops for every image."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from uniaug_gpu.core import arguments, spaces
from uniaug_gpu.core.arguments import Fill
from uniaug_gpu.core.chains import ChainReader
from uniaug_gpu.core.ops import MAX_OPS
from uniaug_gpu.core.spaces import CustomOp
from uniaug_gpu.core.steps import LevelOps
from uniaug_gpu.kernels.common.samplers import Choice
from uniaug_gpu.transforms.base import Transform

_MOST_BINS = 1024


class Policy(Transform):
    """The base of the policies, which all take `interpolation`, `fill`, `seed` and `backend`."""

    interpolation: str

    def __init__(
        self,
        ops: dict[str, Any],
        shown: dict[str, Any],
        interpolation: Any,
        fill: Fill,
        extra: Mapping[str, CustomOp],
        seed: int | None,
        backend: str,
    ) -> None:
        sampling = arguments.interpolation(interpolation)
        colour = arguments.per_channel("fill", fill)
        step = LevelOps(**ops, **arguments.sampling(sampling), fill=colour)
        shown = shown | {"interpolation": sampling, "fill": fill}
        super().__init__(step, shown, seed, backend, extra=extra)

    def extra_repr(self) -> str:
        return super().extra_repr() + (
            f", extra_ops={list(self._extra_ops)}" if self._extra_ops else ""
        )


def any_of(choices: Sequence[Choice], repeats: int) -> dict[str, Any]:
    return {"chains": tuple((choice,) for choice in choices), "repeats": repeats}


class UniformAugment(Policy):
    """UniformAugment (LingChen et al., 2020): `num_ops` times, a uniform op, applied with a
    uniform probability at a uniform magnitude.

    Args:
        num_ops: from 0 to 32.
        ranges: "narrow", "default" or "wide" from the paper's Table 5, or a mapping from op name
            to (low, high), with None for an op that has no magnitude.
        interpolation: "nearest", "bilinear" or "bicubic".
        fill: for pixels that come from outside the image, in the image's own units. Black if None.
        extra_ops: the user's own ops, each drawn as often as a built-in one.
        seed: None takes each call's seed from torch's generator. A number gives a sequence of
            the module's own, whose place is in `state_dict`.
        backend: "auto", "triton", "numba", "torch" or "kornia".
    """

    def __init__(
        self,
        num_ops: int = 2,
        *,
        ranges: str | Mapping[str, Any] = "default",
        interpolation: Any = "nearest",
        fill: Fill = None,
        extra_ops: Iterable[CustomOp] = (),
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        num_ops = arguments.integer("num_ops", num_ops, 0, MAX_OPS)
        table, extra = spaces.range_table(ranges), spaces.custom_ops(extra_ops)
        choices = spaces.uniform_choices(table, extra.values())
        if not choices:
            raise ValueError("ranges is empty: give at least one op")
        shown = {"num_ops": num_ops, "ranges": ranges if isinstance(ranges, str) else table}
        super().__init__(any_of(choices, num_ops), shown, interpolation, fill, extra, seed, backend)


class TrivialAugmentWide(Policy):
    """torchvision's `TrivialAugmentWide`: one uniform op at one uniform bin, for each image."""

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Fill = None,
        *,
        extra_ops: Iterable[CustomOp] = (),
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        bins = arguments.integer("num_magnitude_bins", num_magnitude_bins, 2, _MOST_BINS)
        extra = spaces.custom_ops(extra_ops)
        choices = spaces.binned_choices(
            spaces.torchvision_choice, range(bins), bins, True, extra.values()
        )
        shown = {"num_magnitude_bins": bins}
        super().__init__(any_of(choices, 1), shown, interpolation, fill, extra, seed, backend)


class TrivialAugment(Policy):
    """TrivialAugment (Müller and Hutter, 2021) in its authors' spaces.

    `space` is "standard" or "wide", which their code calls `fixed_standard` and `wide_standard`.
    """

    def __init__(
        self,
        space: str = "standard",
        *,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Fill = None,
        extra_ops: Iterable[CustomOp] = (),
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        space = arguments.one_of("space", space, ("standard", "wide"))
        bins = arguments.integer("num_magnitude_bins", num_magnitude_bins, 2, _MOST_BINS)
        extra, wide = spaces.custom_ops(extra_ops), space == "wide"
        choices = spaces.binned_choices(
            spaces.authors_choice, range(bins), bins, wide, extra.values()
        )
        shown = {"space": space, "num_magnitude_bins": bins}
        super().__init__(any_of(choices, 1), shown, interpolation, fill, extra, seed, backend)


class RandAugment(Policy):
    """torchvision's `RandAugment`: `num_ops` uniform ops at one fixed bin, for each image."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Fill = None,
        *,
        extra_ops: Iterable[CustomOp] = (),
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        num_ops = arguments.integer("num_ops", num_ops, 0, MAX_OPS)
        bins = arguments.integer("num_magnitude_bins", num_magnitude_bins, 2, _MOST_BINS)
        place = arguments.integer("magnitude", magnitude, 0, bins - 1)
        extra, places = spaces.custom_ops(extra_ops), range(place, place + 1)
        choices = spaces.binned_choices(
            spaces.torchvision_choice, places, bins, False, extra.values()
        )
        shown = {"num_ops": num_ops, "magnitude": place, "num_magnitude_bins": bins}
        super().__init__(any_of(choices, num_ops), shown, interpolation, fill, extra, seed, backend)


class AutoAugment(Policy):
    """torchvision's `AutoAugment`: its 25 sub-policies, read as `SubPolicies` reads bins.

    `policy` is "imagenet", "cifar10" or "svhn", or a `torchvision.transforms.AutoAugmentPolicy`.
    """

    def __init__(
        self,
        policy: Any = "imagenet",
        interpolation: Any = "nearest",
        fill: Fill = None,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        from torchvision import transforms

        name = arguments.one_of("policy", policy, ("imagenet", "cifar10", "svhn"))
        found = transforms.AutoAugment(transforms.AutoAugmentPolicy(name)).policies
        ops = {"chains": ChainReader("bin", True, {}).read(found)[1], "length": 2}
        super().__init__(ops, {"policy": name}, interpolation, fill, {}, seed, backend)
