"""Reads a policy of sub-policies: lists of (op, probability, magnitude)."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uniaug_gpu.core import arguments
from uniaug_gpu.core.draws import MAX_CHAINS
from uniaug_gpu.core.ops import MAX_OPS, NAMES, OPS, POLICY_OPS, check_magnitudes, unknown_op
from uniaug_gpu.core.spaces import RANGES, CustomOp, either, torchvision_choice
from uniaug_gpu.core.steps import Chains
from uniaug_gpu.core.units import check_units
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.samplers import Choice

UNITS = ("value", "level", "bin")
_BINS = 10
_NAMES = tuple(name for name in POLICY_OPS if OPS[name].code in codes.COMMON)
_BY_LETTERS = {name.replace("_", ""): name for name in _NAMES}  # so ShearX is shear_x

Entries = list[list[tuple[str, float, float | None]]]


@dataclass(frozen=True)
class ChainReader:
    """How magnitudes are meant. See `SubPolicies`."""

    unit: str
    random_sign: bool
    extra: Mapping[str, CustomOp]

    def read(self, policy: Any) -> tuple[Entries, Chains]:
        """A list or the path of a JSON file, as plain checked entries and as choices."""
        if not isinstance(policy, (str, os.PathLike)):
            return self._chains(policy)
        try:
            return self._chains(json.loads(Path(policy).read_bytes()))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{policy}: {error}") from None

    def check_units(self, chains: Chains, is_stated: bool) -> None:
        """`is_stated` says that the user named the unit."""
        built_in = [choice for chain in chains for choice in chain if choice.op in NAMES]
        sized = [(NAMES[c.op], c.high) for c in built_in if codes.TABLE[c.op].values]
        if self.unit == "value":
            check_units(sized, "the policy", may_be_scale=not is_stated)

    def _chains(self, policy: Any) -> tuple[Entries, Chains]:
        if not isinstance(policy, (list, tuple)) or not policy:
            raise ValueError(f"a policy must be a list of sub-policies, got {policy!r:.80}")
        if len(policy) > MAX_CHAINS:
            raise ValueError(f"a policy has at most {MAX_CHAINS} sub-policies, got {len(policy)}")
        entries: Entries = []
        chains = []
        for number, chain in enumerate(policy):
            if not isinstance(chain, (list, tuple)) or len(chain) > MAX_OPS:
                raise ValueError(
                    f"sub-policy {number} must be a list of at most {MAX_OPS} "
                    f"[op, probability, magnitude] entries, got {chain!r:.80}"
                )
            choices = []
            for place, entry in enumerate(chain):
                try:
                    choices.append(self._choice(entry))
                except (ValueError, TypeError) as error:
                    where = f"sub-policy {number}, entry {place} ({entry!r:.80})"
                    raise ValueError(f"{where}: {error}") from None
            entries.append([_plain(*entry) for entry in chain])
            chains.append(tuple(choices))
        return entries, tuple(chains)

    def _choice(self, entry: Any) -> Choice:
        if not isinstance(entry, (list, tuple)) or len(entry) not in (2, 3):
            raise ValueError("an entry must be [op, probability, magnitude]")
        given, probability, magnitude = (*entry, None)[:3]
        letters = str(given).lower().replace("_", "")
        name = given if str(given) in self.extra else _BY_LETTERS.get(letters)
        if name is None and letters in (own.replace("_", "") for own in POLICY_OPS):
            raise ValueError(f"a sub-policy cannot hold {given!r}; UniformAugment's ranges can")
        if name is None:
            raise ValueError(unknown_op(given, [*_NAMES, *self.extra]))
        probability = arguments.number("the probability", probability, 0, 1)
        return self._magnitudes(name, magnitude)._replace(probability=probability)

    def _magnitudes(self, name: str, magnitude: Any) -> Choice:
        if name in OPS and not OPS[name].values:
            if magnitude is not None:  # found policies give every op one
                arguments.number("the magnitude", magnitude, -1e38, 1e38)
            return Choice(OPS[name].code)
        top = {"value": 1e38, "level": 1, "bin": _BINS - 1}[self.unit]
        low = -top if self.unit == "value" else 0
        value = arguments.number(
            f"with magnitudes={self.unit!r}, the magnitude", magnitude, low, top
        )
        if self.unit == "bin" and not value.is_integer():
            raise ValueError(f"with magnitudes='bin', the magnitude must be whole, got {value}")
        if name in self.extra:
            value = value if self.unit == "value" else self.extra[name].at(value / top)
            return either(codes.FIRST_CUSTOM + list(self.extra).index(name), value, value)
        if self.unit == "bin":
            choice = torchvision_choice(name, int(value), _BINS, wide=False)
            return choice if self.random_sign else choice._replace(low=choice.high)
        if self.unit == "level":
            first, last = RANGES["default"][name] or (0, 0)
            value = first + value * (last - first)
        check_magnitudes(name, OPS[name].values[:1], [value])
        if OPS[name].code in codes.SHEARS and abs(value) > 1:
            raise ValueError(f"a sub-policy's shear factor must be from -1 to 1, got {value}")
        mirrored = self.random_sign and OPS[name].code in codes.MOVES
        return either(OPS[name].code, -value if mirrored else value, value)


def _plain(name: str, probability: Any, magnitude: Any = None) -> tuple[str, float, float | None]:
    return str(name), float(probability), None if magnitude is None else float(magnitude)


def padded(chains: Chains, length: int) -> Chains:
    return tuple(chain + (Choice(codes.SKIP),) * (length - len(chain)) for chain in chains)
