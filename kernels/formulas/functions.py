"""The functions of a formula that are no single instruction. They are written once, from basic
operations, so they vectorise and round alike everywhere.

The polynomials are those of Moshier's Cephes library. `docs/guides/formulas.md` states the errors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from uniaug_gpu.kernels.formulas.expressions import Operand, Value, where

_WHOLE = 2.0**23  # a float32 of this size has no bits for a fraction
_EXP = 1.9875691500e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 1.6666665459e-1, 0.5
_LOG = (
    *(7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1),
    *(-1.6668057665e-1, 2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1),
)
_SIN = -1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1
_COS = 2.443315711809948e-5, -1.388731625493765e-3, 4.166664568298827e-2
_ATAN = 8.05374449538e-2, -1.38776856032e-1, 1.99777106478e-1, -3.33329491539e-1
# Constants in parts whose products with small whole numbers are exact.
_LN_2 = 0.693359375, -2.12194440e-4
_QUARTER_TURN = 1.5703125, 4.837512969970703e-4, 7.549533620476723e-8, 2.563344068257090e-12


def minimum(first: Value, second: Operand) -> Value:
    return where(first > second, second, first)


def maximum(first: Value, second: Operand) -> Value:
    return where(first < second, second, first)


def clamp(x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    """NaN stays."""
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


def floor(x: Value) -> Value:
    return x.then("floor")


def ceil(x: Value) -> Value:
    return -floor(-x)


def trunc(x: Value) -> Value:
    return where(x < 0, ceil(x), floor(x))


def near_whole(x: Value) -> Value:
    """`rounded`, for less than 2^22 either way."""
    return ((x + 1.5 * _WHOLE) - 1.5 * _WHOLE).then("no_gradient")


def rounded(x: Value) -> Value:
    """Half to even."""
    size = where(abs(x) < _WHOLE, (abs(x) + _WHOLE) - _WHOLE, abs(x))
    return where(x < 0, -size, size).then("no_gradient")


def sign(x: Value) -> Value:
    return where(x > 0, 1, where(x < 0, -1, 0))


def remainder(x: Value, divisor: Operand) -> Value:
    return x - floor(x / divisor) * divisor


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def _scaled_exp(rest: Value, doublings: Value) -> Value:
    """e^rest * 2^doublings, in two steps so that it may end as a subnormal or an infinity."""
    half = floor(doublings * 0.5)
    near_one = _polynomial(rest, _EXP) * (rest * rest) + rest + 1
    return near_one * half.then("power_of_two") * (doublings - half).then("power_of_two")


def exp(x: Value) -> Value:
    x = clamp(x, -104, 89)
    doublings = near_whole(x * math.log2(math.e))
    return _scaled_exp(x - doublings * _LN_2[0] - doublings * _LN_2[1], doublings)


def _log_parts(x: Value) -> tuple[Value, Value]:
    """The nearest power of two, and the logarithm of the rest. Only a finite x > 0 counts."""
    x = where((x > 0) & (x < math.inf), x, 1)  # so that gradients stay finite
    is_tiny = x < 2.0**-126
    x = where(is_tiny, x * 2.0**24, x)
    doublings = x.then("exponent")
    rest = x * (1 - doublings).then("power_of_two") * 0.5
    is_high = rest > math.sqrt(2)
    rest = where(is_high, rest * 0.5, rest) - 1
    square = rest * rest
    logarithm = rest + (_polynomial(rest, _LOG) * rest * square - 0.5 * square)
    return doublings + is_high - is_tiny * 24, logarithm


def log(x: Value) -> Value:
    doublings, rest = _log_parts(x)
    usual = (rest + doublings * _LN_2[1]) + doublings * _LN_2[0]
    return where(x > 0, where(x < math.inf, usual, x), where(x.equals(0), -math.inf, math.nan))


def whole_power(x: Value, exponent: int) -> Value:
    if exponent < 0:
        return 1 / whole_power(x, -exponent)
    if exponent < 2:
        return x if exponent else x.builder.number(1)
    half = whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def power(x: Value, exponent: Value) -> Value:
    """The exponent is cut in two, since the product of its first 12 bits is exact."""
    doublings, rest = _log_parts(abs(x))
    exponent = clamp(exponent, -1e30, 1e30)
    spread = exponent * 4097
    high = spread - (spread - exponent)
    exact, inexact = high * doublings, exponent * rest
    whole = near_whole(clamp(exact + inexact * math.log2(math.e), -252, 252))
    rest = ((exact - whole) + (exponent - high) * doublings) * math.log(2) + inexact
    size = _scaled_exp(clamp(rest, -1, 1), whole)
    is_extreme = x.equals(0) | abs(x).equals(math.inf)
    grows = (x.equals(0) & (exponent < 0)) | (~x.equals(0) & (exponent > 0))
    size = where(is_extreme, where(grows, math.inf, 0), size)
    odd = remainder(exponent, 2)
    signed = where(odd.equals(0), size, where(odd.equals(1), -size, math.nan))
    return where(exponent.equals(0), 1, where(x >= 0, size, where(x < 0, signed, x)))


def _sine(x: Value, more_quarters: int) -> Value:
    quarters = near_whole(x * (2 / math.pi))
    for part in _QUARTER_TURN:
        x = x - quarters * part
    x = clamp(x, -1, 1)  # a huge angle has lost its meaning, and must still give a sine's range
    square, quadrant = x * x, quarters + more_quarters
    quadrant = quadrant - 4 * floor(quadrant * 0.25)
    sine = _polynomial(square, _SIN) * square * x + x
    cosine = _polynomial(square, _COS) * square * square - 0.5 * square + 1
    size = where(quadrant.equals(1) | quadrant.equals(3), cosine, sine)
    return where(quadrant > 1, -size, size)


def sin(x: Value) -> Value:
    return _sine(x, 0)


def cos(x: Value) -> Value:
    return _sine(x, 1)


def atan2(y: Value, x: Value) -> Value:
    """A zero counts as positive."""
    is_steep = abs(y) > abs(x)
    short, long = where(is_steep, abs(x), abs(y)), where(is_steep, abs(y), abs(x))
    is_far = short > long * math.tan(math.pi / 8)
    below = where(is_far, short + long, where(long.equals(0), 1, long))
    ratio = where(is_far, short - long, short) / below
    square = ratio * ratio
    angle = _polynomial(square, _ATAN) * square * ratio + ratio + is_far * (math.pi / 4)
    angle = where(is_steep, math.pi / 2 - angle, angle)
    angle = where(x < 0, math.pi - angle, angle)
    return where(y < 0, -angle, angle)
