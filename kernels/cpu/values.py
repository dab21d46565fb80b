"""The kernels that work value by value, in float32, between any two dtypes.

Numba has no 16-bit floats. Here a span of uint16 holds float16, and one of int16 holds bfloat16.
They are converted by their bits, which vectorises and needs no special instruction.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import float32, int16, int32, uint8, uint16, uint32
from numba.extending import overload

from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.memory import Span
from uniaug_gpu.kernels.cpu.records import Task

HALF, BRAIN = uint16, int16


@inlined
def bits_of(value: float) -> int:
    return np.float32(value).view(np.int32)  # type: ignore[return-value]


@inlined
def _float(bits: int) -> float:
    return np.int32(bits).view(np.float32)  # type: ignore[return-value]


def _from_half(stored: int) -> float:
    size = int32((stored & 0x7FFF) << 13)
    bits = int32(size + ((224 if size >= 31 << 23 else 112) << 23))  # infinity and NaN go further
    if size < 1 << 23:  # subnormal
        bits = bits_of(_float(size + (113 << 23)) - _float(113 << 23))
    return _float(bits | int32(stored & 0x8000) << 16)


def _to_half(value: float, target: Span) -> int:
    size = int32(bits_of(value) & 0x7FFFFFFF)
    bits = int32(int32(size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13)  # half to even
    if size < 113 << 23:  # subnormal: adding a half rounds off the right bits
        bits = int32(bits_of(_float(size) + float32(0.5)) - (126 << 23))
    if size >= 143 << 23:
        bits = int32(0x7E00 if size > 255 << 23 else 0x7C00)
    return uint16(bits | bits_of(value) >> 16 & 0x8000)


def _to_brain(value: float, target: Span) -> int:
    rounded = uint32(bits_of(value) + 0x7FFF + (bits_of(value) >> 16 & 1)) >> 16
    return int16(rounded if value == value else uint32(0x7FC0))


def _to_level(value: float, target: Span) -> int:
    return uint8(bits_of(value + float32(1 << 23)))  # half to even


def decoded(stored: Any) -> Any:
    """A stored value as a float32."""
    raise NotImplementedError("only kernels call this")


def encoded(value: Any, target: Span) -> Any:
    """A float32 as a span stores it."""
    raise NotImplementedError("only kernels call this")


@overload(decoded, jit_options={"forceinline": True}, strict=False)
def _decoded(stored: Any) -> Any:
    own = {HALF: _from_half, BRAIN: lambda stored: _float(int32(stored) << 16)}
    return own.get(stored, lambda stored: float32(stored))


@overload(encoded, jit_options={"forceinline": True}, strict=False)
def _encoded(value: Any, target: Any) -> Any:
    own = {HALF: _to_half, BRAIN: _to_brain, uint8: _to_level}
    return own.get(target.dtype, lambda value, target: value)


def to_levels_kernel(source: Span, target: Span, task: Task) -> None:
    """Rounds half to even. NaN gives 0."""
    for at in range(task.channels * task.height * task.width):
        value = decoded(source[at])
        value = value if value > float32(0) else float32(0)
        value = value if value < float32(1) else float32(1)
        target[at] = encoded(value * float32(255), target)


def from_levels_kernel(source: Span, target: Span, task: Task) -> None:
    for at in range(task.channels * task.height * task.width):
        # Equals level / 255 for all 256 levels; multiplying by one reciprocal misses 126.
        level = decoded(source[at])
        value = level * float32(257 / 65536) + level * float32(1 / 255 - 257 / 65536)
        target[at] = encoded(value, target)


def light_levels_kernel(source: Span, target: Span, task: Task) -> None:
    pixels = task.height * task.width
    for channel in range(3):
        offset = np.floor(float32(task.values[channel]) * float32(255) + float32(0.5))
        levels = int16(min(max(offset, -255.0), 255.0))
        plane, out = source + channel * pixels, target + channel * pixels
        for at in range(pixels):
            out[at] = min(max(int16(plane[at] + levels), int16(0)), int16(255))


def light_floats_kernel(source: Span, target: Span, task: Task) -> None:
    pixels = task.height * task.width
    for channel in range(3):
        plane, out = source + channel * pixels, target + channel * pixels
        offset = float32(task.values[channel])
        for at in range(pixels):
            out[at] = encoded(decoded(plane[at]) + offset, target)


@inlined
def _converted(stored: Any, task: Task) -> float:
    value, (first, second) = decoded(stored), task.settings.factors
    return value if first == 1 else value * float32(first) + value * float32(second)


@inlined
def _normalized(stored: Any, task: Task, channel: int, target: Span) -> Any:
    scale, shift = float32(task.settings.scale[channel]), float32(task.settings.shift[channel])
    return encoded(_converted(stored, task) * scale + shift, target)


def normalize_kernel(source: Span, target: Span, task: Task) -> None:
    """Writes the task's layout."""
    pixels = task.height * task.width
    if task.channels_last:
        for at in range(pixels):
            red, green, blue = source[at], source[pixels + at], source[2 * pixels + at]
            target[3 * at] = _normalized(red, task, 0, target)
            target[3 * at + 1] = _normalized(green, task, 1, target)
            target[3 * at + 2] = _normalized(blue, task, 2, target)
        return
    for channel in range(task.channels):
        plane, out = source + channel * pixels, target + channel * pixels
        scale, shift = float32(task.settings.scale[channel]), float32(task.settings.shift[channel])
        for at in range(pixels):
            out[at] = encoded(_converted(plane[at], task) * scale + shift, target)
