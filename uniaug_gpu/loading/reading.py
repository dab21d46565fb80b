"""Turns image files of any size and mode into upright 8-bit RGB.

Pillow decodes on the CPU, and torchvision's nvJPEG on a GPU. Both release the interpreter's lock.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, UnidentifiedImageError
from torch import Tensor

from uniaug_gpu.images.converting import as_tensor, in_8_bits, is_16_bit_grey

File = str | os.PathLike[str] | bytes | bytearray | memoryview | Tensor
Images = list[Tensor]
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_TURNS = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_DARK_LEVEL = 16  # of 255, below which all of a 12-bit sensor's values stay in a 16-bit file


def file_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read the image {path}: {error.strerror}") from None


def _has_16_bits(image: Image.Image) -> bool:
    """Of a file that is not loaded yet. Pillow drops the low byte of colours as it loads them."""
    return is_16_bit_grey(image) or bool(
        re.search(r";16[BLN]|, 65535\)", str([tile[3] for tile in getattr(image, "tile", ())]))
    )


def _turn(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails if any is malformed."""
    with contextlib.suppress(Exception):  # Pillow's parser raises many kinds
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    xmp_alone = Image.Image()
    xmp_alone.info = {key: own for key, own in image.info.items() if "xmp" in str(key)}
    return _TURNS.get(xmp_alone.getexif().get(ExifTags.Base.Orientation, 1))


def decoded(name: str, content: bytes, *, least_side: int = 0, rgb: bool = True) -> Image.Image:
    """A file as it is meant to be seen. A JPEG may come out smaller, down to `least_side`."""
    try:
        image: Image.Image = Image.open(io.BytesIO(content))
        if least_side:
            image.draft(None, (least_side, least_side))
        is_deep = _has_16_bits(image)
        image.load()  # this turns a TIFF, and finds a PNG's late metadata
        turn, image = _turn(image), in_8_bits(image)
    except Exception as error:  # Pillow's plug-ins raise many kinds
        unknown = isinstance(error, UnidentifiedImageError)
        reason = "it is empty, damaged or in a format that Pillow lacks" if unknown else error
        raise ValueError(f"cannot read the image {name}: {reason}") from None
    if is_deep and np.asarray(image).max() < _DARK_LEVEL:
        warnings.warn(  # with no name, so that a data set of them warns once
            "a 16-bit image has no value above 4,095 of 65,535, so it is read as nearly black. "
            "Scale such files to the full range, or save them with 8 bits",
            stacklevel=2,
        )
    image = image if turn is None else image.transpose(turn)
    return image.convert("RGB") if rgb and image.mode != "RGB" else image


def _suits_nvjpeg(content: bytes) -> bool:
    """nvJPEG cannot do CMYK, ignores EXIF's turns, and makes up the rest of a cut-off file.
    Nothing says what colours it gives a file that is coded as RGB."""
    if not (content.startswith(_JPEG_START) and content.endswith(_JPEG_END)):
        return False
    try:
        image = Image.open(io.BytesIO(content))
        upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    except Exception:  # `decoded` reports it, with the file's name
        return False
    components = bytes(layer[0] for layer in getattr(image, "layer", ()))
    is_coded_as_rgb = image.info.get("adobe_transform") == 0 or components == b"RGB"
    is_plain = image.mode == "L" or (image.mode == "RGB" and not is_coded_as_rgb)
    return upright and is_plain and "progressive" not in image.info


def prepared(file: File, for_gpu: bool, number: int = 0) -> Tensor:
    """A JPEG's bytes for the GPU to decode, or any image's (3, H, W) pixels."""
    name = f"number {number}"
    if isinstance(file, (str, os.PathLike)):
        name, content = str(file), file_bytes(file)
    elif isinstance(file, Tensor) and file.ndim == 1 and file.dtype == torch.uint8:
        content = file.cpu().numpy().tobytes()
    elif isinstance(file, (bytes, bytearray, memoryview)):
        content = bytes(file)
    else:
        raise TypeError(
            f"file {number} must be a path or a file's bytes, got {type(file).__name__}"
        )
    if for_gpu and _suits_nvjpeg(content):
        return torch.frombuffer(bytearray(content), dtype=torch.uint8)
    return as_tensor(decoded(name, content))


