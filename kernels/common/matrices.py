"""The matrices of warps, in plain arithmetic. Arrays, tensors, Numba and Triton all run this text,
so they round alike. Keep it free of calls, branches and constants that float32 cannot hold.

A matrix (a, b, c, d, e, f, g, h) sends a point of the result to its source,
((a x + b y + c) / w, (d x + e y + f) / w), with w = g x + h y + 1. A pixel's centre is at 0.5.
"""

from typing import Any

# An affine map's pixels see it in fixed point, with this many bits after the point. A sample's
# place between pixels keeps as many as a float32 has.
MATRIX_BITS, PART_BITS = 32, 23
MOST_STEP, MOST_START = 2.0**14, 2.0**29  # in pixels, so that no sum leaves 64 bits


def about(linear: Any, centre: Any, shift: Any) -> Any:
    """(a, b, c, d, e, f) for (a, b, d, e) around an (x, y), with the result moved by another."""
    a, b, d, e = linear
    x, y = -centre[0] - shift[0], -centre[1] - shift[1]
    return a, b, a * x + b * y + centre[0], d, e, d * x + e * y + centre[1]


def sheared(turn: Any, tilted: Any, tan_x: Any, cos_y: Any, scale: Any) -> Any:
    """(a, b, d, e) as torchvision's `affine` rounds them. `turn` is the angle's cosine and sine,
    and `tilted` those of the angle less the shear along y."""
    first, second = -tilted[0] * tan_x / cos_y - turn[1], -tilted[1] * tan_x / cos_y + turn[0]
    return second / scale, -first / scale, -(tilted[1] / cos_y) / scale, tilted[0] / cos_y / scale


def projected(corners: Any, tall: Any, wide: Any) -> Any:
    """The matrix that takes four (x, y), clockwise from the top left, to the image's corners.

    It is the adjugate of Heckbert's map from a square to a quadrilateral (1989).
    """
    x0, y0, x1, y1, x2, y2, x3, y3 = corners
    bent_x, bent_y = x0 - x1 + x2 - x3, y0 - y1 + y2 - y3
    i = (x1 - x2) * (y3 - y2) - (x3 - x2) * (y1 - y2)
    g, h = bent_x * (y3 - y2) - (x3 - x2) * bent_y, (x1 - x2) * bent_y - bent_x * (y1 - y2)
    a, b, c = (x1 - x0) * i + g * x1, (x3 - x0) * i + h * x3, x0 * i
    d, e, f = (y1 - y0) * i + g * y1, (y3 - y0) * i + h * y3, y0 * i
    w = a * e - b * d
    w = w + (w == 0) * (w + 0.0009765625)  # the origin may lie on the horizon
    across, down = wide - 1, tall - 1
    return (
        (e * i - f * h) * across / w,
        (c * h - b * i) * across / w,
        (b * f - c * e) * across / w,
        (f * g - d * i) * down / w,
        (a * i - c * g) * down / w,
        (c * d - a * f) * down / w,
        (d * h - e * g) / w,
        (b * g - a * h) / w,
    )


def is_convex(corners: Any) -> Any:
    """Whether four (x, y) all turn the same way, clockwise on the screen. Only then does
    `projected` keep the image in one piece."""
    x0, y0, x1, y1, x2, y2, x3, y3 = corners
    first = (x1 - x0) * (y2 - y1) > (y1 - y0) * (x2 - x1)
    second = (x2 - x1) * (y3 - y2) > (y2 - y1) * (x3 - x2)
    third = (x3 - x2) * (y0 - y3) > (y3 - y2) * (x0 - x3)
    return first & second & third & ((x0 - x3) * (y1 - y0) > (y0 - y3) * (x1 - x0))


def cubic_rise(taps: Any, part: Any) -> Any:
    """Pillow's cubic through four values is the second plus `part` times this."""
    back, onward = taps[0] - taps[1], taps[2] - taps[3]
    return taps[2] - taps[0] + part * (back + back + onward - part * (back + onward))
