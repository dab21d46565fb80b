"""Turns nodes into the stages that the driver runs, and compiles only the kernels they name."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numba
import torch

from uniaug_gpu.backends.protocol import refuse
from uniaug_gpu.core.forms import Colour, Form
from uniaug_gpu.core.layout import Node
from uniaug_gpu.core.steps import Erase, LevelOps, Lighting, Normalize, Resample, Window
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.cpu import colour, geometry, resize, values, warps
from uniaug_gpu.kernels.cpu.compiling import compiled
from uniaug_gpu.kernels.cpu.memory import SpanType
from uniaug_gpu.kernels.cpu.records import (
    IN_PLACE,
    OUTPUT,
    SCRATCH,
    SLACK,
    TASK,
    Settings,
    Stage,
    packed,
)

Kernel = Callable[..., None]
_VALUES = {
    torch.uint8: numba.uint8,
    torch.float16: values.HALF,
    torch.bfloat16: values.BRAIN,
    torch.float32: numba.float32,
}
_BITS = {1: numba.uint8, 2: numba.uint16, 4: numba.uint32, 8: numba.uint64}
_SIGNED = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
_FLIPS = (codes.HFLIP, codes.VFLIP)


@functools.cache
def _on_values(kernel: Kernel, source: torch.dtype, target: torch.dtype) -> int:
    return compiled(kernel, SpanType(_VALUES[source]), SpanType(_VALUES[target]), TASK)


@functools.cache
def _on_bits(kernel: Kernel, dtype: torch.dtype) -> int:
    """For a kernel that only copies, so that dtypes of one size share it."""
    return compiled(kernel, *[SpanType(_BITS[dtype.itemsize])] * 2, TASK)


def _bits(fill: Colour, dtype: torch.dtype) -> Any:
    stored = torch.tensor(fill, dtype=dtype, device="cpu")
    return tuple(stored.view(_SIGNED[dtype.itemsize]).tolist())


def _moving_kernels(ops: frozenset[int], dtype: torch.dtype, bilinear: bool) -> dict[int, int]:
    warp = warps.bilinear_kernel if bilinear else warps.nearest_kernel
    return {op: _on_bits(geometry.flip_kernel if op in _FLIPS else warp, dtype) for op in ops}


class Program:
    """The stages for some nodes. With `ignore`, the images are labels, which get that fill.

    A source that is not `dense` planes may need a first stage to make it so.
    """

    def __init__(self, nodes: Sequence[Node], dense: bool, ignore: int | None) -> None:
        self.image_bytes = SLACK
        self._stages: list[Stage] = []
        self._kernels: list[int] = []
        self._ignore = None if ignore is None else (ignore,) * 3
        if not dense and not nodes[0].step.out_size:  # crops and resizes read any strides
            self._add(nodes[0].source, _on_bits(geometry.gather_kernel, nodes[0].source.dtype))
        body = list(nodes)
        while body and isinstance(body[-1].step, Erase):  # these paint on the output itself
            body.pop()
        for node in body:
            self._add_node(node, OUTPUT if node is body[-1] else SCRATCH)
        if not self._stages or self._stages[-1].writes != OUTPUT:
            result = nodes[-1].result
            self._add(result, _on_bits(geometry.store_kernel, result.dtype), writes=OUTPUT)
        for node in nodes[len(body) :]:
            self._add_erase(node)
        self.stage_count = len(self._stages)
        self.stages = ctypes.create_string_buffer(b"".join(map(packed, self._stages)))
        self.kernels = (ctypes.c_int64 * len(self._kernels))(*self._kernels)

    def _add(
        self,
        result: Form,
        kernels: int | Mapping[int, int],
        slot: int = -1,
        writes: int = SCRATCH,
        **settings: Any,
    ) -> None:
        """Add a kernel that always runs, or one for each op that the slot may hold."""
        always, table = (kernels, 0) if isinstance(kernels, int) else (0, len(self._kernels))
        if not isinstance(kernels, int):
            self._kernels += [kernels.get(op, 0) for op in range(codes.FIRST_CUSTOM)]
        (height, width), layout = result.known_size, writes == OUTPUT and result.channels_last
        if writes == IN_PLACE:
            layout = bool(self._stages[-1].channels_last)
        elif writes == SCRATCH:
            size = result.channels * height * width * result.dtype.itemsize
            self.image_bytes = max(self.image_bytes, (size + 63 & -64) + SLACK)
        own = Settings(**settings)
        self._stages.append(Stage(always, table, slot, writes, height, width, layout, own))

    def _add_node(self, node: Node, last_place: int) -> None:
        """`last_place` is where a stage may write that always runs and can write either layout."""
        step, slot, source, result = node.step, node.slots.start, node.source, node.result
        dtype, in_bytes = source.dtype, source.dtype == torch.uint8
        match step:
            case Window() if step.out_size:
                fill = self._ignore or _bits(source.stored(step.fill), dtype)
                self._add(
                    result,
                    _on_bits(geometry.crop_kernel, dtype),
                    slot,
                    fill=fill,
                    padding=step.mode,
                )
            case Window():
                self._add(result, _moving_kernels(step.ops, dtype, False), slot)
            case Resample() if self._ignore:
                self._add(result, _on_bits(resize.resize_labels_kernel, dtype), slot)
            case Resample():
                kernel = resize.resize_levels_kernel if in_bytes else resize.resize_floats_kernel
                self._add(result, _on_values(kernel, dtype, dtype), slot, cubic=step.cubic)
            case LevelOps() if self._ignore:
                for slot in node.slots:
                    self._add(
                        result, _moving_kernels(codes.MOVES, dtype, False), slot, fill=self._ignore
                    )
            case LevelOps():
                self._add_level_ops(node, step)
            case Lighting():
                kernel = values.light_levels_kernel if in_bytes else values.light_floats_kernel
                self._add(result, {codes.LIGHTING: _on_values(kernel, dtype, dtype)}, slot)
            case Normalize():
                scale, shift = step.scale_and_shift(source)
                address = _on_values(values.normalize_kernel, dtype, result.dtype)
                self._add(result, address, writes=last_place, scale=scale, shift=shift)
            case Erase():  # the source may still be the caller's own
                self._add(result, _on_bits(geometry.store_kernel, dtype))
                self._add_erase(node)
            case _:
                refuse(node, "numba")

    def _add_level_ops(self, node: Node, step: LevelOps) -> None:
        dtype, levels = node.source.dtype, node.source._replace(dtype=torch.uint8)
        kernels = _moving_kernels(step.ops & codes.MOVES, torch.uint8, step.bilinear)
        for op in step.ops - codes.MOVES - {codes.IDENTITY}:
            kernels[op] = _on_bits(colour.BY_CODE[op], torch.uint8)
        if dtype != torch.uint8:
            self._add(levels, _on_values(values.to_levels_kernel, dtype, torch.uint8))
        for slot in node.slots:
            self._add(levels, kernels, slot, fill=node.source.levels(step.fill or (0,)))
        if dtype != torch.uint8:
            self._add(node.result, _on_values(values.from_levels_kernel, torch.uint8, dtype))

    def _add_erase(self, node: Node) -> None:
        assert isinstance(node.step, Erase)
        kernels = {codes.ERASE: _on_bits(geometry.erase_kernel, node.source.dtype)}
        fill = _bits(node.source.stored(node.step.fill), node.source.dtype)
        self._add(node.result, kernels, node.slots.start, IN_PLACE, fill=fill)
