"""The loops of `resize`, in which a thread owns one output column and walks down its image's box.

It filters each row across, with its weights in registers, and keeps only the few values that
unfinished output rows still need. So nothing lies in memory between the two directions, and each
row ends in the common store.

uint8 is rounded after each direction, and other dtypes are not. So where Pillow goes down first,
which is for about one in seven of ImageNet's crops, uint8 takes a plainer and slower loop.
"""

import triton
import triton.language as tl

from uniaug_gpu.kernels.augment import finishing, geometry, memory
from uniaug_gpu.kernels.augment.resize_weights import ABSENT
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.intrinsics import clamped_bytes, load

# Up to this many taps beyond the filter's own, each count has a loop with its weights in registers.
MORE_HELD = tl.constexpr(5)


@triton.jit
def _weighed(value: tl.tensor, weight: tl.tensor) -> tl.tensor:
    if value.dtype == tl.int32:  # levels
        out = value * weight
    else:
        out = value.to(tl.float32) * weight.to(tl.float32, bitcast=True)
        out = tl.where(tl.broadcast_to(weight, out.shape) == ABSENT, 0.0, out)
    return out


@triton.jit
def _rounded(sums: tl.tuple, TAPS: tl.constexpr) -> tl.tuple:
    out = sums
    if sums[0].dtype.is_int():
        out = ()
        for channel in tl.static_range(len(sums)):
            level = sums[channel] >> 22
            out += (clamped_bytes(level * 0, level * 0, level) if TAPS == codes.CUBIC else level,)
    return out


@triton.jit
def _with_tap(sums: tl.tuple, planes: tl.tuple, offset: tl.tensor, weight: tl.tensor) -> tl.tuple:
    out: tl.tuple = ()
    for channel in tl.static_range(len(sums)):
        out += (sums[channel] + _weighed(load(planes[channel] + offset), weight),)
    return out


@triton.jit
def _across(sums: tl.tuple, planes: tl.tuple, columns: tl.tuple, held: tl.tuple) -> tl.tuple:
    weights_ptr, pitch, span, stride_x = columns
    for tap in tl.static_range(len(held)):
        sums = _with_tap(sums, planes, tap * stride_x, held[tap])
    if len(held) == 0:
        for tap in range(span):
            sums = _with_tap(sums, planes, tap * stride_x, load(weights_ptr + tap * pitch))
    return sums


@triton.jit
def _end(ends_ptr: tl.tensor, line: tl.tensor, height: tl.tensor) -> tl.tensor:
    return tl.load(ends_ptr + tl.minimum(line, height - 1), line >= 0, other=0)


