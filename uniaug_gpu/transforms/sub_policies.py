"""A policy of the user's own chains, which may change while it is in use."""

from __future__ import annotations

import contextlib
import json
import os
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.core import arguments, spaces
from uniaug_gpu.core.arguments import Fill
from uniaug_gpu.core.chains import UNITS, ChainReader, Entries, padded
from uniaug_gpu.core.draws import MAX_CHAINS, live_length, live_table
from uniaug_gpu.core.ops import MAX_OPS
from uniaug_gpu.core.spaces import CustomOp
from uniaug_gpu.core.steps import Chains
from uniaug_gpu.runtime.seeds import to_device
from uniaug_gpu.torch_internals import version_of
from uniaug_gpu.transforms.policies import Policy

POLICY_VERSION = 2  # of the sub-policies in a state dict
_ENTRY_BYTES = 72  # of JSON, for a built-in op's name and two floats of any length


class SubPolicies(Policy):
    """Each image gets one uniformly chosen chain of (op, probability, magnitude) entries.

    This is the form in which AutoAugment and Fast AutoAugment give what they
    find. `set_policy` swaps the chains with no recompilation, under a CUDA graph too.

    Args:
        policy: up to 4,096 chains, or the path of a JSON file that lists them. Ops may be
            written as `shear_x` or `ShearX`.
        magnitudes: "value" is a plan's units, such as degrees. "level" is a position from 0 to 1
            in UniformAugment's default range, as in Fast AutoAugment. "bin" is 0 to 9, as in
            torchvision's AutoAugment. None is "value", unless the numbers look like levels or bins,
            which is an error.
        random_sign: whether geometric ops (and with "bin", blends) go either way. By default
            they do, except with "value".
        num_ops: the longest chain that `set_policy` may bring. By default the longest in `policy`.
    """

    def __init__(
        self,
        policy: Sequence[Any] | str | os.PathLike[str],
        *,
        magnitudes: str | None = None,
        random_sign: bool | None = None,
        num_ops: int | None = None,
        interpolation: Any = "nearest",
        fill: Fill = None,
        extra_ops: Iterable[CustomOp] = (),
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        unit = arguments.one_of("magnitudes", "value" if magnitudes is None else magnitudes, UNITS)
        extra = spaces.custom_ops(extra_ops)
        signed = unit != "value" if random_sign is None else bool(random_sign)
        reader = ChainReader(unit, signed, extra)
        entries, chains = reader.read(policy)
        reader.check_units(chains, is_stated=magnitudes is not None)
        longest = max(1, *map(len, chains)) if num_ops is None else num_ops
        length = arguments.integer("num_ops", longest, 1, MAX_OPS)
        shown = {"magnitudes": unit, "random_sign": signed, "num_ops": length}
        super().__init__(
            {"length": length, "live": True}, shown, interpolation, fill, extra, seed, backend
        )
        self._length, self._is_unit_stated = length, magnitudes is not None
        self._table = _empty_table(length)
        self._install(reader, entries, chains)

    @property
    def policy(self) -> list[list[tuple[str, float, float | None]]]:
        """The chains in force."""
        self._follow_record()
        return [list(chain) for chain in self._entries]

    def set_policy(self, policy: Sequence[Any] | str | os.PathLike[str]) -> None:
        """Replace the chains. If the new ones are refused, the old ones stay."""
        entries, chains = self._reader.read(policy)
        self._reader.check_units(chains, self._is_unit_stated)
        self._install(self._reader, entries, chains)

    def _install(self, reader: ChainReader, entries: Entries, chains: Chains) -> None:
        for number, chain in enumerate(chains):
            if len(chain) > self._length:
                raise ValueError(
                    f"sub-policy {number} has {len(chain)} entries, and this module has room for "
                    f"{self._length}: build it with num_ops={max(map(len, chains))}"
                )
        used = torch.from_numpy(live_table(padded(chains, self._length)))
        self._table[: len(used)] = used
        self._reader, self._entries, self._chains = reader, entries, chains
        vars(self)["random_sign"] = reader.random_sign
        self._record: Tensor | None = None  # earlier state dicts keep the one that they have

    def _live_table(self, device: torch.device) -> Tensor:
        if not torch.compiler.is_compiling():
            self._follow_record()
        # Only the kernels read it on a GPU; the torch back end draws on the host.
        if device.type in ("cpu", "cuda") and self._table.device != device:
            self._table = to_device(self._table, device)
        return self._table

    def train(self, mode: bool = True) -> SubPolicies:
        self._follow_record()  # compiled code cannot
        return super().train(mode)

    def _text(self) -> bytes:
        stored = {"version": POLICY_VERSION, "magnitudes": self._reader.unit}
        stored |= {"random_sign": self._reader.random_sign, "policy": self._entries}
        return json.dumps(stored | {"check": _checksum(stored)}, separators=(",", ":")).encode()

    def get_extra_state(self) -> Tensor:
        """JSON as uint8, padded with spaces to a length that no policy changes. Tools that
        average models copy one state dict's values into another's, and the module follows that."""
        self._follow_record()
        if self._record is None:
            names = max([0, *(len(json.dumps(name)) for name in self._extra_ops)])
            room = 128 + MAX_CHAINS * (3 + self._length * (_ENTRY_BYTES + names))
            with torch.inference_mode(False):
                text = np.frombuffer(self._text().ljust(room), np.uint8)
                self._record = torch.tensor(text, device="cpu")
            self._record_version = version_of(self._record)
        return self._record

    def _follow_record(self) -> None:
        """Take a policy that was copied into the record. A blend of two is undone."""
        if (record := self._record) is not None and version_of(record) != self._record_version:
            if record.numpy().tobytes().rstrip() != self._text():
                with contextlib.suppress(ValueError):
                    self.set_extra_state(record)
                record.numpy()[:] = np.frombuffer(self._text().ljust(len(record)), np.uint8)
            self._record, self._record_version = record, version_of(record)

    def set_extra_state(self, state: Tensor | str) -> None:
        stored = _parsed(state)
        if stored["magnitudes"] != self._reader.unit:
            raise ValueError(f"the saved policy needs magnitudes={stored['magnitudes']!r}")
        signed = stored.get("random_sign", self._reader.random_sign)
        reader = replace(self._reader, random_sign=signed)
        self._install(reader, *reader.read(stored["policy"]))

    def __getstate__(self) -> dict[str, Any]:
        self._follow_record()
        return super().__getstate__() | {"_table": None, "_record": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_table": _empty_table(state["_length"])})
        self._install(self._reader, self._entries, self._chains)

    def extra_repr(self) -> str:
        return f"{len(self.policy)} sub-policies, {super().extra_repr()}"


def _checksum(stored: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(stored).encode())


def _parsed(state: Tensor | str) -> dict[str, Any]:
    """Version 1 is the text itself, and has no `random_sign` and no `check`."""
    try:
        stored = json.loads(
            state if isinstance(state, str) else state.cpu().byte().numpy().tobytes()
        )
        if stored["version"] > POLICY_VERSION:
            raise ValueError(f"its format version {stored['version']} needs a newer uniaug_gpu")
        if not isinstance(state, str) and stored.pop("check") != _checksum(stored):
            raise ValueError("it has been changed")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise ValueError(f"the saved policy cannot be read: {error}") from None
    return stored


def _empty_table(length: int) -> Tensor:
    with torch.inference_mode(False):
        return torch.zeros(live_length(length), dtype=torch.float64, device="cpu")
