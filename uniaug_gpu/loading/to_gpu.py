"""Brings a batch to a GPU on a side stream, and decodes JPEGs there if the card has a decoder."""

from __future__ import annotations

import contextlib
import functools
import io
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image
from torch import Tensor

# The A100 and A30, Hopper, and Blackwell for data centres. On other cards nvJPEG does most of its
# work on the CPU, is no faster than libjpeg-turbo there, and gives other pixels.
_WITH_JPEG_HARDWARE = (8, 0), (9, 0), (10, 0), (10, 3)
_one_batch_at_a_time = threading.Lock()


def indexed(device: torch.device | str) -> torch.device:
    """The GPU that "cuda" means on this thread. Other threads may have another."""
    device = torch.device(device)
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def enter(device: torch.device) -> None:
    """A new thread is on GPU 0, and must not open it."""
    if device.type == "cuda":
        torch.cuda.set_device(device)


def pinned_empty(nbytes: int) -> Tensor:
    """torch reuses pinned memory, as soon as the copies from it are over."""
    return torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=True)


def _nvjpeg(files: list[Tensor], device: torch.device) -> list[Tensor]:
    # TorchCodec replaces this, but its wheels need CUDA 13, and Colab's torch has 12.8.
    from torchvision.io import ImageReadMode, decode_jpeg

    return decode_jpeg(files, ImageReadMode.RGB, device)


@functools.cache
def jpeg_decoder(device: torch.device) -> str:
    """ "nvjpeg" if JPEGs are decoded on this device, or "pillow" if they get Pillow's bytes."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) not in _WITH_JPEG_HARDWARE:
        return "pillow"
    sample = io.BytesIO()
    Image.new("RGB", (64, 64)).save(sample, "JPEG")
    try:
        torch.cuda.synchronize(device)
        _nvjpeg([torch.frombuffer(bytearray(sample.getvalue()), dtype=torch.uint8)], device)
    except (ImportError, RuntimeError) as error:
        warnings.warn(f"JPEGs decode on the CPU, which is slower: {error}", stacklevel=2)
        return "pillow"
    return "nvjpeg"


def decode_jpegs(files: list[Tensor], device: torch.device) -> list[Tensor | None]:
    """None for each one that nvJPEG refuses. A refusal names no file, so then each is tried."""
    try:
        return list(_nvjpeg(files, device)) if files else []
    except RuntimeError:
        return [None] if len(files) == 1 else [decode_jpegs([file], device)[0] for file in files]


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """nvJPEG writes without waiting for queued work. On a stream of its own, it is never handed
    memory that a training step has yet to read."""
    return torch.cuda.Stream(device)


@contextlib.contextmanager
def on_side_stream(device: torch.device) -> Iterator[None]:
    """What the block queues is over at its end. The thread that uses the results must `claim` them.

    For any other device than a GPU it does nothing.
    """
    if device.type != "cuda":
        yield
        return
    with _one_batch_at_a_time, torch.cuda.stream(side := _side_stream(device)):
        side.synchronize()  # torch's pool may have given the same stream to other work
        yield
        side.synchronize()


def upload(values: Any, device: torch.device) -> Any:
    """A tensor or an `ImageList`, inside `on_side_stream`."""
    return values.to(device, non_blocking=device.type == "cuda")


def claim(values: Any) -> Any:
    """Keep the memory of a tensor or an `ImageList` until this thread's stream is done with it."""
    tensor = getattr(values, "packed", values)
    if tensor.is_cuda:
        tensor.record_stream(torch.cuda.current_stream(tensor.device))
    return values
