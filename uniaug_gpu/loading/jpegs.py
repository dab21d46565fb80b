"""Decodes ordinary JPEGs with simplejpeg, which gives Pillow's bytes and hardly holds the GIL."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import simplejpeg
from PIL import JpegImagePlugin

from uniaug_gpu.core.forms import Size
from uniaug_gpu.host_memory import Allocate
from uniaug_gpu.loading.files import MOST_PIXELS, RGB, Decoded, Decoding
from uniaug_gpu.loading.with_pillow import orientation_of

_START, _END = b"\xff\xd8", b"\xff\xd9"
_BASELINE, _EXTENDED, _PROGRESSIVE = 0xFFC0, 0xFFC1, 0xFFC2
_SCAN, _METADATA, _ADOBE = 0xFFDA, 0xFFE1, 0xFFEE
_ORIENTATION = re.compile(rb"\x01\x12|\x12\x01|Orientation")  # EXIF's tag either way, or XMP's


class Header(NamedTuple):
    size: Size
    bands: int
    is_progressive: bool
    is_coded_as_rgb: bool
    orientation: int


def _segments(content: bytes) -> Iterator[tuple[int, bytes]]:
    """Each one's marker and data, up to the pixels."""
    start = len(_START)
    while True:
        marker, length = struct.unpack_from(">HH", content, start)
        if marker == _SCAN:
            return
        if not 0xFFC0 <= marker < 0xFFFF or length < 2:
            raise struct.error("no marker")
        yield marker, content[start + 4 : start + 2 + length]
        start += 2 + length


def header_of(content: bytes) -> Header | None:
    """None unless it is a well-formed JPEG of 8-bit grey or colour."""
    if not content.startswith(_START):
        return None
    frame, is_progressive, is_rgb, may_turn = b"", False, False, False
    try:
        for marker, data in _segments(content):
            if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
                frame, is_progressive = data, marker == _PROGRESSIVE
            elif marker == _ADOBE:
                is_rgb = data.startswith(b"Adobe") and data[11:12] == b"\0"
            elif marker == _METADATA:
                may_turn = may_turn or _ORIENTATION.search(data) is not None
        precision, height, width, bands = struct.unpack_from(">BHHB", frame)
        orientation = 1
        if may_turn:
            orientation = orientation_of(JpegImagePlugin.JpegImageFile(io.BytesIO(content)))
    except Exception:  # Pillow's decoder then reads it, or says what is wrong
        return None
    if precision != 8 or bands not in (1, 3) or not 0 < height * width <= MOST_PIXELS:
        return None
    is_rgb = bands == 3 and (is_rgb or frame[6::3] == b"RGB")
    return Header((height, width), bands, is_progressive, is_rgb, orientation)


def suits_nvjpeg(content: bytes, header: Header) -> bool:
    """nvJPEG ignores EXIF's turns, and makes up the rest of a cut-off file. Nothing says what
    colours it gives a file that is coded as RGB."""
    is_plain = not (header.is_progressive or header.is_coded_as_rgb)
    return is_plain and header.orientation == 1 and content.endswith(_END)


def decode(content: bytes, header: Header, decoding: Decoding, memory: Allocate) -> Decoded | None:
    """None if anything is amiss. Pillow forgives more, and names what it does not."""
    reduction = decoding.reduction_for(header.size)
    height, width = (-(-side // reduction) for side in header.size)
    bands = 3 if decoding.mode == RGB else header.bands
    # simplejpeg takes the least of its scales that reaches a size, and without one the full scale.
    scale = {"min_height": height, "min_width": width} if reduction > 1 else {}
    try:
        array = simplejpeg.decode_jpeg(
            content,
            "RGB" if bands == 3 else "GRAY",
            buffer=memory(height * width * bands).numpy(),
            strict=True,
            **scale,
        )
    except ValueError:
        return None
    return Decoded(array, header.size, reduction, header.orientation)
