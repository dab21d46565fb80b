"""Turns nodes into the stages that the driver runs, and compiles only the kernels they name."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numba
import numpy as np
import torch

from uniaug_gpu.backends.protocol import refuse
from uniaug_gpu.core import precise
from uniaug_gpu.core.forms import Form, Numbers
from uniaug_gpu.core.layout import Node, resizes_each, stage_numbers
from uniaug_gpu.core.steps import (
    Blur,
    Clahe,
    Convert,
    Distort,
    Erase,
    Filter,
    Jpeg,
    LevelOps,
    Lighting,
    Mix,
    Noise,
    Normalize,
    Pointwise,
    Resample,
    Warp,
    Window,
)
from uniaug_gpu.kernels.common import codes, noise
from uniaug_gpu.kernels.common.jpeg import steps as jpeg_steps
from uniaug_gpu.kernels.common.samplers import flat_fields
from uniaug_gpu.kernels.cpu import (
    blur,
    clahe,
    colour,
    filters,
    formulas,
    geometry,
    in_place,
    jpeg,
    moves,
    resize,
    values,
    warp,
)
from uniaug_gpu.kernels.cpu.compiling import compiled
from uniaug_gpu.kernels.cpu.memory import SpanType
from uniaug_gpu.kernels.cpu.records import (
    IN_PLACE,
    LEAST_WORK,
    OUTPUT,
    SCRATCH,
    SLACK,
    TASK,
    Settings,
    Stage,
    pack_stage,
)

Kernel = Callable[..., None]
_VALUES = {
    torch.uint8: SpanType(numba.uint8),
    torch.uint16: SpanType(numba.uint16),
    torch.int16: SpanType(numba.int16),
    torch.float16: values.HALF,
    torch.bfloat16: values.BRAIN,
    torch.float32: SpanType(numba.float32),
}
_BITS = {1: numba.uint8, 2: numba.uint16, 4: numba.uint32, 8: numba.uint64}
_SIGNED = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
_IN_PLACE = (Erase, Noise, Mix)
_BOX = numba.types.UniTuple(numba.int64, 4)
_WORTH_A_TABLE = 4  # instructions. Shuffles look 32 levels up in the time of about so many
_FLIPS = (codes.HFLIP, codes.VFLIP)


@functools.cache
def _on_values(kernel: Kernel, source: torch.dtype, target: torch.dtype) -> int:
    return compiled(kernel, _VALUES[source], _VALUES[target], TASK)


@functools.cache
def _on_bits(kernel: Kernel, dtype: torch.dtype) -> int:
    """For a kernel that only copies, so that dtypes of one size share it."""
    return compiled(kernel, *[SpanType(_BITS[dtype.itemsize])] * 2, TASK)


def _moving_kernels(
    ops: frozenset[int], dtype: torch.dtype, sampling: int = codes.NEAREST
) -> dict[int, int]:
    move = moves.BY_SAMPLING[sampling]
    return {op: _on_bits(geometry.flip_kernel if op in _FLIPS else move, dtype) for op in ops}


class Program:
    """The stages for some nodes. With `ignore`, the images are labels, which get that fill.

    A source that is not `dense` planes may need a first stage to make it so.
    """

    def __init__(self, nodes: Sequence[Node], dense: bool, ignore: int | None) -> None:
        self._stages: list[Stage] = []
        self._kernels: list[int] = []
        self._tables: list[np.ndarray] = []  # that stages point to
        self._ignore = 0 if ignore is None else self._table([ignore] * nodes[0].source.channels)
        self._held: list[tuple[Form, int]] = []  # what goes to scratch, with its stage of sizes
        self._sizes = 0
        self._working = [  # nodes that need memory to work in, each with its stage of sizes
            (node, stage)
            for node, stage in zip(nodes, stage_numbers(nodes), strict=True)
            if isinstance(node.step, (Resample, Warp, Blur, Filter, Clahe, Jpeg))
        ]
        self._waiting: Node | None = None  # a conversion that the next `Normalize` takes over
        reads_any_strides = nodes[0].step.rule and not isinstance(nodes[0].step, Warp)
        if not dense and not reads_any_strides:
            self._add(nodes[0].source, _on_bits(geometry.gather_kernel, nodes[0].source.dtype))
        body = list(nodes)
        while body and isinstance(body[-1].step, _IN_PLACE):  # these work on the output itself
            body.pop()
        for node, after in itertools.zip_longest(body, body[1:]):
            self._sizes += resizes_each(node)
            self._add_node(node, after)
        if not self._stages or self._stages[-1].writes != OUTPUT:
            result = nodes[-1].result
            self._add(result, _on_bits(geometry.store_kernel, result.dtype), writes=OUTPUT)
        for node in nodes[len(body) :]:
            self._add_in_place(node)
        self.stage_count = len(self._stages)
        packed = b"".join(pack_stage(*flat_fields(stage)) for stage in self._stages)
        self.stages = ctypes.create_string_buffer(packed)
        self.kernels = (ctypes.c_int64 * len(self._kernels))(*self._kernels)

    @functools.cached_property
    def batch_memory(self) -> tuple[int, int]:
        return self.list_memory(np.empty((0, 0, 2)))

    def list_memory(self, staged: np.ndarray) -> tuple[int, int]:
        """The bytes of each of a thread's two images, and of its work, for a list's sizes."""
        image, work = 0, LEAST_WORK
        is_single = staged.shape[1] == 1  # numpy takes far longer over one number than Python does
        sides: Any = staged[:, 0].tolist() if is_single else staged.transpose(0, 2, 1)
        most: Any = int if is_single else np.max
        for form, stage in self._held:
            height, width = form.size or sides[stage]
            pixels = most(height * width)
            image = max(image, pixels * form.channels * form.dtype.itemsize)
        for node, stage in self._working:
            source = node.source.size or sides[stage]
            item = 1 if node.source.dtype == torch.uint8 else 4
            if isinstance(node.step, Resample):
                result = node.result.size or sides[stage + 1]
                needed = resize.work_bytes(node.source.channels, source, result, item)
            elif isinstance(node.step, Blur):
                needed = blur.work_bytes(source, node.step.radii, item)
            elif isinstance(node.step, Filter):
                needed = filters.work_bytes(source, node.step.radius)
            elif isinstance(node.step, Clahe):
                needed = clahe.work_bytes(source, node.step.tiles)
            elif isinstance(node.step, Jpeg):
                needed = jpeg.work_bytes(source)
            else:
                needed = warp.work_bytes(source, self._packs(node))
            work = max(work, most(needed))
        return int(image + 63 & -64) + SLACK, int(work + 63 & -64)

    def _packs(self, node: Node) -> bool:
        is_rgb = (node.source.channels, node.source.dtype) == (3, torch.uint8) and not self._ignore
        return is_rgb and isinstance(node.step, Warp) and node.step.sampling == codes.LINEAR

    def _table(self, numbers: Any, dtype: type = np.int64) -> int:
        self._tables.append(np.array(numbers, dtype, order="C"))
        return self._tables[-1].ctypes.data

    def _fill(self, fill: Numbers, form: Form) -> int:
        if self._ignore:
            return self._ignore
        stored = torch.tensor(form.stored(fill), device="cpu").to(form.dtype)
        return self._table(stored.view(_SIGNED[form.dtype.itemsize]).tolist())

    def _add(
        self,
        result: Form,
        kernels: int | Mapping[int, int],
        slot: int = -1,
        writes: int = SCRATCH,
        resizes: bool = False,
        cropped: bool = False,
        more_op: int = 0,
        if_any: int = 0,
        **settings: Any,
    ) -> None:
        """Add a kernel that always runs, or one for each op that the slot may hold."""
        always, table = (kernels, 0) if isinstance(kernels, int) else (0, len(self._kernels))
        if not isinstance(kernels, int):
            self._kernels += [kernels.get(op, 0) for op in range(codes.FIRST_CUSTOM)]
        (height, width), layout = result.size or (0, 0), writes == OUTPUT and result.channels_last
        if writes == IN_PLACE:
            layout = bool(self._stages[-1].channels_last)
        elif writes == SCRATCH and not cropped:
            self._held.append((result, self._sizes))
        size = height, width, self._sizes if resizes and not height else 0, cropped
        own = Stage(
            always, table, slot, more_op, if_any, writes, *size, layout, Settings(**settings)
        )
        self._stages.append(own)

    def _add_node(self, node: Node, after: Node | None) -> None:
        step, slot, source, result = node.step, node.slots.start, node.source, node.result
        dtype, in_bytes = source.dtype, source.dtype == torch.uint8
        match step:
            case Window() if step.rule:
                self._add_crop(node, step.fill, step.mode)
            case Window():
                self._add(result, _moving_kernels(step.ops, dtype), slot)
            case Resample():
                self._add_resize(node, step, after)
            case Warp():
                if self._ignore or step.sampling == codes.NEAREST:
                    address = _on_bits(warp.nearest_warp_kernel, dtype)
                elif self._packs(node):
                    address = _on_values(warp.packed_warp_kernel, dtype, dtype)
                else:
                    address = _on_values(warp.BY_SAMPLING[step.sampling], dtype, dtype)
                how: dict[str, Any] = {"centre": step.centre} if step.centre else {}
                how |= {"more_op": sum(step.more), "fill": self._fill(step.fill, source)}
                how |= {"padding": step.mode, "resizes": step.rule is not None}
                if isinstance(step, Distort):
                    positions = formulas.bound(formulas.positions_kernel, step.positions, True)
                    how["formula"] = compiled(positions, SpanType(numba.int32), _BOX, TASK)
                self._add(result, {step.op: address}, slot, **how)
            case Blur():
                kernel = blur.blur_levels_kernel if in_bytes else blur.blur_floats_kernel
                self._add(
                    result, {step.op: _on_values(kernel, dtype, dtype)}, slot, radii=step.radii
                )
            case Filter():
                self._add_filter(node, step)
            case Clahe():
                kernels = {step.op: _on_bits(clahe.clahe_kernel, torch.uint8)}
                self._add_on_levels(node, kernels, radii=step.tiles, filter=step.first_only)
            case Jpeg():
                kernels = {step.op: _on_bits(jpeg.jpeg_kernel, torch.uint8)}
                table = jpeg_steps().ctypes.data
                self._add_on_levels(node, kernels, table=table, filter=step.swapped)
            case LevelOps() if self._ignore:
                for slot in node.slots:
                    self._add(result, _moving_kernels(codes.MOVES, dtype), slot, fill=self._ignore)
            case LevelOps():
                self._add_level_ops(node, step)
            case Lighting():
                self._add_formula(node, precise.lighting())
            case Pointwise():
                self._add_formula(node, step)
            case Convert() if (
                result.dtype == torch.float32 and after and type(after.step) is Normalize
            ):
                self._waiting = node
            case Normalize():
                first, self._waiting = self._waiting or node, None
                assert isinstance(first.step, Normalize)
                (scale, shift), factors = (
                    step.scale_and_shift(source),
                    first.step.factors(first.source),
                )
                address = _on_values(values.normalize_kernel, first.source.dtype, result.dtype)
                writes = SCRATCH if after else OUTPUT  # it always runs, and writes either layout
                table = self._table(np.transpose([scale, shift]), np.float32)
                self._add(result, address, writes=writes, factors=factors, statistics=table)
            case Erase() | Noise() | Mix():  # the source may still be the caller's own
                self._add(result, _on_bits(geometry.store_kernel, dtype))
                self._add_in_place(node)
            case _:
                refuse(node, "numba")

    def _add_formula(self, node: Node, step: Pointwise) -> None:
        source, is_long = node.source, len(step.formula.instructions) > _WORTH_A_TABLE
        kernel: Any = formulas.planes_kernel
        if len(step.formula.outputs) == 3 or (step.has_places and source.channels == 3):
            kernel = formulas.pixels_kernel
        elif source.dtype == torch.uint8 and is_long and not step.has_places:
            kernel = formulas.table_kernel
        formula = step.on_stored(source, kernel is formulas.pixels_kernel)
        address = _on_values(
            formulas.bound(kernel, formula, step.has_places), source.dtype, source.dtype
        )
        self._add(node.result, {step.code: address}, node.slots.start)

    def _add_filter(self, node: Node, step: Filter) -> None:
        weights, dtype = (
            formulas.bound(formulas.weights_kernel, step.weights, True),
            node.source.dtype,
        )
        how: dict[str, Any] = {"formula": compiled(weights, SpanType(numba.float32), _BOX, TASK)}
        how |= {"radii": (step.radius, step.radius), "filter": step.kind, "padding": step.mode}
        node = node._replace(slots=node.slots[:1])
        if step.on_levels or (step.moves and dtype == torch.uint8):
            self._add_on_levels(node, {step.op: _on_bits(filters.rank_kernel, torch.uint8)}, **how)
        else:
            kernels = {step.op: _on_values(filters.filter_kernel, dtype, dtype)}
            self._add(node.result, kernels, node.slots.start, **how)

    def _add_crop(self, node: Node, fill: Numbers, padding: int) -> None:
        kernel, bits = (
            _on_bits(geometry.crop_kernel, node.source.dtype),
            self._fill(fill, node.source),
        )
        self._add(node.result, kernel, node.slots.start, resizes=True, fill=bits, padding=padding)

    def _add_resize(self, node: Node, step: Resample, after: Node | None) -> None:
        """A crop that follows, or that is part of the step, spares it the other pixels."""
        dtype, scaled = node.source.dtype, step.op == codes.SCALED_CROP
        if self._ignore:
            address = _on_bits(resize.resize_labels_kernel, dtype)
        else:
            levels, floats = resize.resize_levels_kernel, resize.resize_floats_kernel
            address = _on_values(levels if dtype == torch.uint8 else floats, dtype, dtype)
        crop = after.step if after and after.step.out_size else None
        cropped = scaled or (isinstance(crop, Window) and crop.mode == codes.CONSTANT)
        how: dict[str, Any] = {"resizes": True, "cropped": cropped, "filter": step.filters[step.op]}
        how |= {"like_torch": step.like_torch, "antialias": step.antialias}
        if self._ignore and step.floors:
            how["filter"] = codes.NEAREST
        self._add(node.result, address, node.slots.start, **how)
        if scaled:
            self._add_crop(node, step.fill, codes.CONSTANT)

    def _add_level_ops(self, node: Node, step: LevelOps) -> None:
        kernels = _moving_kernels(step.ops & codes.MOVES, torch.uint8, step.sampling)
        for op in step.ops - codes.MOVES - {codes.IDENTITY}:
            kernels[op] = _on_bits(colour.BY_CODE[op], torch.uint8)
        self._add_on_levels(node, kernels, fill=self._table(node.source.levels(step.fill or (0,))))

    def _add_on_levels(self, node: Node, kernels: Mapping[int, int], **settings: Any) -> None:
        """Floats are rounded to levels and back, if they drew anything."""
        dtype, levels = node.source.dtype, node.source._replace(dtype=torch.uint8)
        if_drawn: dict[str, Any] = {"slot": node.slots.start, "if_any": len(node.slots)}
        if dtype != torch.uint8:
            self._add(levels, _on_values(values.to_levels_kernel, dtype, torch.uint8), **if_drawn)
        for slot in node.slots:
            self._add(levels, kernels, slot, **settings)
        if dtype != torch.uint8:
            self._add(
                node.result, _on_values(values.from_levels_kernel, torch.uint8, dtype), **if_drawn
            )

    def _add_in_place(self, node: Node) -> None:
        step, dtype = node.step, node.source.dtype
        own: dict[str, Any] = {"table": noise.table().ctypes.data}
        match step:
            case Erase() if step.noise:
                kernel, own["erasing"] = (
                    _on_values(in_place.noisy_erase_kernel, dtype, dtype),
                    step.noise,
                )
            case Erase():
                kernel = _on_bits(geometry.erase_kernel, dtype)
                own["fill"] = self._fill(step.fill, node.source)
            case Noise():
                kernel = _on_values(in_place.noise_kernel, dtype, dtype)
                own |= {"noise": step.in_units(node.source), "clips": step.clips}
            case Mix():
                kernel = _on_values(in_place.mix_kernel, dtype, dtype)
            case _:
                refuse(node, "numba")
        for slot in node.slots:
            self._add(node.result, dict.fromkeys(step.ops, kernel), slot, IN_PLACE, **own)
