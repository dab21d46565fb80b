"""The augmentation policies. Each draws its own ops for every image."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from uniaug_gpu.backends.host.tables import live_length, live_table
from uniaug_gpu.core import arguments, spaces
from uniaug_gpu.core.chains import UNITS, ChainReader, padded
from uniaug_gpu.core.ops import MAX_OPS
from uniaug_gpu.core.spaces import CustomOp
from uniaug_gpu.core.steps import Chains, Choice, Ops
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime.functional import Fill
from uniaug_gpu.runtime.module import Transform, following

POLICY_VERSION = 1  # of the sub-policies in a state dict
_MOST_BINS = 1024


class Policy(Transform):
    """The base of the policies, which all take `interpolation`, `fill`, `seed` and `backend`."""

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
        sampling = arguments.interpolation(interpolation, ("nearest", "bilinear"))
        hue = any(choice.op == codes.HUE for chain in ops.get("chains", ()) for choice in chain)
        colour = arguments.per_channel("fill", fill)
        step = Ops(**ops, bilinear=sampling == "bilinear", fill=colour, hue=hue)
        shown = shown | {"interpolation": sampling, "fill": fill}
        super().__init__(step, shown, seed, backend, extra=extra)

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", extra_ops={list(self._extra)}" if self._extra else "")


def _any_of(choices: Sequence[Choice], repeats: int) -> dict[str, Any]:
    return {"chains": tuple((choice,) for choice in choices), "repeats": repeats}


class UniformAugment(Policy):
    """UniformAugment (LingChen et al., 2020): `num_ops` times, a uniform op, applied with a
    uniform probability at a uniform magnitude.

    Args:
        num_ops: from 0 to 32.
        ranges: "narrow", "default" or "wide" from the paper's Table 5, or a mapping from op name
            to (low, high), with None for an op that has no magnitude.
        interpolation: "nearest" or "bilinear".
        fill: for pixels that come from outside the image, in the image's own units. Black if None.
        extra_ops: the user's own ops, each drawn as often as a built-in one.
        seed: None takes each call's seed from torch's generator. A number gives a sequence of
            the module's own, whose place is in `state_dict`.
        backend: "auto", "triton", "torch" or "kornia".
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
        super().__init__(
            _any_of(choices, num_ops), shown, interpolation, fill, extra, seed, backend
        )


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
        super().__init__(_any_of(choices, 1), shown, interpolation, fill, extra, seed, backend)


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
        super().__init__(_any_of(choices, 1), shown, interpolation, fill, extra, seed, backend)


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
        super().__init__(
            _any_of(choices, num_ops), shown, interpolation, fill, extra, seed, backend
        )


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


class SubPolicies(Policy):
    """Each image gets one uniformly chosen chain of (op, probability, magnitude) entries.

    This is the form in which Fast AutoAugment and Population Based Augmentation give what they
    find. `set_policy` swaps the chains with no recompilation, under a CUDA graph too.

    Args:
        policy: up to 4,096 chains, or the path of a JSON file that lists them. Ops may be
            written as `shear_x` or `ShearX`.
        magnitudes: "value" is a plan's units, such as degrees. "level" is a position from 0 to 1
            in UniformAugment's default range, as in Fast AutoAugment. "bin" is 0 to 9, as in
            torchvision's AutoAugment.
        random_sign: whether geometric ops (and with "bin", blends) go either way. By default
            they do, except with "value".
        num_ops: the longest chain that `set_policy` may bring. By default the longest in `policy`.
    """

    _is_live = True

    def __init__(
        self,
        policy: Sequence[Any] | str | os.PathLike[str],
        *,
        magnitudes: str = "value",
        random_sign: bool | None = None,
        num_ops: int | None = None,
        interpolation: Any = "nearest",
        fill: Fill = None,
        extra_ops: Iterable[CustomOp] = (),
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        unit, extra = (
            arguments.one_of("magnitudes", magnitudes, UNITS),
            spaces.custom_ops(extra_ops),
        )
        signed = unit != "value" if random_sign is None else bool(random_sign)
        reader = ChainReader(unit, signed, extra)
        entries, chains = reader.read(policy)
        longest = max(1, *map(len, chains)) if num_ops is None else num_ops
        length = arguments.integer("num_ops", longest, 1, MAX_OPS)
        shown = {"magnitudes": unit, "random_sign": signed, "num_ops": length}
        super().__init__(
            {"length": length, "live": True}, shown, interpolation, fill, extra, seed, backend
        )
        self._reader, self._length = reader, length
        with torch.inference_mode(False):
            self._table = torch.zeros(live_length(length), dtype=torch.float64, device="cpu")
        self._install(entries, chains)

    @property
    def policy(self) -> list[list[tuple[str, float, float | None]]]:
        """The chains in force."""
        return [list(chain) for chain in self._entries]

    def set_policy(self, policy: Sequence[Any] | str | os.PathLike[str]) -> None:
        """Replace the chains. If the new ones are refused, the old ones stay."""
        self._install(*self._reader.read(policy))

    def _install(self, entries: Any, chains: Chains) -> None:
        for number, chain in enumerate(chains):
            if len(chain) > self._length:
                raise ValueError(
                    f"sub-policy {number} has {len(chain)} entries, and this module has room for "
                    f"{self._length}: build it with num_ops={max(map(len, chains))}"
                )
        used = torch.from_numpy(live_table(padded(chains, self._length)))
        self._table[: len(used)] = used
        self._entries = entries

    def _live_table(self, device: torch.device) -> torch.Tensor:
        # Only the kernels read it on a GPU; the torch back end draws on the host.
        if device.type in ("cpu", "cuda") and self._table.device != device:
            self._table = following(self._table, device)
        return self._table

    def get_extra_state(self) -> str:
        stored = {"version": POLICY_VERSION, "magnitudes": self._reader.unit}
        return json.dumps(stored | {"policy": self._entries})

    def set_extra_state(self, state: str) -> None:
        stored = json.loads(state)
        if stored["version"] > POLICY_VERSION:
            raise ValueError(f"policy format version {stored['version']} needs a newer uniaug_gpu")
        if stored["magnitudes"] != self._reader.unit:
            raise ValueError(f"the saved policy needs magnitudes={stored['magnitudes']!r}")
        self.set_policy(stored["policy"])

    def extra_repr(self) -> str:
        return f"{len(self._entries)} sub-policies, {super().extra_repr()}"
