"""How each of the `samplers` draws a slot. numpy, Numba and Triton all run this text.

Keep to the words of `vocabulary.py`, and to the Python that all three take:

- `if` and `while` test what all images share. Choose for each image with `where`, and join such
  conditions with `&`, `|` and `~`. Triton's interpreter cannot join one of those to a comparison
  of shared floats, so use `to_int` or `per_image` on the floats first.
- A variable that a branch or a loop assigns keeps its type. See `per_image`.
- Triton has no `break`, and 3.6 cannot unpack into a nested tuple. It makes a float32 of a constant
  that is assigned to a name, so write constants where they are used.

A new sampler takes a record in `samplers.py`, and here a function and a branch of `sample`.
"""

import math

from uniaug_gpu.kernels.common import codes, samplers
from uniaug_gpu.kernels.common.matrices import is_convex, projected
from uniaug_gpu.kernels.formulas.vocabulary import (
    Flags,
    Floats,
    Ints,
    Numbers,
    OptionalPointer,
    Philox,
    Pointer,
    absolute,
    cos_sin,
    exp,
    floor,
    holds_for_any,
    load,
    log,
    maximum,
    may_hold,
    minimum,
    per_image,
    rint,
    shares,
    sqrt,
    to_int,
    where,
)

Drawn = tuple[Ints, tuple[Floats, Floats, Floats, Floats]]  # each image's op and its values


def _op_for_all(philox: Philox, field: Pointer) -> Ints:
    return to_int(per_image(philox, load(field)))


def _chain(
    philox: Philox,
    slot: int,
    row: Pointer,
    height: Floats,
    width: Floats,
    table: Pointer,
    live: OptionalPointer,
) -> Drawn:
    link = to_int(load(row + samplers.CHAIN.link))
    length = to_int(load(row + samplers.CHAIN.length))
    start = to_int(load(row + samplers.CHAIN.start))
    count, chains = load(row + samplers.CHAIN.chains), table + start
    if live is not None:
        if load(row + samplers.CHAIN.live) != 0:
            count, chains = load(live + start), live + start + 1
    pick = to_int(shares(philox, slot - link, 1)[0] * count)
    choice = chains + (pick * length + link) * samplers.CHOICE_WIDTH
    op = to_int(load(choice + samplers.CHOICE.op))
    chance, unit = load(choice + samplers.CHOICE.probability), load(choice + samplers.CHOICE.unit)
    low, high = load(choice + samplers.CHOICE.low), load(choice + samplers.CHOICE.high)
    is_either = load(choice + samplers.CHOICE.mix) == samplers.EITHER

    level, drawn_chance, gate, _ = shares(philox, slot, 0)
    value = where(is_either, where(level < 0.5, low, high), low + level * (high - low))
    if may_hold(unit != samplers.AS_IS):
        side = where(op == codes.TRANSLATE_Y, height, width)
        pixels = floor(absolute(value) * side + 1e-9)
        pixels = where(unit == samplers.PIXELS, value, where(value < 0, -pixels, pixels))
        value = where(unit == samplers.AS_IS, value, pixels / side)

    zero = per_image(philox, 0.0)
    x, y = zero, zero
    has_y = (op == codes.CUTOUT) | (op == codes.CUTMIX)
    has_x = has_y | (op == codes.NOISE)
    if may_hold(has_x):
        _, x_share, y_share, _ = shares(philox, slot, 1)
        x, y = where(has_x, x_share, zero), where(has_y, y_share, zero)
    applies = gate < where(chance < 0, drawn_chance, chance)
    return where(applies, op, codes.SKIP), (value, x, y, zero)


def _offset(philox: Philox, share: Floats, room: Floats, is_centred: Flags) -> Floats:
    """Where a box starts on one axis. Its `room` is negative if it is larger than the image."""
    if is_centred:
        offset = per_image(philox, where(room < 0, floor(room * 0.5 + 0.5), rint(room * 0.5)))
    else:
        offset = minimum(room, 0.0) + floor(share * (absolute(room) + 1.0))
    return offset


def _room(side: Floats, spare: Floats, padding: Ints) -> Floats:
    room = side + spare
    if padding == samplers.TO_SIZE:
        room = minimum(room, 0.0)
    elif padding == samplers.TO_MULTIPLE:
        room = side - floor(side / spare) * spare
    return room


