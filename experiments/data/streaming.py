"""Batches of full-size images, read from files while the model works on earlier ones.

The workers are threads: reading, Pillow's decoders and nvJPEG all release the interpreter's lock,
and no process can outlive a killed run.
"""

from __future__ import annotations

import functools
import io
import itertools
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from PIL import ExifTags, Image
from torch import Tensor

from uniaug_gpu.experiments.data.decoding import decode, read_image

_BATCHES_AHEAD = 3
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


def _suits_nvjpeg(content: bytes) -> bool:
    """nvJPEG cannot do CMYK, ignores EXIF's turns, and makes up the rest of a cut-off file."""
    if not (content.startswith(_JPEG_START) and content.endswith(_JPEG_END)):
        return False
    try:
        image = Image.open(io.BytesIO(content))
        upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    except Exception:  # `decode` reports it, with the file's name
        return False
    return upright and image.mode in ("RGB", "L") and "progressive" not in image.info


def _read(path: str, for_gpu: bool) -> Tensor:
    """A JPEG's bytes for the GPU to decode, or any image's (3, H, W) pixels."""
    _, content = stored = read_image(path)
    if for_gpu and isinstance(content, bytes) and _suits_nvjpeg(content):
        return torch.frombuffer(bytearray(content), dtype=torch.uint8)
    return torch.from_numpy(decode(stored))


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


def _on_gpu(files: list[Tensor], device: torch.device) -> list[Tensor]:
    from torchvision.io import ImageReadMode, decode_jpeg

    return decode_jpeg(files, ImageReadMode.RGB, device)


@functools.cache
def _decoding_stream(device: torch.device) -> torch.cuda.Stream:
    """nvJPEG writes without waiting for queued work. On a stream of its own, it is never handed
    memory that a training step has yet to read."""
    return torch.cuda.Stream(device)


def _finish(
    paths: Sequence[str], reads: list[Future[Tensor]], side: torch.cuda.Stream | None
) -> list[Tensor]:
    images = [read.result() for read in reads]
    if side is None:
        return images
    torch.cuda.set_device(side.device)  # a new thread is on GPU 0, and must not open it
    with torch.cuda.stream(side):
        places = [place for place, image in enumerate(images) if image.ndim == 1]
        try:
            decoded = _on_gpu([images[place] for place in places], side.device) if places else []
        except RuntimeError:  # it names no file. Pillow reads them all, or names the bad one
            decoded = [_read(paths[place], False) for place in places]
        for place, image in zip(places, decoded, strict=True):
            images[place] = image
        images = [image.to(side.device) for image in images]
        side.synchronize()
    return images


def stream_batches(
    batches: Iterable[Sequence[str]], device: torch.device, workers: int
) -> Generator[list[Tensor], None, None]:
    """For each list of paths, in order, its images as uint8 (3, H, W) on `device`."""
    side = _decoding_stream(device) if device.type == "cuda" else None
    for_gpu = jpeg_decoder(device) == "nvjpeg"
    readers, finisher = ThreadPoolExecutor(workers), ThreadPoolExecutor(1)

    def begin(paths: Sequence[str]) -> Future[list[Tensor]]:
        reads = [readers.submit(_read, path, for_gpu) for path in paths]
        return finisher.submit(_finish, paths, reads, side)

    begun = map(begin, batches)
    try:
        ahead = deque(itertools.islice(begun, _BATCHES_AHEAD))
        while ahead:
            images = ahead.popleft().result()
            ahead.extend(itertools.islice(begun, 1))
            for image in images if side is not None else ():
                image.record_stream(torch.cuda.current_stream(device))
            yield images
    finally:
        readers.shutdown(cancel_futures=True)
        finisher.shutdown(cancel_futures=True)
