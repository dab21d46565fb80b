"""What a back end draws a plan from: a table of samplers, and a place in the random stream."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uniaug_gpu.core.forms import Form, Size
from uniaug_gpu.core.layout import (
    CACHED,
    Node,
    check_sizes,
    lay_out,
    limits_list,
    list_rules,
    stage_numbers,
)
from uniaug_gpu.core.sizes import Rule
from uniaug_gpu.core.steps import Chains
from uniaug_gpu.kernels.common import codes, samplers
from uniaug_gpu.kernels.common.samplers import flat_fields

MAX_CHAINS = 4096


class DrawTable(NamedTuple):
    name: tuple[str, Size | None]  # equal names mean equal numbers
    slots: int
    numbers: np.ndarray  # flat float64, as `samplers` describes
    nodes: tuple[Node, ...]
    list_rules: tuple[Rule, ...]  # as `layout` defines these two
    limits_list: bool


class Stream(NamedTuple):
    """All that changes from one draw of a table to the next."""

    state: Tensor | None  # int64: the seed, and perhaps the number of calls, this one included
    salt: int  # changes the seed, for a DataLoader worker
    first_image: int  # in the global batch
    first_slot: int  # in the whole pipeline's plan
    batch: int
    live: Tensor | None  # the live tables of the steps, joined
    sizes: np.ndarray | None  # of a list of images, from `layout.stage_sizes`
    device: torch.device

    def seed_and_call(self) -> tuple[int, int]:
        return seed_and_call(self.state, self.salt)


def seed_and_call(state: Tensor | None, salt: int) -> tuple[int, int]:
    """As int64, from a `Stream`'s fields. Reading them waits for a GPU."""
    numbers = [0] if state is None else state.tolist()
    return numbers[0] ^ salt, numbers[1] - 1 if len(numbers) > 1 else 0


def empty_plan(batch: int, slots: int, device: torch.device | str) -> tuple[Tensor, Tensor]:
    ops = torch.empty(batch, slots, dtype=torch.int32, device=device)
    return ops, torch.empty(batch, slots, codes.VALUES, dtype=torch.float32, device=device)


def live_length(length: int) -> int:
    """The room that a live table of chains of this length has."""
    return 1 + MAX_CHAINS * length * samplers.CHOICE_WIDTH


def live_table(chains: Chains) -> np.ndarray:
    """The used part of a live table: the count of chains, then their choices."""
    return np.concatenate([[len(chains)], np.ravel(chains)]).astype(np.float64)


@functools.lru_cache(CACHED)
def draw_table(text: str, size: Size | None) -> DrawTable:
    """The table of a segment's steps, on images of `size`."""
    nodes = lay_out(text, None, Form(3, size, torch.uint8, False))
    check_sizes(nodes, None)
    rows = np.zeros((sum(len(node.slots) for node in nodes), samplers.ROW_WIDTH))
    parts, live_start = [rows.reshape(-1)], 0
    for node, stage in zip(nodes, stage_numbers(nodes), strict=True):
        start, live_room = sum(map(len, parts)), 0
        parts.append(node.step.choices)
        for link, sampler in enumerate(node.step.samplers()):
            if isinstance(sampler, samplers.Chain):
                live_room = live_length(sampler.length) * sampler.live
                sampler = sampler._replace(start=live_start if sampler.live else start)
            gates = [samplers.Gate(back + link, *rest) for back, *rest in node.step.gates]
            kind, own_size = samplers.KINDS.index(type(sampler)), node.source.size or (0, stage)
            header = samplers.Header(kind, *own_size, sum(map(len, parts)), len(gates))
            row = flat_fields((header, sampler))
            rows[node.slots[link], : len(row)] = row
            parts.append(np.ravel(gates))
        live_start += live_room
    numbers = np.concatenate(parts)
    return DrawTable((text, size), len(rows), numbers, nodes, list_rules(nodes), limits_list(nodes))
