"""The model of a run folder, ready for use."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

import uniaug_gpu as ua
from uniaug_gpu.core.forms import MAX_SIDE
from uniaug_gpu.experiments.data.framing import Reading
from uniaug_gpu.experiments.training import folder as run_folder
from uniaug_gpu.experiments.training.building import load_weights, make_model
from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.experiments.training.own_code import Code
from uniaug_gpu.experiments.training.pipelines import (
    Pipelines,
    Statistics,
    resizes_crops,
    stored_side,
)
from uniaug_gpu.images.converting import as_tensor, in_8_bits, is_16_bit_grey
from uniaug_gpu.loading import deep
from uniaug_gpu.loading.decoding import decode
from uniaug_gpu.loading.files import Decoding, Window, content_of


def _from_16_bits(image: Tensor, window: Window) -> Tensor:
    values, colours = image.int(), 3 if image.shape[-3] > 2 else 1
    levels = deep.in_window(values[..., :colours, :, :], window)
    return torch.cat((levels, values[..., colours:, :, :] >> 8), -3).byte()


def _as_rgb(image: Any, window: Window) -> Tensor:
    """An image or a batch as training reads it: in three channels, and on white."""
    if isinstance(image, (str, os.PathLike, bytes)):
        file = image if isinstance(image, bytes) else os.path.expanduser(image)
        name = "that was given as bytes" if isinstance(file, bytes) else file
        return decode(name, content_of(file), Decoding(window=window, max_side=MAX_SIDE)).image
    if isinstance(image, Image.Image):
        if not is_16_bit_grey(image):
            return as_tensor(in_8_bits(image).convert("RGB"))
        image = torch.from_numpy(deep.values_of(image, b"")[..., 0])
    if not isinstance(image, Tensor):
        raise TypeError(f"prepare takes tensors, Pillow images and paths, got {image!r:.80}")
    image = image[None] if image.ndim == 2 else image
    if image.ndim not in (3, 4) or not 1 <= image.shape[-3] <= 4:
        raise ValueError(
            "prepare takes (B, C, H, W), (C, H, W) or (H, W), with 1 to 4 channels before the "
            f"sides, and got {tuple(image.shape)}"
        )
    if image.dtype in (torch.uint16, torch.int16):
        image = _from_16_bits(image, window)
    if image.shape[-3] in (2, 4):
        colour, alpha = image[..., :-1, :, :], image[..., -1:, :, :]
        if image.dtype == torch.uint8:
            image = (255 - (255 - colour.float()) * alpha / 255).round().byte()
        else:
            image = 1 - (1 - colour) * alpha
    return image.expand(*image.shape[:-3], 3, -1, -1)


class _Prepare(ua.Compose):
    reading: Reading

    def forward(self, images: Any) -> Any:  # type: ignore[override]
        if isinstance(images, (list, tuple, ua.ImageList)):
            pictures = [_as_rgb(image, self.reading.window) for image in images]
            return super().forward(self.reading.framed(pictures))
        images = _as_rgb(images, self.reading.window)
        if not self.reading.is_seen_whole(images.shape[-2:]):
            return super().forward(images)
        return super().forward(self.reading.whole_pictures()(images))


def _batched(_: nn.Module, given: tuple[Tensor]) -> tuple[Tensor]:
    return (given[0][None] if given[0].dim() == 3 else given[0],)


@dataclass(frozen=True)
class Trained:
    """`model(prepare(images))` gives a row of logits for each image, one for each of `classes`.

    `prepare` takes a uint8 (B, C, H, W) batch, one image, or a list of images, of any size. An
    image is a (C, H, W) tensor, grey or coloured and with or without alpha, a Pillow image, or a
    path. `side` is that of the squares to which training decoded, or None if it streamed.

    `digests` says which pictures were the run's "train", "val" and "test". It is empty for a
    checkpoint of version 1.
    """

    model: nn.Module
    prepare: ua.Compose
    classes: tuple[str, ...]
    config: RunConfig
    epoch: int
    side: int | None = None
    reading: Reading = field(default_factory=lambda: Reading(32))
    digests: Mapping[str, np.ndarray] = field(default_factory=dict)
    data_fingerprint: str | None = None


def load_trained(
    folder: run_folder.Folder,
    *,
    device: torch.device | str = "cpu",
    model: str | Callable[..., nn.Module] | None = None,
) -> Trained:
    """The model of a run's last checkpoint, in `.eval()`.

    A run of your own code needs that code again as `model`: nothing in a folder is imported.
    """
    config, state = run_folder.read_config(folder), run_folder.read_checkpoint(folder)
    if state is None:
        raise FileNotFoundError(f"there is no {run_folder.inside(folder, run_folder.CHECKPOINT)}")
    if model is not None and config.family == "own":
        config = replace(config, model=Code.given("model", model))
    elif model not in (None, config.model):
        raise ValueError(f"{folder} holds the model {config.model}, so leave model out")
    with torch.random.fork_rng([]):
        built = make_model(config, len(state["classes"]))
    load_weights(built, state["model"], folder)
    built.register_forward_pre_hook(_batched)
    statistics = Statistics(tuple(state["mean"]), tuple(state["std"]))
    # The first release kept no side, and gave ImageNet's statistics only to streamed data.
    side = state.get("side", None if statistics == Statistics() else stored_side(config))
    reading = Reading(
        side or stored_side(config),
        config.framing or "auto",
        cuts_edges=resizes_crops(config),
        streams=side is None,
        window=state.get("window", deep.WHOLE_RANGE),
    )
    steps = Pipelines(config, statistics, reading.streams).for_scoring(any_shape=True).transforms
    prepare = _Prepare(steps).eval()
    prepare.reading = reading
    record = run_folder.read_record(run_folder.inside(folder, run_folder.CONFIG)) or {}
    return Trained(
        built.to(device).eval(),
        prepare,
        tuple(state["classes"]),
        config,
        epoch=len(state["metrics"]),
        side=side,
        reading=reading,
        digests={name: digests.numpy() for name, digests in state.get("digests", {}).items()},
        data_fingerprint=record.get("data_fingerprint"),
    )
