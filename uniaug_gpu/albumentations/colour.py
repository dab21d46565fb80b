"""Changes of colour. Albumentations' tables round integers down, and so do these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from uniaug_gpu import transforms
from uniaug_gpu.albumentations import arguments, spaces
from uniaug_gpu.albumentations.arguments import Limit, covered
from uniaug_gpu.albumentations.base import BuiltIn, Parts, by_channel, on_colours, on_values
from uniaug_gpu.albumentations.spaces import Colour, from_level, to_level
from uniaug_gpu.core import steps
from uniaug_gpu.core.arguments import integer, listed, number, size
from uniaug_gpu.core.forms import MAX_CHANNELS
from uniaug_gpu.core.precise import limited
from uniaug_gpu.kernels.formulas.tracing import Pixel
from uniaug_gpu.transforms.formulas import KEY

_SEPIA = (0.393, 0.769, 0.189), (0.349, 0.686, 0.168), (0.272, 0.534, 0.131)
_MOST_TILES = 64  # on each side


class RandomBrightnessContrast(BuiltIn):
    """Multiplies by 1 plus the contrast, and adds the brightness times the range or the mean."""

    brightness_limit: Limit = (-0.2, 0.2)
    contrast_limit: Limit = (-0.2, 0.2)
    brightness_by_max: bool = True
    ensure_safe_range: bool = False
    p: float = 0.5

    def _build(self) -> Parts:
        def body(value: Any, pixel: Pixel, brightness: Any, contrast: Any, mean: Any) -> Any:
            factor, offset = (
                1 + contrast,
                brightness * (pixel.top if self.brightness_by_max else mean),
            )
            if self.ensure_safe_range:
                offset = torch.where(factor > 0, offset.clamp(min=0), offset).minimum(pixel.top)
                room = 1 - offset / pixel.top
                factor = torch.where(factor > 0, factor.minimum(room), factor.maximum(room - 1))
            return limited(value * factor + offset, pixel.top)

        drawn = {
            "brightness": arguments.symmetric("brightness_limit", self.brightness_limit),
            "contrast": arguments.symmetric("contrast_limit", self.contrast_limit),
            "mean": (0, 0),
        }
        return [
            on_values(body, drawn, statistic="" if self.brightness_by_max else steps.Pointwise.MEAN)
        ]


class RandomGamma(BuiltIn):
    """Raises values from 0 to 1 to a power, which is given in percent."""

    gamma_limit: Limit = (80, 120)
    p: float = 0.5

    def _build(self) -> Parts:
        def body(value: Any, pixel: Pixel, percent: Any) -> Any:
            raised = (value / pixel.top) ** (percent / 100) * pixel.top
            return torch.where(pixel.top > 1, torch.floor(raised + 1e-4), raised)

        return [on_values(body, {"percent": arguments.up_to("gamma_limit", self.gamma_limit, 1)})]


class HueSaturationValue(BuiltIn):
    """Adds to OpenCV's 8-bit hue, of which 180 make a turn, and to its saturation and value."""

    hue_shift_limit: Limit = (-20, 20)
    sat_shift_limit: Limit = (-30, 30)
    val_shift_limit: Limit = (-20, 20)
    p: float = 0.5

    def _build(self) -> Parts:
        def body(colour: Colour, pixel: Pixel, hue: Any, sat: Any, val: Any) -> Colour:
            h, s, v = spaces.to_hsv([to_level(x, pixel) for x in colour], pixel)
            h = h + torch.floor(hue) % 180
            s = torch.where(s > 0, (s + torch.trunc(sat)).clamp(0, 255), 0)
            v = (v + torch.trunc(val)).clamp(0, 255)
            return [
                from_level(x, pixel)
                for x in spaces.from_hsv(torch.where(h < 180, h, h - 180), s, v)
            ]

        limits = {name: f"{name}_shift_limit" for name in ("hue", "sat", "val")}
        drawn = {
            key: arguments.symmetric(name, getattr(self, name)) for key, name in limits.items()
        }
        is_idle = all(ends == (0, 0) for ends in drawn.values())  # the way there and back is lossy
        return [on_values(lambda value, pixel: value) if is_idle else on_colours(body, drawn)]


