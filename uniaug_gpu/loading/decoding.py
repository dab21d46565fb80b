"""From a file's bytes to upright pixels of the wanted size."""

from __future__ import annotations

import numpy as np
import torch
from PIL import Image

from uniaug_gpu.core.forms import Size
from uniaug_gpu.host_memory import SHARED_POOL, Allocate
from uniaug_gpu.loading import jpegs, with_pillow
from uniaug_gpu.loading.files import LABELS, Decoded, Decoding, Pixels

# By EXIF's orientation. Rows and columns are flipped first, and then they change places.
_FLIPS_ROWS, _FLIPS_COLUMNS, _TRANSPOSES = (3, 4, 6, 7), (2, 3, 7, 8), (5, 6, 7, 8)


def nearest_places(side: int, new_side: int) -> np.ndarray:
    """The row or column under the centre of each new one."""
    return (2 * np.arange(new_side) + 1) * side // (2 * new_side)


def _shrunk(decoded: Decoded, size: Size, as_labels: bool) -> np.ndarray:
    array = decoded.array
    if as_labels:
        rows, columns = map(nearest_places, array.shape[:2], size)
        return array[rows[:, None], columns]
    # The last row and column of a reduced JPEG may reach past the picture.
    box = 0, 0, decoded.size[1] / decoded.reduction, decoded.size[0] / decoded.reduction

    def resized(values: np.ndarray) -> np.ndarray:
        return np.array(Image.fromarray(values).resize(size[::-1], Image.Resampling.BILINEAR, box))

    if array.dtype == np.uint8 and array.shape[2] == 3:
        return resized(array)
    bands = np.dstack([resized(band.astype(np.float32)) for band in np.moveaxis(array, 2, 0)])
    return (bands if array.dtype.kind == "f" else bands.round()).astype(array.dtype)


def _upright(array: np.ndarray, orientation: int, memory: Allocate) -> np.ndarray:
    pixel = np.dtype((np.void, array.shape[2] * array.itemsize))  # copied whole, which is quicker
    turned = np.ascontiguousarray(array).view(pixel)
    if orientation in _FLIPS_ROWS:
        turned = turned[::-1]
    if orientation in _FLIPS_COLUMNS:
        turned = turned[:, ::-1]
    if orientation in _TRANSPOSES:
        turned = turned.swapaxes(0, 1)
    result = memory(array.nbytes).numpy().view(pixel).reshape(turned.shape)
    np.copyto(result, turned)
    return result.view(array.dtype)


def as_pixels(decoded: Decoded, decoding: Decoding, memory: Allocate) -> Pixels:
    """Shrink and turn what a decoder gave. The channels stay interleaved."""
    array, size = decoded.array, decoded.size
    if (wanted := decoding.size_for(size)) != size:
        as_labels = decoding.mode == LABELS or (decoded.is_palette and decoding.keeps_values)
        array = _shrunk(decoded, wanted, as_labels)
    if decoded.orientation != 1:
        array = _upright(array, decoded.orientation, memory)
    size = size[::-1] if decoded.orientation in _TRANSPOSES else size
    return Pixels(torch.from_numpy(array.transpose(2, 0, 1)), size)


def decode_as_stored(
    name: str, content: bytes, decoding: Decoding, memory: Allocate = SHARED_POOL.empty
) -> Decoded:
    """Raises `Unreadable`."""
    header = jpegs.header_of(content)
    decoded = header and jpegs.decode(content, header, decoding, memory)
    return decoded or with_pillow.decode(name, content, decoding)


def decode(
    name: str, content: bytes, decoding: Decoding, memory: Allocate = SHARED_POOL.empty
) -> Pixels:
    """Raises `Unreadable`."""
    return as_pixels(decode_as_stored(name, content, decoding, memory), decoding, memory)