def _on_gpu(files: list[Tensor], device: torch.device) -> Images:
    # TorchCodec replaces this, but its wheels need CUDA 13, and Colab's torch has 12.8.
    from torchvision.io import ImageReadMode, decode_jpeg

    return decode_jpeg(files, ImageReadMode.RGB, device)


@functools.cache
def jpeg_decoder(device: torch.device) -> str:
    """ "nvjpeg" if torchvision decodes JPEGs on this device, and otherwise "pillow"."""
    if device.type != "cuda":
        return "pillow"
    sample = io.BytesIO()
    Image.new("RGB", (64, 64)).save(sample, "JPEG")
    try:
        torch.cuda.synchronize(device)
        _on_gpu([torch.frombuffer(bytearray(sample.getvalue()), dtype=torch.uint8)], device)
    except (ImportError, RuntimeError) as error:
        warnings.warn(f"JPEGs decode on the CPU, which is slower: {error}", stacklevel=2)
        return "pillow"
    return "nvjpeg"


@functools.cache
def _decoding_stream(device: torch.device) -> torch.cuda.Stream:
    """nvJPEG writes without waiting for queued work. On a stream of its own, it is never handed
    memory that a training step has yet to read."""
    return torch.cuda.Stream(device)


def _jpegs_on_gpu(files: dict[int, File], contents: list[Tensor], device: torch.device) -> Images:
    """The files with these numbers. A refusal names none, so then each is tried alone."""
    try:
        return _on_gpu([contents[number] for number in files], device)
    except RuntimeError:
        if len(files) == 1:  # Pillow reads it, or says what is wrong with it
            return [prepared(file, False, number) for number, file in files.items()]
    return [_jpegs_on_gpu({number: files[number]}, contents, device)[0] for number in files]


def _moved(files: Sequence[File], images: Images, device: torch.device) -> Images:
    jpegs = {number: files[number] for number, image in enumerate(images) if image.ndim == 1}
    if not jpegs:
        return [image.to(device) for image in images]
    found = dict(zip(jpegs, _jpegs_on_gpu(jpegs, images, device), strict=True))
    # All get nvJPEG's planes, since a list of mixed layouts is resized slowly.
    return [found.get(number, image).to(device).contiguous() for number, image in enumerate(images)]


def finished(files: Sequence[File], images: Images, device: torch.device) -> Images:
    """What `prepared` gave, as pixels on a device. The thread that uses them must `claim` them."""
    if device.type != "cuda":
        return _moved(files, images, device)
    side = _decoding_stream(device)
    with torch.cuda.stream(side):
        side.synchronize()  # torch's pool may have given the same stream to other work
        images = _moved(files, images, side.device)
        side.synchronize()
    return images


def claim(images: Images) -> Images:
    for image in images:
        if image.is_cuda:
            image.record_stream(torch.cuda.current_stream(image.device))
    return images


def read_images(files: Iterable[File], device: torch.device | str = "cpu") -> list[Tensor]:
    """Upright uint8 RGB images, each (3, H, W) at its own size, which any pipeline takes.

    Args:
        files: paths, or files' contents as bytes or 1-D uint8 tensors, in any format of Pillow's.
            They are read on as many threads as torch has.
        device: on a GPU, plain JPEGs are decoded there.
    """
    if isinstance(files, (str, bytes, os.PathLike)):
        raise TypeError(
            f"files must be a list, got one {type(files).__name__}. "
            'For a folder, pass sorted(Path(folder).glob("*.jpg"))'
        )
    files, device = list(files), torch.device(device)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    work = files, [jpeg_decoder(device) == "nvjpeg"] * len(files), range(len(files))
    if min(torch.get_num_threads(), len(files)) <= 1:
        return claim(finished(files, list(map(prepared, *work)), device))
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return claim(finished(files, list(threads.map(prepared, *work)), device))
