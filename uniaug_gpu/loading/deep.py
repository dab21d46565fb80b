"""16-bit files: their whole values, and their scale to 8 bits."""

from __future__ import annotations

import io
import re
import sys
import warnings

import numpy as np
from PIL import ExifTags, Image

from uniaug_gpu.images.converting import is_16_bit_grey

_WIDE_COLOUR = re.compile(r";16[BLN]|, 65535\)")  # in the arguments of Pillow's decoders
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_NARROW_LEVEL = 64  # of 255, below which all of a 14-bit sensor's values stay
_DARK_LEVEL = 16  # the same for 12 bits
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


def _brightest(values: np.ndarray) -> int:
    """Of (H, W, C) values, leaving out alpha and a few hot pixels."""
    each = values[..., :3].max(2).ravel()
    rank = max(0, len(each) - 1 - max(1, int(_HOT_SHARE * len(each))))
    return int(np.partition(each, rank)[rank])


def _check_signal_is_kept(values: np.ndarray) -> None:
    high, low = np.divmod(values[..., :3], 256)
    if (low == high).all() or not low.any():  # it was widened from 8 bits
        return
    top = _brightest(values)
    raise ValueError(
        f"its 16-bit values stay below {top + 1:,} of 65,535, so 8 bits would keep only "
        f"{top // 256 + 1} grey level(s). Pass bits= with the sensor's depth, such as "
        f'bits={max(8, top.bit_length())}, or bits=16 if it is just dark, or mode="unchanged"'
    )


def with_8_bits(image: Image.Image, content: bytes, bits: int | None) -> Image.Image:
    """Values above `bits` bits become white. With no `bits`, a narrow file is refused."""
    if is_16_bit_grey(image):
        levels = (values_of(image, content).clip(0) >> 8).astype(np.uint8)
    else:
        levels = np.array(image)
    if bits is None:
        if _brightest(levels) < _NARROW_LEVEL:
            _check_signal_is_kept(values_of(image, content).clip(0))
    elif bits < 16:
        scaled = values_of(image, content)[..., :3].clip(0) >> (bits - 8)
        levels[..., :3] = scaled.clip(max=255)
        return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    elif levels[..., :3].max() < _DARK_LEVEL:
        warnings.warn(  # with no name, so that a data set of them warns once
            "a 16-bit image has no value above 4,095 of 65,535, so it is read as nearly black. "
            "Scale such files to the full range, or save them with 8 bits",
            stacklevel=2,
        )
    return image
