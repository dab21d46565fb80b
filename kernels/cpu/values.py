"""The kernels that work value by value, in float32, between any two dtypes.

Numba has no 16-bit floats. Spans hold them as integers, and they are
converted by their bits, which vectorises and needs no special instruction.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import float32, int16, int32, uint8, uint16, uint32
from numba.extending import overload

from uniaug_gpu.kernels.cpu.compiling import inlined
from uniaug_gpu.kernels.cpu.memory import Span, SpanType, span
from uniaug_gpu.kernels.cpu.records import Task

HALF, BRAIN = SpanType(uint16, "float16"), SpanType(int16, "bfloat16")


@inlined
def bits_of(value: float) -> int:
    return np.float32(value).view(np.int32)  # type: ignore[return-value]


@inlined
def float_of(bits: int) -> float:
    return np.int32(bits).view(np.float32)  # type: ignore[return-value]


def _from_half(stored: int, source: Span) -> float:
    size = int32((stored & 0x7FFF) << 13)
    bits = int32(size + ((224 if size >= 31 << 23 else 112) << 23))  # infinity and NaN go further
    if size < 1 << 23:  # subnormal
        bits = bits_of(float_of(size + (113 << 23)) - float_of(113 << 23))
    return float_of(bits | int32(stored & 0x8000) << 16)


def _to_half(value: float, target: Span) -> int:
    size = int32(bits_of(value) & 0x7FFFFFFF)
    bits = int32(int32(size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13)  # half to even
    if size < 113 << 23:  # subnormal: adding a half rounds off the right bits
        bits = int32(bits_of(float_of(size) + float32(0.5)) - (126 << 23))
    if size >= 143 << 23:
        bits = int32(0x7E00 if size > 255 << 23 else 0x7C00)
    return uint16(bits | bits_of(value) >> 16 & 0x8000)


def _to_brain(value: float, target: Span) -> int:
    rounded = uint32(bits_of(value) + 0x7FFF + (bits_of(value) >> 16 & 1)) >> 16
    return int16(rounded if value == value else uint32(0x7FC0))


def _to_level(value: float, target: Span) -> int:
    return uint8(bits_of(value + float32(1 << 23)))  # half to even


def _to_word(value: float, target: Span) -> int:
    return uint16(bits_of(min(max(value, float32(0)), float32(65535)) + float32(1 << 23)))


def _to_signed_word(value: float, target: Span) -> int:
    return int16(bits_of(min(max(value, float32(-32768)), float32(32767)) + float32(3 << 22)))


def _to_lower_level(value: float, target: Span) -> int:
    return uint8(int32(min(max(value, float32(0)), float32(255))))


def decoded(stored: Any, source: Span) -> Any:
    """A span's value as a float32."""
    raise NotImplementedError("only kernels call this")


def encoded(value: Any, target: Span) -> Any:
    """A float32 as a span stores it."""
    raise NotImplementedError("only kernels call this")


def sampled(value: Any, target: Span) -> Any:
    """The same for a warp's sample, which Pillow truncates to a level."""
    raise NotImplementedError("only kernels call this")


def is_float(own: Span) -> bool:
    raise NotImplementedError("only kernels call this")


@overload(decoded, jit_options={"forceinline": True}, strict=False)
def _decoded(stored: Any, source: Any) -> Any:
    own = {HALF: _from_half, BRAIN: lambda stored, source: float_of(int32(stored) << 16)}
    return own.get(source, lambda stored, source: float32(stored))


@overload(encoded, jit_options={"forceinline": True}, strict=False)
def _encoded(value: Any, target: Any) -> Any:
    own = {HALF: _to_half, BRAIN: _to_brain, SpanType(uint8): _to_level}
    own |= {SpanType(uint16): _to_word, SpanType(int16): _to_signed_word}
    return own.get(target, lambda value, target: value)


@overload(sampled, jit_options={"forceinline": True}, strict=False)
def _sampled(value: Any, target: Any) -> Any:
    return _to_lower_level if target.dtype == uint8 else _encoded(value, target)


@overload(is_float, jit_options={"forceinline": True}, strict=False)
def _is_float(own: Any) -> Any:
    found = own.dtype == float32 or own.holds != ""
    return lambda own: found


def to_levels_kernel(source: Span, target: Span, task: Task) -> None:
    """Rounds half to even. NaN gives 0."""
    for at in range(task.channels * task.height * task.width):
        value = decoded(source[at], source)
        value = value if value > float32(0) else float32(0)
        value = value if value < float32(1) else float32(1)
        target[at] = encoded(value * float32(255), target)


def from_levels_kernel(source: Span, target: Span, task: Task) -> None:
    for at in range(task.channels * task.height * task.width):
        # Equals level / 255 for all 256 levels; multiplying by one reciprocal misses 126.
        level = decoded(source[at], source)
        value = level * float32(257 / 65536) + level * float32(1 / 255 - 257 / 65536)
        target[at] = encoded(value, target)


@inlined
def _statistics(task: Task, channel: int) -> tuple[float, float]:
    own = span(task.settings.statistics, 2 * task.channels, float32)
    return own[2 * channel], own[2 * channel + 1]


@inlined
def _normalized(value: float, statistics: tuple[float, float], task: Task, target: Span) -> Any:
    first, second = task.settings.factors
    value = value if first == 1 else value * float32(first) + value * float32(second)
    return encoded(value * statistics[0] + statistics[1], target)


def normalize_kernel(source: Span, target: Span, task: Task) -> None:
    """Writes the task's layout."""
    pixels, channels = task.height * task.width, task.channels
    if task.channels_last and channels == 3:
        own = _statistics(task, 0), _statistics(task, 1), _statistics(task, 2)
        for at in range(pixels):
            red, green, blue = source[at], source[pixels + at], source[2 * pixels + at]
            target[3 * at] = _normalized(decoded(red, source), own[0], task, target)
            target[3 * at + 1] = _normalized(decoded(green, source), own[1], task, target)
            target[3 * at + 2] = _normalized(decoded(blue, source), own[2], task, target)
    elif task.channels_last:
        for at in range(pixels):
            for channel in range(channels):
                value, both = (
                    decoded(source[channel * pixels + at], source),
                    _statistics(task, channel),
                )
                target[at * channels + channel] = _normalized(value, both, task, target)
    else:
        for channel in range(channels):
            plane, out = source + channel * pixels, target + channel * pixels
            both = _statistics(task, channel)
            for at in range(pixels):
                out[at] = _normalized(decoded(plane[at], source), both, task, target)