class RGBShift(BuiltIn):
    """Adds to each channel. A range within 1 of 0 is in fractions, and any other in levels."""

    r_shift_limit: Limit = (-20, 20)
    g_shift_limit: Limit = (-20, 20)
    b_shift_limit: Limit = (-20, 20)
    p: float = 0.5

    def _build(self) -> Parts:
        def body(colour: Colour, pixel: Pixel, **shifts: Any) -> Colour:
            added = [shift * pixel.top for shift in shifts.values()]
            added = [torch.where(pixel.top > 1, torch.trunc(x * (1 + 1e-6)), x) for x in added]
            return [limited(x + more, pixel.top) for x, more in zip(colour, added, strict=True)]

        drawn = {}
        for name in ("r_shift_limit", "g_shift_limit", "b_shift_limit"):
            low, high = arguments.symmetric(name, getattr(self, name))
            drawn[name] = (low / 255, high / 255) if max(-low, high) > 1 else (low, high)
        return [on_colours(body, drawn)]


class ColorJitter(BuiltIn):
    """Changes brightness, contrast, saturation and hue in a random order, as our own does."""

    brightness: Limit = (0.8, 1.2)
    contrast: Limit = (0.8, 1.2)
    saturation: Limit = (0.8, 1.2)
    hue: Limit = (-0.5, 0.5)
    p: float = 0.5

    def _build(self) -> Parts:
        return [transforms.ColorJitter(self.brightness, self.contrast, self.saturation, self.hue)]


def _in_space(step: steps.Step, there: Callable[..., Colour], back: Callable[..., Colour]) -> Parts:
    def forward(colour: Colour, pixel: Pixel) -> Colour:
        return [from_level(x, pixel) for x in there([to_level(x, pixel) for x in colour], pixel)]

    def backward(colour: Colour, pixel: Pixel) -> Colour:
        return [from_level(x, pixel) for x in back([to_level(x, pixel) for x in colour])]

    return [on_colours(forward, skips_grey=True), step, on_colours(backward, skips_grey=True)]


class CLAHE(BuiltIn):
    """Equalises the lightness tile by tile, with the contrast limited to `clip_limit`."""

    clip_limit: Limit = 4.0
    tile_grid_size: tuple[int, int] = (8, 8)
    p: float = 0.5

    def _build(self) -> Parts:
        across, down = size("tile_grid_size", self.tile_grid_size)
        integer("tile_grid_size", max(across, down), 1, _MOST_TILES)
        step = steps.Clahe(arguments.up_to("clip_limit", self.clip_limit, 1), (down, across), True)
        return _in_space(step, spaces.to_lab, spaces.from_lab)


class Equalize(BuiltIn):
    """Flattens the histogram of each channel, or of the luma."""

    mode: str = "cv"
    by_channels: bool = True
    mask: Any = None
    mask_params: Sequence[str] = ()
    p: float = 0.5

    def _build(self) -> Parts:
        covered(self, mode=("cv", "pil"), mask=(None,))
        if self.mode == "pil":
            covered(self, by_channels=(True,))
            return [transforms.RandomEqualize(1)]
        step = steps.Clahe((0, 0), (1, 1), first_only=not self.by_channels)
        return [step] if self.by_channels else _in_space(step, spaces.to_ycrcb, spaces.from_ycrcb)


class Solarize(BuiltIn):
    """Inverts the values from a fraction of the range upward."""

    threshold_range: tuple[float, float] = (0.5, 0.5)
    p: float = 0.5

    def _build(self) -> Parts:
        def body(value: Any, pixel: Pixel, threshold: Any) -> Any:
            return torch.where(value >= threshold * pixel.top, pixel.top - value, value)

        threshold = arguments.pair("threshold_range", self.threshold_range, 0, 1)
        return [on_values(body, {"threshold": threshold})]


