"""Where each step sends a point. numpy, Numba and Triton all run this text, as they do `draws.py`.

A matrix has the eight entries that `matrices` describes, from a point of the result to its source.
Warps sample their pixels by it too. A size is (height, width), and values are finite float64.
"""

import math

from uniaug_gpu.kernels.common import codes, geometry
from uniaug_gpu.kernels.common.matrices import about, projected, sheared
from uniaug_gpu.kernels.formulas.vocabulary import (
    Floats,
    Ints,
    Numbers,
    Pointer,
    as_float32,
    cos_sin,
    finite,
    floor,
    load,
    maximum,
    may_hold,
    minimum,
    tan,
    to_int,
    where,
)


def _identity(zero: Floats) -> Numbers:
    return zero + 1.0, zero, zero, zero, zero + 1.0, zero, zero, zero


def _turn(degrees: Floats, centre: Numbers) -> Numbers:
    """Pillow's `rotate`, which rounds its cosine and sine."""
    cos, sin = cos_sin(-((degrees - floor(degrees / 360.0) * 360.0) * (math.pi / 180)))
    cos, sin = floor(cos * 1e15 + 0.5) / 1e15, floor(sin * 1e15 + 0.5) / 1e15
    zero = degrees - degrees
    return about((cos, sin, -sin, cos), centre, (zero, zero))


def _whole(value: Floats) -> Floats:
    return where(value < 0, -floor(-value), floor(value))


def _stretch(own: Numbers, more: Numbers, centre: Numbers, size: Numbers) -> Numbers:
    """Albumentations' affine map: it scales, turns, shears, and shifts by whole pixels."""
    cos, sin = cos_sin((own[0] - floor(own[0] / 360.0) * 360.0) * (math.pi / 180))
    across, down = own[1], where(own[2] == 0, own[1], own[2])
    tan_x, tan_y = tan(more[2] * (-math.pi / 180)), tan(more[3] * (-math.pi / 180))
    a, b = (cos - tan_x * sin) * across, (sin + tan_x * cos) * down
    d, e = (tan_y * cos - sin) * across, (tan_y * sin + cos) * down
    area = a * e - b * d
    x = where(own[3] != 0, _whole(more[0] * size[1]), floor(more[0]))
    y = where(own[3] != 0, _whole(more[1] * size[0]), floor(more[1]))
    return about((e / area, -b / area, -d / area, a / area), centre, (x, y))


def warp_matrix(op: Ints, own: Numbers, more: Numbers, centre: Numbers, size: Numbers) -> Numbers:
    """Of an op that all images share. `more` has its second slot's values, or zeros."""
    zero = own[0] - own[0]
    if op == codes.TOP_CORNERS:  # torchvision keeps these in float32
        a, b, c, d, e, f, g, h = projected(own + more, size[0], size[1])
        a, b, c, d = as_float32(a), as_float32(b), as_float32(c), as_float32(d)
        matrix = a, b, c, d, as_float32(e), as_float32(f), as_float32(g), as_float32(h)
    elif op == codes.ROTATE:  # into the middle of a larger frame, if `more` has its size
        a, b, c, d, e, f = _turn(own[0], centre)
        x = where(more[1] > 0, (size[1] - more[1]) * 0.5, zero)
        y = where(more[0] > 0, (size[0] - more[0]) * 0.5, zero)
        matrix = a, b, a * x + b * y + c, d, e, d * x + e * y + f, zero, zero
    elif op == codes.STRETCH:
        a, b, c, d, e, f = _stretch(own, more, centre, size)
        matrix = a, b, c, d, e, f, zero, zero
    else:
        angle, along_y = own[0] * (math.pi / 180), own[3] * (math.pi / 180)
        scale = minimum(maximum(own[1], zero + 1e-4), zero + 1e4)
        tan_x, cos_y = tan(own[2] * (math.pi / 180)), cos_sin(along_y)[0]
        linear = sheared(cos_sin(angle), cos_sin(angle - along_y), tan_x, cos_y, scale)
        a, b, c, d, e, f = about(linear, centre, (more[0], more[1]))
        matrix = a, b, c, d, e, f, zero, zero
    return matrix


def _translation(share: Floats, side: Floats, whole_pixels: Floats) -> Floats:
    pixels = minimum(maximum(share, -1.0), 1.0) * side
    return where(whole_pixels != 0, floor(pixels + 0.5), pixels)


