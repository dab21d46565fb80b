"""Takes boxes and keypoints through a table of maps. torch, Numba and Triton all run this text,
as they do `draws.py`.

`maps` points at the first `geometry.Map` of each object's image, and there are `count` of them.
A quad is the four x, or the four y, of a box's corners.
"""

from uniaug_gpu.kernels.common import geometry
from uniaug_gpu.kernels.formulas.vocabulary import (
    Flags,
    Floats,
    Ints,
    Numbers,
    Pointer,
    absolute,
    as_float64,
    holds_for_any,
    load,
    maximum,
    minimum,
    store,
    to_int,
    where,
)


def _matrix(row: Pointer) -> Numbers:
    across, down = (load(row), load(row + 1), load(row + 2)), (load(row + 3), load(row + 4))
    return across + down + (load(row + 5), load(row + 6), load(row + 7), load(row + 8))


def _frame(row: Pointer) -> Numbers:
    width, height = load(row + geometry.MAP.width), load(row + geometry.MAP.height)
    return width, height, load(row + geometry.MAP.frame)


def _mapped(matrix: Numbers, x: Floats, y: Floats) -> Numbers:
    """x, y and the divisor. A point that passes a perspective's horizon ends far away."""
    a, b, c, d, e, f, g, h, i = matrix
    divisor = g * x + h * y + i
    factor = 1.0 / maximum(divisor, i - i + 1e-4)
    return (a * x + b * y + c) * factor, (d * x + e * y + f) * factor, divisor


def _mapped_quads(matrix: Numbers, xs: Numbers, ys: Numbers) -> Numbers:
    """The two quads, and the least divisor."""
    first, second = _mapped(matrix, xs[0], ys[0]), _mapped(matrix, xs[1], ys[1])
    third, fourth = _mapped(matrix, xs[2], ys[2]), _mapped(matrix, xs[3], ys[3])
    return (
        (first[0], second[0], third[0], fourth[0]),
        (first[1], second[1], third[1], fourth[1]),
        _least((first[2], second[2], third[2], fourth[2])),
    )


def _least(quad: Numbers) -> Floats:
    return minimum(minimum(quad[0], quad[1]), minimum(quad[2], quad[3]))


def _most(quad: Numbers) -> Floats:
    return maximum(maximum(quad[0], quad[1]), maximum(quad[2], quad[3]))


def _either(condition: Flags, first: Numbers, second: Numbers) -> Numbers:
    front = where(condition, first[0], second[0]), where(condition, first[1], second[1])
    back = where(condition, first[2], second[2]), where(condition, first[3], second[3])
    return front + back


def _is_upright(quad: Numbers) -> Flags:
    """Whether each corner lies at one of its two ends, to a thousandth of a pixel."""
    least, most = _least(quad), _most(quad)
    front = minimum(quad[0] - least, most - quad[0]), minimum(quad[1] - least, most - quad[1])
    back = minimum(quad[2] - least, most - quad[2]), minimum(quad[3] - least, most - quad[3])
    return _most(front + back) < 1e-3


def _bounds(matrix: Numbers, xs: Numbers, ys: Numbers, outline: Numbers) -> Numbers:
    """A box's corners after a map, and then its ends: where those and its outline agree."""
    left, top, right, bottom = outline
    hull = _mapped_quads(matrix, (left, right, right, left), (top, top, bottom, bottom))
    xs, ys, divisor = _mapped_quads(matrix, xs, ys)
    xs, ys = _either(divisor < 1e-4, hull[0], xs), _either(divisor < 1e-4, hull[1], ys)
    left, top = maximum(_least(xs), _least(hull[0])), maximum(_least(ys), _least(hull[1]))
    right, bottom = minimum(_most(xs), _most(hull[0])), minimum(_most(ys), _most(hull[1]))
    return xs, ys, (left, top, right, bottom)


def _keeps_axes(matrix: Numbers) -> Flags:
    return (
        (matrix[1] == 0) & (matrix[3] == 0) & (matrix[6] == 0) & (matrix[7] == 0) & (matrix[8] == 1)
    )


def _scaled(matrix: Numbers, outline: Numbers) -> Numbers:
    """The same ends, for an upright box and a map that keeps the axes."""
    first_x, last_x = matrix[0] * outline[0] + matrix[2], matrix[0] * outline[2] + matrix[2]
    first_y, last_y = matrix[4] * outline[1] + matrix[5], matrix[4] * outline[3] + matrix[5]
    low = minimum(first_x, last_x), minimum(first_y, last_y)
    return low + (maximum(first_x, last_x), maximum(first_y, last_y))  # noqa: RUF005


def _clipped(low: Floats, high: Floats, side: Floats, clips: Flags) -> Numbers:
    first = where(clips, minimum(maximum(low, side - side), side), low)
    return first, maximum(where(clips, minimum(high, side), high), first)


