"""The Triton and torch back ends as torch operators, which a compiler treats as opaque.

They use the low-level registration, whose calls cost a third of the `custom_op` decorator's.
"""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.core.steps import slots_of, steps_of
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import segment

_ENGINES = {
    "triton": "uniaug_gpu.backends.on_triton.engine",
    "torch": "uniaug_gpu.backends.on_torch.engine",
}
_PLAN = "Tensor ops, Tensor values, Tensor? index, Tensor? sizes, str key, int[] widths"
_LIBRARY = torch.library.Library("uniaug", "FRAGMENT")


@functools.cache
def engine(name: str) -> Any:
    return importlib.import_module(_ENGINES[name])


def whereabouts(batch: int) -> tuple[int, int]:
    """A DataLoader worker's addition to the seed, and this rank's place in the global batch."""
    worker = torch.utils.data.get_worker_info()
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        rank = torch.distributed.get_rank()
    else:  # a spawned worker has its rank's environment but not its process group
        rank = int(os.environ.get("RANK", 0)) if worker else 0
    # The odd multiplier keeps (seed, worker) from meeting (seed + 1, worker + 1).
    return (worker.seed * 0x9E3779B97F4A7C15) % 2**63 if worker else 0, rank * batch


def _draw(
    name: str,
    state: Tensor | None,
    live: Tensor | None,
    sizes: Tensor | None,
    key: str,
    batch: int,
    height: int,
    width: int,
    first_slot: int,
    device: torch.device,
) -> tuple[Tensor, Tensor]:
    slots = _slots(key)
    if not (batch and slots) or device.type == "meta":
        return _empty_plan(state, live, sizes, key, batch, height, width, first_slot, device)
    place = *whereabouts(batch), first_slot
    return engine(name).draw(
        state, live, sizes, key, (batch, slots), (height, width), place, device
    )


@functools.lru_cache(maxsize=1024)
def _slots(key: str) -> int:
    return sum(map(slots_of, steps_of(key)))


def _empty_plan(*arguments: Any) -> tuple[Tensor, Tensor]:
    shape, device = (arguments[4], _slots(arguments[3])), arguments[-1]
    ops = torch.empty(shape, dtype=torch.int32, device=device)
    return ops, torch.empty((*shape, codes.VALUES), dtype=torch.float32, device=device)


def _apply(name: str, *arguments: Any) -> Tensor:
    return segment.apply_segment(engine(name), *arguments)


def _masks(name: str, *arguments: Any) -> Tensor:
    return segment.move_masks(engine(name), *arguments)


def _fake(empty: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def fake(data: Tensor, ops: Tensor, _: Tensor, __: Any, sizes: Any, key: str, *___: Any) -> Any:
        return empty(data, ops.shape[0], sizes is not None, key)

    return fake


def _define(verb: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> None:
    for name in _ENGINES:
        _LIBRARY.define(f"{verb}_{name}{schema}", tags=(torch.Tag.pt2_compliant_tag,))
        _LIBRARY.impl(f"{verb}_{name}", functools.partial(real, name), "CompositeExplicitAutograd")
        torch.library.register_fake(f"uniaug::{verb}_{name}", fake, lib=_LIBRARY)


_define(
    "draw",
    "(Tensor? state, Tensor? live, Tensor? sizes, str key, SymInt batch, SymInt height, "
    "SymInt width, int first_slot, Device device) -> (Tensor, Tensor)",
    _draw,
    _empty_plan,
)
_define(
    "apply",
    f"(Tensor images, {_PLAN}, int module, bool replayed) -> Tensor",
    _apply,
    _fake(segment.empty_result),
)
_define(
    "masks", f"(Tensor masks, {_PLAN}, float ignore) -> Tensor", _masks, _fake(segment.empty_masks)
)

# By whether Triton runs it. Not tuples, which torch 2.11's Dynamo cannot index with a bool.
DRAW = {False: torch.ops.uniaug.draw_torch.default, True: torch.ops.uniaug.draw_triton.default}
APPLY = {False: torch.ops.uniaug.apply_torch.default, True: torch.ops.uniaug.apply_triton.default}
MASKS = {False: torch.ops.uniaug.masks_torch.default, True: torch.ops.uniaug.masks_triton.default}