def _of_op(op: Ints, amount: Floats, size: Numbers, whole_pixels: Floats) -> Numbers:
    """A flip, or whichever op of a policy each image drew."""
    zero = amount - amount
    a, b, c, d, e, f, _, _ = _identity(zero)
    if may_hold(op == codes.ROTATE):
        degrees = where(op == codes.ROTATE, amount, zero)
        a, b, c, d, e, f = _turn(degrees, (size[1] * 0.5, size[0] * 0.5))
    a, c = where(op == codes.HFLIP, -a, a), where(op == codes.HFLIP, size[1], c)
    e, f = where(op == codes.VFLIP, -e, e), where(op == codes.VFLIP, size[0], f)
    b, d = where(op == codes.SHEAR_X, amount, b), where(op == codes.SHEAR_Y, amount, d)
    c = where(op == codes.TRANSLATE_X, _translation(amount, size[1], whole_pixels), c)
    f = where(op == codes.TRANSLATE_Y, _translation(amount, size[0], whole_pixels), f)
    return a, b, c, d, e, f, zero, zero


def _on_axis(kind: Ints, start: Floats, length: Floats, side: Floats, result: Floats) -> Numbers:
    """The factor and the offset of a crop or a resize."""
    factor, offset = side / side, _whole(start)
    if kind == geometry.RESIZES:  # its box is forced into the image
        offset = minimum(maximum(offset, 0.0), side - 1.0)
        factor = minimum(maximum(_whole(length), 1.0), side - offset) / result
    elif kind == geometry.SCALES:
        factor = side / maximum(_whole(length), 1.0)
        offset = offset * factor
    return factor, offset


def _values(values: Pointer) -> Numbers:
    first, second = finite(load(values)), finite(load(values + 1))
    return first, second, finite(load(values + 2)), finite(load(values + 3))


def _of_warp(move: Pointer, ops: Pointer, values: Pointer, size: Numbers) -> Numbers:
    op, more_op = to_int(load(move + geometry.MOVE.op)), to_int(load(move + geometry.MOVE.more_op))
    zero = size[0] - size[0]
    more, centre = (zero, zero, zero, zero), (size[1] * 0.5, size[0] * 0.5)
    if more_op != 0:
        drawn, factor = _values(values + codes.VALUES), where(load(ops + 1) == more_op, 1, zero)
        more = drawn[0] * factor, drawn[1] * factor, drawn[2] * factor, drawn[3] * factor
    if load(move + geometry.MOVE.has_centre) != 0:
        centre_x = zero + load(move + geometry.MOVE.centre_x)
        centre = centre_x, zero + load(move + geometry.MOVE.centre_y)
    a, b, c, d, e, f, g, h = warp_matrix(op, _values(values), more, centre, size)
    drew = load(ops) == op
    a, b, c = where(drew, a, zero + 1.0), where(drew, b, zero), where(drew, c, zero)
    d, e, f = where(drew, d, zero), where(drew, e, zero + 1.0), where(drew, f, zero)
    return a, b, c, d, e, f, where(drew, g, zero), where(drew, h, zero)


def _forward(matrix: Numbers, size: Numbers) -> Numbers:
    """Its adjugate, with a divisor of 1 at the centre of a source of this size."""
    a, b, c, d, e, f, g, h = matrix
    per_x, per_y, rest = d * h - e * g, b * g - a * h, a * e - b * d
    scale = (per_x * size[1] + per_y * size[0]) * 0.5 + rest
    across = (e - f * h) / scale, (c * h - b) / scale, (b * f - c * e) / scale
    down = (f * g - d) / scale, (a - c * g) / scale, (c * d - a * f) / scale
    return across + down + (per_x / scale, per_y / scale, rest / scale)


def map_of(move: Pointer, ops: Pointer, values: Pointer, size: Numbers, result: Numbers) -> Numbers:
    """A `geometry.Map`. `ops` and `values` point at each image's slot of the move."""
    kind, zero = to_int(load(move + geometry.MOVE.kind)), size[0] - size[0]
    matrix = _identity(zero)
    if kind == geometry.WARPS:
        matrix = _of_warp(move, ops, values, size)
    elif kind == geometry.BY_OP:
        whole_pixels = zero + load(move + geometry.MOVE.whole_pixels)
        matrix = _of_op(to_int(load(ops)), finite(load(values)), size, whole_pixels)
    elif kind != geometry.STAYS:
        top, left, height, width = _values(values)
        a, c = _on_axis(kind, left, width, size[1], result[1])
        e, f = _on_axis(kind, top, height, size[0], result[0])
        matrix = a, zero, c, zero, e, f, zero, zero
    frame = result[1], result[0], zero + load(move + geometry.MOVE.frame)
    return _forward(matrix, size) + frame