def _area(polygon: Pointer, vertices: Ints, zero: Floats) -> Floats:
    last = polygon + 2 * maximum(vertices - 1, 0)
    x, y, total, at = load(last), load(last + 1), zero, 0
    while holds_for_any(vertices > at):
        next_x, next_y = load(polygon + 2 * at), load(polygon + 2 * at + 1)
        total = where(vertices > at, total + (x - next_x) * (y + next_y), total)
        x, y, at = next_x, next_y, at + 1
    return absolute(total)


def _add_vertex(polygon: Pointer, vertices: Ints, x: Floats, y: Floats, wanted: Flags) -> Ints:
    fits = wanted & (vertices < geometry.MOST_VERTICES)
    store(polygon + 2 * vertices, x, fits)
    store(polygon + 2 * vertices + 1, y, fits)
    return vertices + to_int(fits)


def _cut(polygon: Pointer, vertices: Ints, out: Pointer, line: Numbers) -> Ints:
    """Write the part of a convex polygon where a x + b y + c is not negative, as Sutherland and
    Hodgman do. Return its number of vertices."""
    a, b, c = line
    last = polygon + 2 * maximum(vertices - 1, 0)
    x, y, kept, at = load(last), load(last + 1), vertices - vertices, 0
    while holds_for_any(vertices > at):
        next_x, next_y = load(polygon + 2 * at), load(polygon + 2 * at + 1)
        depth, next_depth = a * x + b * y + c, a * next_x + b * next_y + c
        stays, next_stays = depth > -1e-9, next_depth > -1e-9
        crosses = (vertices > at) & (stays != next_stays)
        part = depth / where(crosses, depth - next_depth, c - c + 1.0)
        kept = _add_vertex(out, kept, x + part * (next_x - x), y + part * (next_y - y), crosses)
        kept = _add_vertex(out, kept, next_x, next_y, (vertices > at) & next_stays)
        x, y, at = next_x, next_y, at + 1
    return kept


def _within_frame(polygon: Pointer, vertices: Ints, width: Floats, height: Floats) -> Ints:
    """It goes back and forth between the two halves of its room, and so ends where it began."""
    edge = 0
    while edge < 4:
        is_far, is_down = edge % 2, edge // 2
        sign, side = width - width + (1 - 2 * is_far), width * (1 - is_down) + height * is_down
        line = sign * (1 - is_down), sign * is_down, side * is_far
        source = polygon + 2 * geometry.MOST_VERTICES * is_far
        vertices = _cut(source, vertices, polygon + 2 * geometry.MOST_VERTICES * (1 - is_far), line)
        edge += 1
    return vertices


def _visible_share(maps: Pointer, count: int, xs: Numbers, ys: Numbers, polygon: Pointer) -> Floats:
    """Of the part of a box that was in its image. Every frame cuts it as a polygon."""
    zero = xs[0] - xs[0]
    always = zero == 0
    vertices = _add_vertex(polygon, to_int(zero != 0), xs[0], ys[0], always)
    vertices = _add_vertex(polygon, vertices, xs[1], ys[1], always)
    vertices = _add_vertex(polygon, vertices, xs[2], ys[2], always)
    vertices = _add_vertex(polygon, vertices, xs[3], ys[3], always)
    share, number = zero + 1.0, 0
    while number < count:
        row, at = maps + number * geometry.MAP_WIDTH, 0
        while holds_for_any(vertices > at):
            x, y, _ = _mapped(_matrix(row), load(polygon + 2 * at), load(polygon + 2 * at + 1))
            store(polygon + 2 * at, x, vertices > at)
            store(polygon + 2 * at + 1, y, vertices > at)
            at += 1
        before, frame = _area(polygon, vertices, zero), _frame(row)
        vertices = _within_frame(polygon, vertices, frame[0], frame[1])
        if number > 0:
            share = share * _area(polygon, vertices, zero) / maximum(before, zero + 1e-12)
        number += 1
    return share


def _read_box(box: Pointer, is_rotated: Ints) -> Numbers:
    x, y = as_float64(load(box)), as_float64(load(box + 1))
    next_x, next_y = as_float64(load(box + 2)), as_float64(load(box + 3))
    xs, ys = (x, next_x, next_x, x), (y, y, next_y, next_y)
    if is_rotated != 0:
        xs = x, next_x, as_float64(load(box + 4)), as_float64(load(box + 6))
        ys = y, next_y, as_float64(load(box + 5)), as_float64(load(box + 7))
    return xs, ys


