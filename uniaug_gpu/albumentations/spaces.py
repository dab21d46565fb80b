"""OpenCV's 8-bit colour spaces, as parts of formulas. All values are levels from 0 to 255."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from uniaug_gpu.kernels.formulas.tracing import Pixel

Colour = Sequence[Any]
# From linear sRGB to XYZ, as fractions of D65's white.
_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / np.array([[0.950456], [1], [1.088754]])


def to_level(value: Any, pixel: Pixel) -> Any:
    level = pixel.near_whole(value.clamp(0, pixel.top) * (255 / pixel.top))
    return torch.where(pixel.top == 255, value, level)


def from_level(level: Any, pixel: Pixel) -> Any:
    """uint8 is rounded and clamped as it is stored."""
    value = pixel.near_whole(level.clamp(0, 255)) * (pixel.top / 255)
    return torch.where(pixel.top == 255, level, value)


def _shifted(value: Any, bits: int) -> Any:
    return torch.floor(value * 2.0**-bits + 0.5)


def luma(colour: Colour) -> Any:
    """Not yet rounded."""
    return (colour[0] * 9798 + colour[1] * 19235 + colour[2] * 3735) * 2.0**-15


def to_hsv(colour: Colour, pixel: Pixel) -> Colour:
    """The hue is from 0 to 179. OpenCV divides by tables of reciprocals with 12 bits."""
    red, green, blue = colour
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    lead = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    lead = torch.where(value == red, green - blue, lead)
    hue = _shifted(lead * pixel.near_whole(30 * 4096 / chroma.clamp(min=1)), 12)
    saturation = _shifted(chroma * pixel.near_whole(255 * 4096 / value.clamp(min=1)), 12)
    return torch.where(hue < 0, hue + 180, hue), saturation, value


def from_hsv(hue: Any, saturation: Any, value: Any) -> Colour:
    chroma, sixths = value * saturation * (1 / 255), hue * (1 / 30)
    red = value - chroma * (2 - abs(sixths - 3)).clamp(0, 1)
    green = value - chroma * (abs(sixths - 2) - 1).clamp(0, 1)
    return red, green, value - chroma * (abs(sixths - 4) - 1).clamp(0, 1)


def _power(value: Any, exponent: float) -> Any:
    """For values from 0.003 to 1, within 1e-6 and several times as quick as `pow`."""
    curve = np.polynomial.Chebyshev.interpolate(lambda x: x ** (4 * exponent), 8, domain=(0.23, 1))
    root, total = torch.sqrt(torch.sqrt(value)), 0
    for coefficient in curve.convert(kind=np.polynomial.Polynomial).coef[::-1].round(7).tolist():
        total = total * root + coefficient
    return total


def _mixed(matrix: np.ndarray, colour: Colour) -> Colour:
    return [
        sum(x * weight for x, weight in zip(colour, row, strict=True)) for row in matrix.tolist()
    ]


def to_lab(colour: Colour, pixel: Pixel) -> Colour:
    """OpenCV has 2040 steps of linear light, a matrix of 12 bits, and roots of 15."""

    def linear(level: Any) -> Any:
        lifted = level * (1 / 255 / 1.055) + 0.055 / 1.055
        light = torch.where(level > 10, lifted**2 * _power(lifted, 0.4), level * (1 / 255 / 12.92))
        return pixel.near_whole(light * 2040)

    def perceived(light: Any) -> Any:
        light = _shifted(light, 12) * (1 / 2040)
        root = torch.where(light < 0.008856, light * 7.787 + 16 / 116, _power(light, 1 / 3))
        return pixel.near_whole(root * 2**15) * 2.0**-15

    x, y, z = map(perceived, _mixed((_TO_XYZ * 4096).round(), [*map(linear, colour)]))
    return 296 * y - 40.8, 500 * (x - y) + 128, 200 * (y - z) + 128


def from_lab(colour: Colour) -> Colour:
    def linear(perceived: Any) -> Any:
        return torch.where(perceived > 6 / 29, perceived**3, (perceived - 16 / 116) * (1 / 7.787))

    def level(light: Any) -> Any:
        curved = _power(light.clamp(0.003, 1), 1 / 2.4) * (1.055 * 255) - 0.055 * 255
        return torch.where(light > 0.0031308, curved, light * (12.92 * 255))

    y = colour[0] * (100 / 255 / 116) + 16 / 116
    perceived = y + (colour[1] - 128) * (1 / 500), y, y - (colour[2] - 128) * (1 / 200)
    return [*map(level, _mixed(np.linalg.inv(_TO_XYZ).round(6), [*map(linear, perceived)]))]


def to_ycrcb(colour: Colour, pixel: Pixel) -> Colour:
    y = _shifted(colour[0] * 4899 + colour[1] * 9617 + colour[2] * 1868, 14)
    return (
        y,
        _shifted((colour[0] - y) * 11682, 14) + 128,
        _shifted((colour[2] - y) * 9241, 14) + 128,
    )


def from_ycrcb(colour: Colour) -> Colour:
    y, red, blue = colour[0], colour[1] - 128, colour[2] - 128
    return y + 1.403 * red, y - 0.714 * red - 0.344 * blue, y + 1.773 * blue