def _box(philox: Philox, slot: int, row: Pointer, height: Floats, width: Floats) -> Drawn:
    top_share, left_share, _, _ = shares(philox, slot, 0)
    is_centred = load(row + samplers.BOX.centred) != 0
    corner = to_int(load(row + samplers.BOX.corner))
    if corner > 0:  # the least share, or very nearly the greatest
        is_centred = corner < 0
        top_share = per_image(philox, (corner - 1) // 2) * (1 - 1e-9)
        left_share = per_image(philox, (corner - 1) % 2) * (1 - 1e-9)
    padding = to_int(load(row + samplers.BOX.padding))
    down = _room(height, load(row + samplers.BOX.spare_y), padding)
    across = _room(width, load(row + samplers.BOX.spare_x), padding)
    if load(row + samplers.BOX.centred) == samplers.DOWNWARD:
        down, across = where(down > 0, down - 0.5, down), where(across > 0, across - 0.5, across)
    top = _offset(philox, top_share, down, is_centred)
    left = _offset(philox, left_share, across, is_centred)
    return _op_for_all(philox, row + samplers.BOX.op), (
        top - load(row + samplers.BOX.margin_y),
        left - load(row + samplers.BOX.margin_x),
        per_image(philox, load(row + samplers.BOX.height)),
        per_image(philox, load(row + samplers.BOX.width)),
    )


def _area(philox: Philox, slot: int, row: Pointer, height: Floats, width: Floats) -> Drawn:
    inset = per_image(philox, load(row + samplers.AREA.inset))
    box_height, box_width = per_image(philox, height), per_image(philox, width)
    found = box_height < 0  # for no image yet
    attempt, attempts = 0, to_int(load(row + samplers.AREA.attempts))
    searching = attempt < attempts
    while searching:
        attempt += 1
        scale_share, ratio_share, _, _ = shares(philox, slot, attempt)
        scale = scale_share * load(row + samplers.AREA.scale_span)
        area = height * width * (load(row + samplers.AREA.least_scale) + scale)
        log_ratio = ratio_share * load(row + samplers.AREA.log_ratio_span)
        ratio = exp(load(row + samplers.AREA.least_log_ratio) + log_ratio)
        tried_height, tried_width = rint(sqrt(area / ratio)), rint(sqrt(area * ratio))
        fits = (tried_height + inset <= height) & (tried_width + inset <= width)
        is_first_fit = fits & (minimum(tried_height, tried_width) + inset > 0) & ~found
        box_height = where(is_first_fit, tried_height, box_height)
        box_width = where(is_first_fit, tried_width, box_width)
        found = found | is_first_fit
        searching = (attempt < attempts) & holds_for_any(~found)

    top_share, left_share, gate, coin = shares(philox, slot, 0)
    top = floor(top_share * (height - box_height + 1.0))
    left = floor(left_share * (width - box_width + 1.0))
    if may_hold(~found):  # those get the largest centred box whose ratio is allowed
        least = load(row + samplers.AREA.least_ratio)
        most = load(row + samplers.AREA.most_ratio)
        cut_height = where(width / height < least, maximum(rint(width / least), 1.0), height)
        cut_width = where(width / height > most, maximum(rint(height * most), 1.0), width)
        box_height = where(found, box_height, cut_height)
        box_width = where(found, box_width, cut_width)
        top = where(found, top, floor((height - cut_height) * 0.5))
        left = where(found, left, floor((width - cut_width) * 0.5))

    op = to_int(load(row + samplers.AREA.op))
    other_op = to_int(load(row + samplers.AREA.other_op))
    op = where((other_op > 0) & (coin < 0.5), other_op, op)
    applies = (gate < load(row + samplers.AREA.chance)) & (found | (inset == 0))
    return where(applies, op, codes.SKIP), (top, left, box_height, box_width)


def _weighted(weights: Pointer, first: Floats, second: Floats, third: Floats) -> Floats:
    return first * load(weights) + second * load(weights + 1) + third * load(weights + 2)


def _normal_pair(radius_share: Floats, angle_share: Floats) -> tuple[Floats, Floats]:
    """Box and Muller's transform."""
    radius = sqrt(-2.0 * log(1.0 - radius_share))
    cos, sin = cos_sin(angle_share * math.tau)
    return radius * cos, radius * sin


def _deviates(philox: Philox, slot: int, row: Pointer) -> Drawn:
    uniform = shares(philox, slot, 0)
    first, second = _normal_pair(uniform[0], uniform[1])
    third, _ = _normal_pair(uniform[2], uniform[3])
    weights = row + samplers.DEVIATES.weights
    return _op_for_all(philox, row + samplers.DEVIATES.op), (
        _weighted(weights, first, second, third),
        _weighted(weights + 3, first, second, third),
        _weighted(weights + 6, first, second, third),
        per_image(philox, 0.0),
    )


def _ranges(philox: Philox, slot: int, row: Pointer, height: Floats, width: Floats) -> Drawn:
    uniform, ends = shares(philox, slot, 0), row + samplers.RANGES.ends
    first = load(ends) + uniform[0] * load(ends + 1)
    second = load(ends + 2) + uniform[1] * load(ends + 3)
    third = load(ends + 4) + uniform[2] * load(ends + 5)
    fourth = load(ends + 6) + uniform[3] * load(ends + 7)
    if load(row + samplers.RANGES.in_pixels) != 0:  # adding 0.0 turns -0.0 into 0.0
        first, second = rint(first * width) + 0.0, rint(second * height) + 0.0
        third, fourth = rint(third * width) + 0.0, rint(fourth * height) + 0.0
    return _op_for_all(philox, row + samplers.RANGES.op), (first, second, third, fourth)


def _corners(philox: Philox, slot: int, row: Pointer, height: Floats, width: Floats) -> Drawn:
    link = to_int(load(row + samplers.CORNERS.link))
    distortion = load(row + samplers.CORNERS.distortion)
    # Each corner moves inward by a whole number of pixels that is less than these.
    reach_x = floor(distortion * floor(width * 0.5)) + 1.0
    reach_y = floor(distortion * floor(height * 0.5)) + 1.0
    right, bottom = width - 1.0, height - 1.0
    upper, lower = shares(philox, slot - link, 0), shares(philox, slot - link, 1)
    x0, y0 = floor(upper[0] * reach_x), floor(upper[1] * reach_y)  # clockwise from the top left
    x1, y1 = right - floor(upper[2] * reach_x), floor(upper[3] * reach_y)
    x2, y2 = right - floor(lower[0] * reach_x), bottom - floor(lower[1] * reach_y)
    x3, y3 = floor(lower[2] * reach_x), bottom - floor(lower[3] * reach_y)
    applies = shares(philox, slot - link, 2)[0] < load(row + samplers.CORNERS.chance)
    if may_hold(applies):
        applies = applies & is_convex((x0, y0, x1, y1, x2, y2, x3, y3))
    if link == 0:
        values = x0, y0, x1, y1
    else:
        values = x2, y2, x3, y3
    return where(applies, to_int(load(row + samplers.CORNERS.op)), codes.SKIP), values


def _inset(radius_share: Floats, angle_share: Floats, spread: Floats) -> Numbers:
    x, y = _normal_pair(radius_share, angle_share)
    x, y = absolute(x) * spread, absolute(y) * spread
    return x - floor(x / 0.32) * 0.32, y - floor(y / 0.32) * 0.32


def _longer(first: Numbers, second: Numbers) -> Floats:
    """The length of the longer of two vectors, in whole pixels."""
    squares = (
        first[0] * first[0] + first[1] * first[1],
        second[0] * second[0] + second[1] * second[1],
    )
    return maximum(floor(sqrt(maximum(squares[0], squares[1]))), 2.0)


def _landing(matrix: Numbers, x: Floats, y: Floats, zoom: Numbers) -> Numbers:
    """The matrix counts from a pixel's centre, and a corner from the image's."""
    a, b, c, d, e, f, g, h = matrix
    x, y = x - 0.5, y - 0.5
    below = g * x + h * y + 1.0
    return (a * x + b * y + c) / below * zoom[0] + 0.5, (d * x + e * y + f) / below * zoom[1] + 0.5


def _insets(philox: Philox, slot: int, row: Pointer, height: Floats, width: Floats) -> Drawn:
    link, zero = to_int(load(row + samplers.INSETS.link)), per_image(philox, 0.0)
    upper, lower = shares(philox, slot - link, 0), shares(philox, slot - link, 1)
    spread = shares(philox, slot - link, 2)[0] * load(row + samplers.INSETS.span)
    spread = spread + load(row + samplers.INSETS.least)
    first, second = _inset(upper[0], upper[1], spread), _inset(upper[2], upper[3], spread)
    third, fourth = _inset(lower[0], lower[1], spread), _inset(lower[2], lower[3], spread)
    x0, y0, x1, y1 = (
        first[0] * width,
        first[1] * height,
        (1 - second[0]) * width,
        second[1] * height,
    )
    x2, y2 = (1 - third[0]) * width, (1 - third[1]) * height
    x3, y3 = fourth[0] * width, (1 - fourth[1]) * height
    matrix = projected((x0, y0, x1, y1, x2, y2, x3, y3), zero + height + 1, zero + width + 1)
    zoom_x = width / _longer((x1 - x0, y1 - y0), (x2 - x3, y2 - y3))
    zoom = zoom_x, height / _longer((x3 - x0, y3 - y0), (x2 - x1, y2 - y1))
    right, bottom = zero + width - 1, zero + height - 1
    top = _landing(matrix, zero, zero, zoom) + _landing(matrix, right, zero, zoom)
    values = _landing(matrix, right, bottom, zoom) + _landing(matrix, zero, bottom, zoom)
    applies = is_convex(top + values) & (_farthest(top) + _farthest(values) < 65536.0)
    if link == 0:
        values = top
    return where(applies, to_int(load(row + samplers.INSETS.op)), codes.SKIP), values


def _farthest(points: Numbers) -> Floats:
    first = maximum(absolute(points[0]), absolute(points[1]))
    return maximum(first, maximum(absolute(points[2]), absolute(points[3])))


def _scaled_side(side: Floats, factor: Floats, divisor: Floats) -> Floats:
    return minimum(maximum(floor(side * factor / divisor + 1e-9), 1.0), 65536.0)


def _scaled(philox: Philox, slot: int, row: Pointer, height: Floats, width: Floats) -> Drawn:
    top_share, left_share, factor_share, _ = shares(philox, slot, 0)
    factor = load(row + samplers.SCALED.least) + factor_share * load(row + samplers.SCALED.span)
    divisor, factor_of = per_image(philox, 1.0), to_int(load(row + samplers.SCALED.of))
    if factor_of == samplers.FITTED:
        fit_y = load(row + samplers.SCALED.fit_height) / height
        fit_x = load(row + samplers.SCALED.fit_width) / width
        factor = factor * minimum(fit_y, fit_x)
    elif factor_of == samplers.SHORT_SIDE:
        factor, divisor = floor(factor), per_image(philox, minimum(height, width))
    new_height = _scaled_side(height, factor, divisor)
    new_width = _scaled_side(width, factor, divisor)
    is_centred = load(row + samplers.SCALED.centred) != 0
    top = _offset(philox, top_share, new_height - load(row + samplers.SCALED.height), is_centred)
    left = _offset(philox, left_share, new_width - load(row + samplers.SCALED.width), is_centred)
    return _op_for_all(philox, row + samplers.SCALED.op), (top, left, new_height, new_width)


def sample(
    philox: Philox,
    slot: int,
    row: Pointer,
    height: Floats,
    width: Floats,
    table: Pointer,
    live: OptionalPointer,
) -> Drawn:
    """What the sampler in `row` draws for images of this size, whatever its gates say."""
    kind, zero = load(row + samplers.HEADER.kind), per_image(philox, 0.0)
    op, values = to_int(zero), (zero, zero, zero, zero)
    if kind == samplers.DRAW_CHAIN:
        op, values = _chain(philox, slot, row, height, width, table, live)
    elif kind == samplers.DRAW_BOX:
        op, values = _box(philox, slot, row, height, width)
    elif kind == samplers.DRAW_AREA:
        op, values = _area(philox, slot, row, height, width)
    elif kind == samplers.DRAW_DEVIATES:
        op, values = _deviates(philox, slot, row)
    elif kind == samplers.DRAW_RANGES:
        op, values = _ranges(philox, slot, row, height, width)
    elif kind == samplers.DRAW_CORNERS:
        op, values = _corners(philox, slot, row, height, width)
    elif kind == samplers.DRAW_SCALED:
        op, values = _scaled(philox, slot, row, height, width)
    elif kind == samplers.DRAW_INSETS:
        op, values = _insets(philox, slot, row, height, width)
    return op, values


def gates_are_open(philox: Philox, slot: int, row: Pointer, table: Pointer) -> Flags:
    """Whether every container around the slot lets an image through."""
    gates = table + to_int(load(row + samplers.HEADER.gates))
    remaining = to_int(load(row + samplers.HEADER.gate_count))
    are_open = per_image(philox, 0.0) == 0  # for every image so far
    while (remaining > 0) & may_hold(are_open):
        remaining = remaining - 1
        gate = gates + remaining * samplers.GATE_WIDTH
        first_slot = slot - to_int(load(gate + samplers.GATE.slots_back))
        block = samplers.FIRST_GATE_BLOCK + to_int(load(gate + samplers.GATE.depth))
        share = shares(philox, first_slot + to_int(load(gate + samplers.GATE.step)), block)[0]
        others = to_int(load(gate + samplers.GATE.steps))
        if others > 0:
            rank, step = per_image(philox, 0.0), per_image(philox, load(gate + samplers.GATE.step))
            while others > 0:
                others = others - 1
                other = shares(philox, first_slot + others, block)[0]
                is_earlier = (other < share) | ((other == share) & (step > others))
                rank = where(is_earlier, rank + 1.0, rank)
            share = rank
        low, high = load(gate + samplers.GATE.low), load(gate + samplers.GATE.high)
        are_open = are_open & (low <= share) & (share < high)
    return are_open


# A compiled kernel cannot raise, and would skip the slots of a sampler that has no branch.
for _kind in samplers.KINDS:
    if f"DRAW_{_kind.__name__.upper()}" not in sample.__code__.co_names:
        raise NotImplementedError(f"`sample` has no branch for the sampler {_kind.__name__}")