def _write_quad(out: Pointer, quad: Numbers, is_gone: Flags, is_real: Flags) -> None:
    store(out, quad[0], is_real)
    store(out + 2, where(is_gone, quad[0], quad[1]), is_real)
    store(out + 4, where(is_gone, quad[0], quad[2]), is_real)
    store(out + 6, where(is_gone, quad[0], quad[3]), is_real)


def move_box(
    maps: Pointer,
    count: int,
    box: Pointer,
    out: Pointer,
    polygon: Pointer,
    settings: Numbers,
    is_real: Flags,
) -> None:
    """A box is x1, y1, x2, y2, or if it is rotated, its four corners. `settings` say whether it is,
    whether frames clip it, and the least share of it that must stay visible.

    Its own corners go through the maps, so that it does not swell from warp to warp. So does its
    upright outline, which each frame clips. The box is where the two agree.
    """
    is_rotated = settings[0]
    given_xs, given_ys = _read_box(box, is_rotated)
    xs, ys, zero = given_xs, given_ys, given_xs[0] - given_xs[0]
    clips, least_share = zero + settings[1] != 0, zero + settings[2]
    left, top, right, bottom = _least(xs), _least(ys), _most(xs), _most(ys)
    has_area, is_gone = (right > left) & (bottom > top), zero != 0
    is_upright = zero + is_rotated == 0
    was_cut, needs_share, number = zero != 0, least_share > 0, 0
    while number < count:
        matrix = _matrix(maps + number * geometry.MAP_WIDTH)
        width, height, frame = _frame(maps + number * geometry.MAP_WIDTH)
        was_empty = (left == right) | (top == bottom)
        if holds_for_any(~(is_upright & _keeps_axes(matrix))):
            xs, ys, ends = _bounds(matrix, xs, ys, (left, top, right, bottom))
            is_upright = _is_upright(xs) & _is_upright(ys) & (zero + is_rotated == 0)
        else:
            ends = _scaled(matrix, (left, top, right, bottom))
        low_x, low_y, high_x, high_y = ends
        is_clipped = clips | (frame == geometry.CONFINES)
        left, right = _clipped(low_x, high_x, width, is_clipped)
        top, bottom = _clipped(low_y, high_y, height, is_clipped)
        was_cut = was_cut | (low_x < 0) | (low_y < 0) | (high_x > width) | (high_y > height)
        x, y = (low_x + high_x) * 0.5, (low_y + high_y) * 0.5
        holds_centre = (x > 0) & (y > 0) & (x < width) & (y < height)
        is_gone = is_gone | ((frame == geometry.KEEPS_CENTRES) & ~holds_centre)
        # What left the frame is a line along its edge, and no turn may give that an area again.
        is_point = is_gone | (was_empty & (right > left) & (bottom > top))
        right, bottom = where(is_point, left, right), where(is_point, top, bottom)
        xs = _either(is_upright, (left, right, right, left), xs)
        ys = _either(is_upright, (top, top, bottom, bottom), ys)
        needs_share = needs_share | (is_clipped & ~is_upright)
        number += 1

    needs_share = needs_share & was_cut & has_area
    if holds_for_any(needs_share):
        share = _visible_share(maps, count, given_xs, given_ys, polygon)
        is_gone = is_gone | (needs_share & (share < maximum(least_share - 1e-9, zero + 1e-9)))
    if is_rotated != 0:
        _write_quad(out, xs, is_gone, is_real)
        _write_quad(out + 1, ys, is_gone, is_real)
    else:
        is_point = is_gone & (right > left) & (bottom > top)
        store(out, left, is_real)
        store(out + 1, top, is_real)
        store(out + 2, where(is_point, left, right), is_real)
        store(out + 3, where(is_point, top, bottom), is_real)


def move_keypoint(
    maps: Pointer, count: int, point: Pointer, out: Pointer, to_twin: Ints, is_real: Flags
) -> None:
    """In a mirrored image it is written `to_twin` points further on."""
    x, y = as_float64(load(point)), as_float64(load(point + 1))
    is_mirrored, number = load(maps + geometry.MAP.width) < 0, 0  # for no image yet
    while number < count:
        matrix = _matrix(maps + number * geometry.MAP_WIDTH)
        width, height, frame = _frame(maps + number * geometry.MAP_WIDTH)
        x, y, _ = _mapped(matrix, x, y)
        is_inside = (x >= 0) & (y >= 0) & (x <= width) & (y <= height) & (width * height > 0)
        is_gone = (frame == geometry.CONFINES) & ~is_inside
        x, y = where(is_gone, geometry.NAN, x), where(is_gone, geometry.NAN, y)
        a, b, c, d, e, f, g, h, i = matrix
        determinant = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
        is_mirrored, number = is_mirrored != (determinant < 0), number + 1
    place = out + 2 * to_twin * to_int(is_mirrored)
    store(place, x, is_real)
    store(place + 1, y, is_real)
