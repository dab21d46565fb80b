"""16-bit files: their whole values, and their scale to 8 bits."""

from __future__ import annotations

import io
import re
import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from uniaug_gpu.images.converting import is_16_bit_grey
from uniaug_gpu.loading.files import Window

WHOLE_RANGE = 0, 65535
_WIDE_COLOUR = re.compile(r";16[BLN]|, 65535\)")  # in the arguments of Pillow's decoders
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_NARROW_LEVEL = 64  # of 255, below which all of a 14-bit sensor's values stay
_HOT_SHARE = 0.001  # of the pixels, which may be stuck at any value
_SIGNED = (2,)  # as TIFF's tag gives it


def has_16_bits(image: Image.Image) -> bool:
    """Of a file that is not loaded yet. Pillow drops the low byte of colours as it loads them."""
    arguments = str([tile.args for tile in getattr(image, "tile", ())])
    return is_16_bit_grey(image) or _WIDE_COLOUR.search(arguments) is not None


def _colours(image: Image.Image, content: bytes) -> np.ndarray:
    """Pillow keeps the high bytes. Told the other byte order, it keeps the low ones."""
    if image.format == "PPM":
        count = 3 * image.height * image.width
        start = Image.open(io.BytesIO(content)).tile[0].offset
        stored = np.frombuffer(content, ">u2", count, start)
        return stored.astype(np.uint16).reshape(image.height, image.width, 3)
    again = Image.open(io.BytesIO(content))
    for number, tile in enumerate(again.tile):
        raw_mode, *rest = tile.args if isinstance(tile.args, tuple) else [str(tile.args)]
        if not re.fullmatch(r"(RGB[AX]?|CMYK);16[BLN]", raw_mode):
            raise ValueError("Pillow cannot read all 16 bits of this kind of file")
        raw_mode = raw_mode[:-1] + _OTHER_ORDER[raw_mode[-1]]
        again.tile[number] = tile._replace(args=(raw_mode, *rest) if rest else raw_mode)
    return np.array(image, np.uint16) << 8 | np.array(again)


def values_of(image: Image.Image, content: bytes) -> np.ndarray:
    """(H, W, C) uint16, or int16 from a signed TIFF."""
    if not is_16_bit_grey(image):
        return _colours(image, content)
    is_signed = getattr(image, "tag_v2", {}).get(ExifTags.Base.SampleFormat) == _SIGNED
    return np.atleast_3d(np.array(image)).astype(np.int16 if is_signed else np.uint16)


def span(values: np.ndarray) -> Window:
    """The least and the greatest of (H, W, C) values, leaving out alpha and a few stuck pixels."""
    count = values.shape[0] * values.shape[1]
    stuck = min(max(1, int(_HOT_SHARE * count)), (count - 1) // 2)
    darkest = np.partition(values[..., :3].min(2).ravel(), stuck)[stuck]
    brightest = np.partition(values[..., :3].max(2).ravel(), -1 - stuck)[-1 - stuck]
    return int(darkest), int(brightest)


def was_widened(values: np.ndarray) -> bool:
    """Whether they were made from 8 bits, so that their high bytes hold everything."""
    high, low = np.divmod(values[..., :3], 256)
    return bool((low == high).all() or not low.any())


def in_window(values: Any, window: Window) -> Any:
    """An array's or a tensor's int32 values as levels from 0 to 255."""
    black, white = window
    return ((values - black) * 256 // (white - black + 1)).clip(0, 255)


def _check_signal_is_kept(values: np.ndarray) -> None:
    if was_widened(values):
        return
    top = span(values)[1]
    raise ValueError(
        f"its 16-bit values stay below {top + 1:,} of 65,535, so 8 bits would keep only "
        f"{top // 256 + 1} grey level(s). Pass bits= with the sensor's depth, such as "
        f'bits={max(8, top.bit_length())}, or bits=16 if it is just dark, or mode="unchanged"'
    )


def with_8_bits(image: Image.Image, content: bytes, window: Window | None) -> Image.Image:
    """Values outside the window become black or white. With none, a narrow file is refused."""
    if window == WHOLE_RANGE:
        return image
    if is_16_bit_grey(image):
        levels = (values_of(image, content).clip(0) >> 8).astype(np.uint8)
    else:
        levels = np.array(image)
    if window is None:
        if span(levels)[1] < _NARROW_LEVEL:
            _check_signal_is_kept(values_of(image, content).clip(0))
        return image
    levels[..., :3] = in_window(values_of(image, content)[..., :3].astype(np.int32), window)
    return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