@triton.jit
def _step(steps_ptr: tl.tensor, step: tl.tensor, TAPS: tl.constexpr) -> tl.tuple:
    pairs_ptr = steps_ptr.to(tl.pointer_type(tl.int64)) + step * (TAPS // 2)
    out: tl.tuple = ()
    for n in tl.static_range(TAPS // 2):
        pair = tl.load(pairs_ptr + n)
        out += (pair.to(tl.int32), (pair >> 32).to(tl.int32))
    return out


@triton.jit
def _empty_sums(source_ptr: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """Those of uint8 start at a half, so that a shift rounds them."""
    if source_ptr.dtype.element_ty == tl.uint8:
        zero = tl.full(source_ptr.shape, 1 << 21, tl.int32)
    else:
        zero = tl.zeros(source_ptr.shape, tl.float32)
    sums: tl.tuple = ()
    for _ in tl.static_range(COUNT):
        sums += (zero,)
    return sums


@triton.jit
def _planes(source_ptr: tl.tensor, stride_c: tl.tensor, CHANNELS: tl.constexpr) -> tl.tuple:
    planes: tl.tuple = ()
    for channel in tl.static_range(CHANNELS):
        planes += (source_ptr + channel * stride_c,)
    return planes


@triton.jit
def _store_row(
    values: tl.tuple,
    at: tl.tensor,
    height: tl.tensor,
    target: tl.tuple,
    dtype: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """Store each channel of resized row `at`, which is padding if it is not within `height`."""
    out_ptr, x, shown, y_sign, top, out_width, out_pixels, drawn, numbers, noise_ptr = target
    y = (at - top) * y_sign + tl.zeros_like(x)
    place = y * out_width + x, x, y, out_pixels, shown & geometry.within(at, height)
    for channel in tl.static_range(len(values)):
        if dtype == tl.uint8:
            value = memory.stored(values[channel], 0, dtype, out_ptr, RECIPE)
        else:
            value = memory.narrow(values[channel], dtype).to(tl.float32)
        finishing.store_channel(
            out_ptr, value, place, drawn, numbers, noise_ptr, channel, dtype, RECIPE
        )


@triton.jit
def _down(
    source: tl.tuple,
    columns: tl.tuple,
    rows: tl.tuple,
    target: tl.tuple,
    SHRINKS: tl.constexpr,
    HELD: tl.constexpr,
    TAPS: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """Write resized rows `line` up to `stop`, with HELD weights in registers.

    `kept` has the channels of each of TAPS rows: the sums of the unfinished output rows if the
    image shrinks, and otherwise the last source rows.
    """
    source_ptr, stride_c, stride_y = source
    steps_ptr, ends_ptr, line, stop, height = rows
    dtype: tl.constexpr = source_ptr.dtype.element_ty
    C: tl.constexpr = RECIPE.channels
    blank = _empty_sums(source_ptr, C)
    held: tl.tuple = ()
    for tap in tl.static_range(HELD):
        held += (load(columns[0] + tap * columns[1]),)
    kept: tl.tuple = ()
    for _ in tl.static_range(TAPS):
        kept += blank
    if SHRINKS:
        at, row = line - (TAPS - 1), _end(ends_ptr, line - TAPS, height)
    else:
        at, row = line + 0, tl.maximum(_end(ends_ptr, line, height) - TAPS, 0)
    source_ptr += row * stride_y
    end = _end(ends_ptr, at, height)
    while at < stop:
        next_end = _end(ends_ptr, at + 1, height)
        while row < end:
            if SHRINKS:
                weights = _step(steps_ptr, row, TAPS)
            planes = _planes(source_ptr, stride_c, C)
            levels = _rounded(_across(blank, planes, columns, held), TAPS)
            added: tl.tuple = ()
            for n in tl.static_range(C * TAPS):
                if SHRINKS:
                    added += (kept[n] + _weighed(levels[n % C], weights[n // C]),)
                else:
                    added += ((kept + levels)[n + C],)
            kept = added
            source_ptr += stride_y
            row += 1
        if SHRINKS:
            sums, kept = kept[:C], kept[C:] + blank
        else:
            sums, own = blank, _step(steps_ptr, tl.minimum(tl.maximum(at, 0), height - 1), TAPS)
            for tap in tl.static_range(TAPS):
                more: tl.tuple = ()
                for channel in tl.static_range(C):
                    more += (sums[channel] + _weighed(kept[C * tap + channel], own[tap]),)
                sums = more
        if at >= line:
            _store_row(_rounded(sums, TAPS), at, height, target, dtype, RECIPE)
        at += 1
        end = next_end


@triton.jit
def _with_columns(
    sums: tl.tuple,
    source: tl.tuple,
    columns: tl.tuple,
    rows: tl.tuple,
    first: tl.tensor,
    COUNT: tl.constexpr,
    TAPS: tl.constexpr,
) -> tl.tuple:
    """Filter COUNT source columns down, from tap `first` on, and add them to a pixel's sums."""
    source_ptr, stride_c, stride_y = source
    across_ptr, pitch, _, stride_x = columns
    down_ptr, row_span = rows
    C: tl.constexpr = len(sums)
    source_ptr += first * stride_x
    lowered = _empty_sums(source_ptr, C * COUNT)
    for row in range(row_span):
        planes, weight = _planes(source_ptr, stride_c, C), tl.load(down_ptr + row)
        added: tl.tuple = ()
        for tap in tl.static_range(COUNT):
            added += _with_tap(lowered[C * tap : C * tap + C], planes, tap * stride_x, weight)
        lowered = added
        source_ptr += stride_y
    levels = _rounded(lowered, TAPS)
    for tap in tl.static_range(COUNT):
        factor = load(across_ptr + (first + tap) * pitch)
        more: tl.tuple = ()
        for channel in tl.static_range(C):
            more += (sums[channel] + levels[C * tap + channel] * factor,)
        sums = more
    return sums


@triton.jit
def down_first(
    work: tl.tuple, row_span: tl.tensor, TAPS: tl.constexpr, RECIPE: tl.constexpr
) -> None:
    """Write resized rows `at` up to `stop`, each from the `row_span` rows before its end."""
    source, columns, rows, target = work
    steps_ptr, ends_ptr, at, stop, height = rows
    while at < stop:
        row = tl.minimum(tl.maximum(at, 0), height - 1)
        above = source[0] + (tl.load(ends_ptr + row) - row_span) * source[2], source[1], source[2]
        weights = steps_ptr + row * row_span, row_span
        sums = _empty_sums(source[0], RECIPE.channels)
        grouped = columns[2] // TAPS * TAPS
        for tap in range(0, grouped, TAPS):
            sums = _with_columns(sums, above, columns, weights, tap, TAPS, TAPS)
        for tap in range(grouped, columns[2]):
            sums = _with_columns(sums, above, columns, weights, tap, 1, TAPS)
        _store_row(_rounded(sums, TAPS), at, height, target, tl.uint8, RECIPE)
        at += 1


@triton.jit
def by_span(
    work: tl.tuple,
    SHRINKS: tl.constexpr,
    HELD: tl.constexpr,
    TAPS: tl.constexpr,
    RECIPE: tl.constexpr,
) -> None:
    """Choose the loop for an image's count of taps, from HELD up."""
    source, columns, rows, target = work
    if HELD > TAPS + MORE_HELD:
        _down(source, columns, rows, target, SHRINKS, 0, TAPS, RECIPE)
    elif columns[2] <= HELD:
        _down(source, columns, rows, target, SHRINKS, HELD, TAPS, RECIPE)
    else:
        by_span(work, SHRINKS, HELD + 1, TAPS, RECIPE)
