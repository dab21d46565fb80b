"""A plan: what happens to each image of a batch."""

from __future__ import annotations

import json
import numbers
import operator
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from uniaug_gpu.core.ops import MAX_OPS, OPS, check_magnitudes, unknown_op
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.codes import Op, Value
from uniaug_gpu.kernels.common.files import write_whole

PLAN_VERSION = 1
_FORMAT = "uniaug_gpu.Plan"
_CUSTOM_VALUES = (Value("magnitude"),)


class Plan:
    """Each image's ops and magnitudes, from a module's `sample` or from `Plan.from_list`.

    Attributes:
        ops: (B, slots) int32 op codes, where 0 is a skipped slot.
        values: (B, slots, 4) float32.
        custom: names of the user's own ops, which have the codes from 64 up.
        widths: for a `Compose`, the number of slots of each step; otherwise None.
        special: codes that it may hold and that not every module applies, such as a crop.
        trimmed: whether it came from lists, which leave out skipped slots. Then a step that has
            no slots here may have drawn some.
    """

    trimmed = False  # for pickles that lack it

    def __init__(
        self,
        ops: torch.Tensor,
        values: torch.Tensor,
        *,
        custom: tuple[str, ...] = (),
        widths: tuple[int, ...] | None = None,
        special: tuple[int, ...] = (),
        trimmed: bool = False,
    ) -> None:
        self.ops, self.values = ops, values
        self.custom, self.widths, self.special = custom, widths, special
        self.trimmed = trimmed
        self.check_layout()

    def check_layout(self) -> None:
        """Raise unless the tensors have the shapes and dtypes that kernels rely on."""
        ops, values = self.ops, self.values
        if ops.dtype != torch.int32 or values.dtype != torch.float32:
            raise TypeError(
                f"a plan holds int32 ops and float32 values, got {ops.dtype} and {values.dtype}"
            )
        if ops.ndim != 2 or values.shape != (*ops.shape, codes.VALUES):
            raise ValueError(
                f"a plan holds (B, slots) ops and (B, slots, {codes.VALUES}) values, "
                f"got {tuple(ops.shape)} and {tuple(values.shape)}"
            )
        widths = (ops.shape[1],) if self.widths is None else self.widths
        if sum(widths) != ops.shape[1] or any(width < 0 for width in widths):
            raise ValueError(f"widths {widths} do not divide the plan's {ops.shape[1]} slots")
        if any(width > MAX_OPS for width in widths):
            raise ValueError(f"a plan holds at most {MAX_OPS} ops an image, got {max(widths)}")

    def __len__(self) -> int:
        return self.ops.shape[0]

    def __repr__(self) -> str:
        steps = "" if self.widths is None else f", steps={len(self.widths)}"
        head = f"Plan(images={len(self)}, slots={self.ops.shape[1]}{steps}, device='{self.device}'"
        if self.device.type == "meta":
            return head + ")"
        lines = [f"\n  {row}" for row in self[:8].tolist()] + ["\n  ..."] * (len(self) > 8)
        return head + "".join(lines) + ")"

    def __getitem__(self, rows: int | slice | Sequence[int] | torch.Tensor) -> Plan:
        """The plan of some of the images. An integer gives a plan for one image."""
        chosen: Any = rows
        if isinstance(rows, numbers.Integral) or getattr(rows, "ndim", None) == 0:
            chosen = [operator.index(chosen)]
        return self._with(self.ops[chosen], self.values[chosen])

    @property
    def device(self) -> torch.device:
        return self.ops.device

    def to(self, device: torch.device | str) -> Plan:
        return self._with(self.ops.to(device), self.values.to(device))

    def _with(self, ops: torch.Tensor, values: torch.Tensor) -> Plan:
        facts: dict[str, Any] = {"custom": self.custom, "widths": self.widths}
        return Plan(ops, values, **facts, special=self.special, trimmed=self.trimmed)

    def padded(self, widths: Sequence[int]) -> Plan:
        """The plan with these numbers of slots for its steps. Those that are added are skipped."""
        own = [self.ops.shape[1]] if self.widths is None else list(self.widths)
        ops, values = [self.ops[:, :0]], [self.values[:, :0]]
        for number, width in enumerate(widths):
            kept = slice(sum(own[:number]), sum(own[:number]) + min(width, own[number]))
            added = max(width - own[number], 0)
            ops.append(pad(self.ops[:, kept], (0, added)))
            values.append(pad(self.values[:, kept], (0, 0, 0, added)))
        facts: dict[str, Any] = {"custom": self.custom, "special": self.special}
        divided = None if self.widths is None else tuple(widths)
        return Plan(torch.cat(ops, 1), torch.cat(values, 1), widths=divided, **facts)

    @property
    def steps(self) -> tuple[Plan, ...]:
        """A `Compose`'s plan as one plan for each step, which that step can replay alone."""
        if self.widths is None:
            return (self,)
        parts = zip(self.ops.split(self.widths, 1), self.values.split(self.widths, 1), strict=True)
        facts: dict[str, Any] = {"custom": self.custom, "trimmed": self.trimmed}
        return tuple(Plan(ops, values, special=_special(ops), **facts) for ops, values in parts)

    def tolist(self) -> list[list[Any]]:
        """For each image, the ops that apply, in order: `[[("rotate", 12.5), ("equalize",)], []]`.

        A `Compose`'s plan has one such list for each step of each image.
        """
        if self.widths is not None:
            steps = [step.tolist() for step in self.steps] if self.widths else []
            return [[step[image] for step in steps] for image in range(len(self))]
        known = _known(self.custom)
        names = {op.code: name for name, op in known.items()}
        names |= {codes.FIRST_CUSTOM + n: name for n, name in enumerate(self.custom)}

        def entry(code: int, values: list[float]) -> tuple[Any, ...]:
            if code not in names:
                raise ValueError(f"the plan holds the unknown op code {code}")
            return names[code], *values[: len(known[names[code]].values)]

        return [
            [entry(code, values) for code, values in zip(*row, strict=True) if code != codes.SKIP]
            for row in zip(self.ops.tolist(), self.values.tolist(), strict=True)
        ]

    @classmethod
    def from_list(cls, rows: Iterable[Sequence[Any]], *, custom: Iterable[str] = ()) -> Plan:
        """The inverse of `tolist`, on the CPU. Rows may be ragged, and may come from JSON.

        `custom` names the user's own ops that the rows hold.
        """
        rows, custom = list(rows), tuple(custom)
        for number, row in enumerate(rows):
            if not _is_list(row) or not all(_is_list(entry) for entry in row):
                raise ValueError(
                    f"plan row {number} must be a list of ops such as "
                    f"[('rotate', 12.5), ('equalize',)], got {row!r}"
                )
        if not (rows and rows[0] and all(not e or _is_list(e[0]) for e in rows[0])):
            ops, values = _encode(rows, custom, 1)
            return cls(ops, values, custom=custom, special=_special(ops))
        if any(len(row) != len(rows[0]) for row in rows):
            raise ValueError("each row of a Compose's plan must have one list for each step")
        steps = [_encode(step, custom, 0) for step in zip(*rows, strict=True)]
        ops, values = (torch.cat(tensors, 1) for tensors in zip(*steps, strict=True))
        widths = tuple(step.shape[1] for step, _ in steps)
        return cls(ops, values, custom=custom, widths=widths, special=_special(ops), trimmed=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan as JSON. If that fails, an earlier file stays."""
        stored: dict[str, Any] = {"format": _FORMAT, "version": PLAN_VERSION, "custom": self.custom}
        if not self.trimmed:
            stored["slots"] = self.ops.shape[1] if self.widths is None else self.widths
        write_whole(Path(path), json.dumps(stored | {"rows": self.tolist()}).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Plan:
        """Read what `save` wrote, or a JSON list of rows."""
        try:
            stored = json.loads(Path(path).read_bytes())
            if isinstance(stored, list):
                return cls.from_list(stored)
            if not isinstance(stored, dict) or stored.get("format") != _FORMAT:
                raise ValueError("it is not a saved plan")
            _check_version(stored["version"])
            plan = cls.from_list(stored["rows"], custom=stored["custom"])
            return _with_slots(plan, stored["slots"]) if "slots" in stored else plan
        except KeyError as error:
            raise ValueError(f"{path}: the saved plan lacks {error}") from None
        except (ValueError, TypeError, RecursionError) as error:
            raise ValueError(f"{path}: {error}") from None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"version": PLAN_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _check_version(state.pop("version"))
        vars(self).update(state)


def _check_version(version: int) -> None:
    if version > PLAN_VERSION:
        raise ValueError(f"plan format version {version} needs a newer uniaug_gpu")


def _with_slots(plan: Plan, slots: int | list[int]) -> Plan:
    """Give a plan from a file back the slots that its steps drew and skipped."""
    widths = slots if isinstance(slots, list) else [slots]
    if not all(type(width) is int and 0 <= width <= MAX_OPS for width in widths):
        raise ValueError(f"slots must be whole numbers from 0 to {MAX_OPS}, got {slots!r:.80}")
    if isinstance(slots, list) and not (len(plan) and slots):  # no row shows the steps
        rows = len(plan), sum(slots)
        ops, values = plan.ops.new_zeros(rows), plan.values.new_zeros((*rows, codes.VALUES))
        return Plan(ops, values, custom=plan.custom, widths=tuple(slots))
    used = plan.widths or [int((plan.ops != codes.SKIP).any(0).sum())]
    if len(used) != len(widths):  # the rows were edited, and they are what counts
        return plan
    return plan.padded([max(pair) for pair in zip(used, widths, strict=True)])


def _is_list(value: object) -> bool:
    return isinstance(value, (list, tuple))


def _special(ops: torch.Tensor) -> tuple[int, ...]:
    return tuple(c for c in ops.unique().tolist() if c in codes.TABLE and c not in codes.COMMON)


def _known(custom: Sequence[str]) -> dict[str, Op]:
    """A built-in op gets a prefix where one of the user's has its name."""
    own = {name: Op(codes.FIRST_CUSTOM + n, name, _CUSTOM_VALUES) for n, name in enumerate(custom)}
    return {f"ua.{name}" if name in own else name: op for name, op in OPS.items()} | own


def _encode(
    rows: Sequence[Any], custom: Sequence[str], least_slots: int
) -> tuple[torch.Tensor, torch.Tensor]:
    known, slots = _known(custom), max([least_slots, *map(len, rows)])
    if slots > MAX_OPS:
        raise ValueError(f"a plan holds at most {MAX_OPS} ops an image, got {slots}")
    ops = np.zeros((len(rows), slots), np.int32)
    values = np.zeros((len(rows), slots, codes.VALUES), np.float32)
    for number, row in enumerate(rows):
        for slot, entry in enumerate(row):
            name = entry[0] if _is_list(entry) and entry else entry
            try:
                if not (_is_list(entry) and isinstance(name, str) and name in known):
                    raise ValueError(unknown_op(name, known))
                check_magnitudes(name, known[name].values, entry[1:])
            except ValueError as error:
                raise ValueError(f"plan row {number}, op {slot}: {error}") from None
            ops[number, slot], values[number, slot, : len(entry) - 1] = known[name].code, entry[1:]
    return torch.from_numpy(ops), torch.from_numpy(values)
