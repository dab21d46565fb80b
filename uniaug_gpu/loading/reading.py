"""Reads image files onto a device."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from uniaug_gpu.host_memory import SHARED_POOL, MemoryPool
from uniaug_gpu.loading import jpegs, to_gpu
from uniaug_gpu.loading.cache import Cache
from uniaug_gpu.loading.decoding import decode
from uniaug_gpu.loading.files import (
    RGB,
    Decoding,
    File,
    Pixels,
    Unreadable,
    Window,
    content_of,
    is_content,
    is_path,
)


class Reader:
    """Any thread may `read` files, and then one brings a batch of them `to_device`."""

    def __init__(
        self, decoding: Decoding, device: torch.device, pool: MemoryPool, cache: Cache | None = None
    ) -> None:
        self.decoding, self.device, self._cache = decoding, device, cache
        self.memory = to_gpu.pinned_empty if device.type == "cuda" else pool.empty
        needs_pixels_here = cache is not None or decoding.mode != RGB
        self._uses_nvjpeg = not needs_pixels_here and to_gpu.jpeg_decoder(device) == "nvjpeg"

    def _decode(self, file: File, name: str, decoding: Decoding) -> Pixels:
        content = content_of(file)
        if self._uses_nvjpeg and decoding.mode == RGB:
            header = jpegs.header_of(content)
            keeps_size = header and decoding.size_for(header.size) == header.size
            if header and keeps_size and jpegs.suits_nvjpeg(content, header):
                return Pixels(torch.frombuffer(bytearray(content), dtype=torch.uint8), header.size)
        return decode(name, content, decoding, self.memory)

    def read(self, file: File, name: str, decoding: Decoding) -> Pixels:
        """Raises `Unreadable`."""
        decoded = functools.partial(self._decode, file, name, decoding)
        pixels = decoded() if self._cache is None else self._cache.read(file, decoding, decoded)
        if self.device.type == "cuda" and pixels.image.ndim == 3:
            return pixels._replace(image=pixels.image.pin_memory())
        return pixels

    def _refused(self, content: Tensor, name: str) -> Tensor | Unreadable:
        try:
            image = decode(name, content_of(content), self.decoding, self.memory).image
        except Unreadable as fault:
            return fault
        return to_gpu.upload(image, self.device).contiguous()

    def to_device(
        self, images: Sequence[Tensor], names: Sequence[str]
    ) -> list[Tensor | Unreadable]:
        """What `read` gave, as pixels on the device. Call it `on_side_stream`."""
        encoded = [image for image in images if image.ndim == 1]
        if not encoded:
            return [to_gpu.upload(image, self.device) for image in images]
        decoded = iter(to_gpu.decode_jpegs(encoded, self.device))
        results: list[Tensor | Unreadable] = []
        for image, name in zip(images, names, strict=True):
            if image.ndim == 1:
                pixels = next(decoded)
                results.append(self._refused(image, name) if pixels is None else pixels)
            else:  # it gets nvJPEG's planes, since a list of mixed layouts is resized slowly
                results.append(to_gpu.upload(image, self.device).contiguous())
        return results


def _name(file: File, number: int) -> str:
    if is_path(file):
        return str(file)
    if is_content(file):
        return f"number {number}"
    raise TypeError(f"file {number} must be a path or a file's bytes, got {type(file).__name__}")


def read_images(
    files: Iterable[File],
    device: torch.device | str = "cpu",
    *,
    mode: str = "rgb",
    bits: int | Window | None = None,
) -> list[Tensor]:
    """Upright uint8 RGB images, each (3, H, W) at its own size, which any pipeline takes.

    Args:
        files: paths, or files' contents as bytes or 1-D uint8 tensors, in any format of Pillow's.
            They are read on as many threads as torch has.
        device: a GPU with a hardware decoder, such as an A100, decodes plain JPEGs itself.
        mode: "unchanged" keeps each file's own bands and dtype, and a palette's indices.
        bits: how many bits the 16-bit files really use, such as 12, or the two values that become
            black and white. Without it, a file that would lose its signal in 8 bits is an error.
    """
    if isinstance(files, (str, bytes, os.PathLike)):
        raise TypeError(
            f"files must be a list, got one {type(files).__name__}. "
            'For a folder, pass sorted(Path(folder).glob("*.jpg"))'
        )
    files, device = list(files), to_gpu.indexed(device)
    names = [_name(file, number) for number, file in enumerate(files)]
    reader = Reader(Decoding.checked(mode, bits), device, SHARED_POOL)

    def read(file: File, name: str) -> Tensor:
        return reader.read(file, name, reader.decoding).image

    count = min(torch.get_num_threads(), len(files))
    if count <= 1:
        images = list(map(read, files, names))
    else:
        with ThreadPoolExecutor(count, initializer=to_gpu.enter, initargs=(device,)) as threads:
            images = list(threads.map(read, files, names))
    with to_gpu.on_side_stream(device):
        results = reader.to_device(images, names)
    for result in results:
        if isinstance(result, Unreadable):
            raise result
    return [to_gpu.claim(image) for image in results]
