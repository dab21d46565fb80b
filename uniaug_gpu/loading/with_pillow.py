"""Decodes any file that Pillow reads."""

from __future__ import annotations

import contextlib
import io

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from uniaug_gpu.images.converting import in_8_bits
from uniaug_gpu.loading import deep
from uniaug_gpu.loading.files import RGB, Decoded, Decoding, Unreadable


def orientation_of(image: Image.Image) -> int:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails if any is malformed."""
    xmp_alone = Image.Image()
    xmp_alone.info = {key: value for key, value in image.info.items() if "xmp" in str(key)}
    for source in (image, xmp_alone):
        with contextlib.suppress(Exception):  # Pillow's parser raises many kinds
            orientation = source.getexif().get(ExifTags.Base.Orientation, 1)
            return int(orientation) if orientation in range(1, 9) else 1
    return 1


def as_array(image: Image.Image, decoding: Decoding) -> np.ndarray:
    """(H, W, C), from an image that is loaded."""
    if not decoding.keeps_values:
        image = in_8_bits(image)
        image = image.convert("RGB") if decoding.mode == RGB and image.mode != "RGB" else image
    array = np.atleast_3d(np.array(image))
    if array.dtype == bool:  # Pillow's true is 255
        return (array.view(np.uint8) != 0).view(np.uint8)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _check_all_bands_are_read(image: Image.Image) -> None:
    stored = getattr(image, "tag_v2", {}).get(ExifTags.Base.SamplesPerPixel, 0)
    if stored > len(image.getbands()):
        raise ValueError(f"it has {stored} bands, of which Pillow reads {len(image.getbands())}")


def _decode(content: bytes, decoding: Decoding) -> Decoded:
    image: Image.Image = Image.open(io.BytesIO(content))
    size, reduction = (image.height, image.width), 1
    if (most := decoding.reduction_for(size)) > 1:
        if draft := image.draft(None, (max(1, image.width // most), max(1, image.height // most))):
            reduction = round(size[1] / draft[1][2])
    is_deep = deep.has_16_bits(image)
    image.load()  # this turns a TIFF, and finds a PNG's late metadata
    orientation = orientation_of(image)
    if decoding.keeps_values:
        _check_all_bands_are_read(image)
        array = deep.values_of(image, content) if is_deep else as_array(image, decoding)
    else:
        shown = deep.with_8_bits(image, content, decoding.window) if is_deep else image
        array = as_array(shown, decoding)
    if reduction == 1:
        size = image.height, image.width
    return Decoded(array, size, reduction, orientation, image.mode in ("P", "1"), is_deep)


def decode(name: str, content: bytes, decoding: Decoding) -> Decoded:
    try:
        return _decode(content, decoding)
    except UnidentifiedImageError:
        reason = "it is empty, damaged or in a format that Pillow lacks"
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        reason = f"it has over {most:,} pixels, which is the limit for a file of its kind"
    except MemoryError:
        raise
    except Exception as error:  # Pillow's plug-ins raise many kinds
        reason = str(error)
    raise Unreadable(name, reason)
