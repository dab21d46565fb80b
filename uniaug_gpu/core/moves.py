"""The moves of a segment, from which a back end makes its table of maps."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from uniaug_gpu.core.forms import Form, Size
from uniaug_gpu.core.layout import CACHED, Node, lay_out, resizes_each, stage_numbers
from uniaug_gpu.core.steps import Distort, Filter, IoUCrop, LevelOps, Resample, Warp, Window
from uniaug_gpu.kernels.common import codes, geometry
from uniaug_gpu.kernels.common.geometry import Move


class Moves(NamedTuple):
    name: tuple[object, ...]  # equal names mean equal numbers
    nodes: tuple[Node, ...]
    numbers: np.ndarray  # (moves, MOVE_WIDTH) float64
    address: int  # of those


def _moves_of(node: Node, sizes: tuple[int, int, int, int]) -> Iterator[Move]:
    step, slot = node.step, node.slots.start
    match step:
        case Window() if step.rule:
            frame = geometry.KEEPS_CENTRES if isinstance(step, IoUCrop) else geometry.CLIPS
            yield Move(geometry.CROPS, slot, *sizes)._replace(frame=frame)
        case Window():
            yield Move(geometry.BY_OP, slot, *sizes)
        case Resample():
            kind = geometry.SCALES if step.op == codes.SCALED_CROP else geometry.RESIZES
            yield Move(kind, slot, *sizes)
        case Distort() | Filter():  # `runtime/distorting.py` has moved any points that move
            yield Move(geometry.STAYS, slot, *sizes)
        case Warp():
            x, y = step.centre or (0.0, 0.0)
            move = Move(geometry.WARPS, slot, *sizes)._replace(op=step.op, more_op=sum(step.more))
            yield move._replace(has_centre=step.centre is not None, centre_x=x, centre_y=y)
        case LevelOps():
            move = Move(geometry.BY_OP, slot, *sizes)
            for slot in node.slots:
                yield move._replace(slot=slot, whole_pixels=step.sampling == codes.NEAREST)
        case _:
            raise NotImplementedError(f"points cannot follow {type(step).__name__} steps")


@functools.lru_cache(CACHED)
def moves_of(steps: str, widths: tuple[int, ...], size: Size | None) -> Moves:
    """For images of this size, or for a list."""
    nodes = lay_out(steps, widths, Form(1, size, torch.uint8, False))
    moves = [Move(geometry.STAYS, 0, *(size or (0, 0)), *(size or (0, 0)))]
    for node, stage in zip(nodes, stage_numbers(nodes), strict=True):
        if node.step.moves and node.slots:
            source = node.source.size or (0, stage)
            result = node.result.size or (0, stage + resizes_each(node))
            moves += _moves_of(node, (*source, *result))
    numbers = np.array(moves, np.float64)
    return Moves(("moves", steps, widths, size), nodes, numbers, numbers.ctypes.data)