class Posterize(BuiltIn):
    """Keeps each level's highest bits: so many, a range, or a list of those for the channels."""

    num_bits: Any = 4
    p: float = 0.5

    def _build(self) -> Parts:
        def body(value: Any, pixel: Pixel, **bits: Any) -> Any:
            step = torch.round(2 ** (8 - torch.floor(by_channel(pixel, [*bits.values()]))))
            return from_level(torch.floor(to_level(value, pixel) / step) * step, pixel)

        each = self.num_bits if len(listed(self.num_bits)) > 2 else [self.num_bits]
        ranges = [arguments.whole(arguments.pair("num_bits", bits, 1, 8)) for bits in each]
        drawn = {f"bits{channel}": ends for channel, ends in enumerate(ranges)}
        return [on_values(body, drawn, channels=arguments.channels_for(ranges))]


class InvertImg(BuiltIn):
    """Takes each value from the greatest."""

    p: float = 0.5

    def _build(self) -> Parts:
        return [on_values(lambda value, pixel: pixel.top - value)]


def _grey(method: str, colour: Colour, pixel: Pixel) -> Any:
    red, green, blue = colour
    high, low = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    if method == "weighted_average":
        return spaces.luma(colour)
    if method == "from_lab":
        return from_level(spaces.to_lab([to_level(x, pixel) for x in colour], pixel)[0], pixel)
    greys = {"desaturation": (high + low) / 2, "average": (red + green + blue) / 3, "max": high}
    return limited(greys[method], pixel.top)


class ToGray(BuiltIn):
    """Makes grey of three channels."""

    num_output_channels: int = 3
    method: str = "weighted_average"
    p: float = 0.5

    def _build(self) -> Parts:
        methods = "weighted_average", "from_lab", "desaturation", "average", "max"
        covered(self, num_output_channels=(1, 3), method=methods)
        step = on_colours(lambda *given: [_grey(self.method, *given)] * 3, skips_grey=True)
        return [step] if self.num_output_channels == 3 else [step, transforms.Grayscale(1)]


class ToSepia(BuiltIn):
    """Tints brown."""

    p: float = 0.5

    def _build(self) -> Parts:
        def body(colour: Colour, pixel: Pixel) -> Colour:
            tinted: list[Any] = [
                sum(x * weight for x, weight in zip(colour, row, strict=True)) for row in _SEPIA
            ]
            return [torch.clamp(x, 0, pixel.top) for x in tinted]

        return [on_colours(body, skips_grey=True)]


class ChannelShuffle(BuiltIn):
    """Puts the channels in a random order."""

    p: float = 0.5

    def _build(self) -> Parts:
        return [steps.Permute()]


class ChannelDropout(BuiltIn):
    """Fills some channels, and leaves at least one."""

    channel_drop_range: tuple[int, int] = (1, 1)
    fill: float = 0
    p: float = 0.5

    def _build(self) -> Parts:
        counts = arguments.pair("channel_drop_range", self.channel_drop_range, 1, MAX_CHANNELS - 1)
        fill = number("fill", self.fill, -1e30, 1e30)

        def body(value: Any, pixel: Pixel, count: Any, key: Any) -> Any:
            place = pixel.channel  # among the channels that are left
            for turn in range(int(counts[1])):
                picked = torch.floor(pixel.random(key, turn) * (pixel.channel_count - turn))
                value = torch.where((place == picked) & (count >= turn + 1), fill, value)
                place = place - (place > picked)
            return value

        drawn = {"count": arguments.whole(counts), "key": KEY}
        return [on_values(body, drawn, channels=(int(counts[1]) + 1, MAX_CHANNELS))]


class RandomToneCurve(BuiltIn):
    """A Bézier curve, whose two inner points move by normal deviates with the spread `scale`."""

    scale: float = 0.1
    per_channel: bool = False
    p: float = 0.5

    def _build(self) -> Parts:
        scale = number("scale", self.scale, 0, 1)

        def body(value: Any, pixel: Pixel, key: Any) -> Any:
            channel = pixel.channel if self.per_channel else 0
            low, high = (
                (x + scale * pixel.normal(key, channel, 4 * x)).clamp(0, 1) for x in (0.25, 0.75)
            )
            t = to_level(value, pixel) * (1 / 255)
            return from_level((3 * t * (1 - t) * ((1 - t) * low + t * high) + t**3) * 255, pixel)

        return [on_values(body, {"key": KEY})]
