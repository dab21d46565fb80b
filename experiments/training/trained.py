"""The model of a run folder, ready for use."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

import uniaug_gpu as ua
from uniaug_gpu.experiments.data.decoding import BITS
from uniaug_gpu.experiments.training import folder as run_folder
from uniaug_gpu.experiments.training.building import load_weights, make_model
from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.experiments.training.own_code import Code
from uniaug_gpu.experiments.training.pipelines import Pipelines, Statistics, stored_side
from uniaug_gpu.images.converting import as_tensor, in_8_bits


def _as_rgb(image: Any) -> Any:
    """An image or a batch as training reads it: in three channels, and on white."""
    if isinstance(image, (str, os.PathLike, bytes)):
        file = image if isinstance(image, bytes) else os.path.expanduser(image)
        return ua.read_images([file], bits=BITS)[0]
    if isinstance(image, Image.Image):
        return as_tensor(in_8_bits(image).convert("RGB"))
    if not isinstance(image, Tensor):
        return image
    image = image[None] if image.ndim == 2 else image
    if image.ndim not in (3, 4) or not 1 <= image.shape[-3] <= 4:
        raise ValueError(
            "prepare takes (B, C, H, W), (C, H, W) or (H, W), with 1 to 4 channels before the "
            f"sides, and got {tuple(image.shape)}"
        )
    if image.dtype == torch.uint16:
        image = (image.int() >> 8).byte()
    if image.shape[-3] in (2, 4):
        colour, alpha = image[..., :-1, :, :], image[..., -1:, :, :]
        if image.dtype == torch.uint8:
            image = (255 - (255 - colour.float()) * alpha / 255).round().byte()
        else:
            image = 1 - (1 - colour) * alpha
    return image.expand(*image.shape[:-3], 3, -1, -1)


class _Prepare(ua.Compose):
    def forward(self, images: Any, *targets: Any, **named: Any) -> Any:
        many = isinstance(images, (list, tuple))
        images = [_as_rgb(own) for own in images] if many else _as_rgb(images)
        return super().forward(images, *targets, **named)


def _batched(_: nn.Module, given: tuple[Tensor]) -> tuple[Tensor]:
    return (given[0][None] if given[0].dim() == 3 else given[0],)


@dataclass(frozen=True)
class Trained:
    """`model(prepare(images))` gives a row of logits for each image, one for each of `classes`.

    `prepare` takes a uint8 (B, C, H, W) batch, one image, or a list of images, of any size. An
    image is a (C, H, W) tensor, grey or coloured and with or without alpha, a Pillow image, or a
    path. `side` is that of the squares to which training decoded, or None if it streamed.
    """

    model: nn.Module
    prepare: ua.Compose
    classes: tuple[str, ...]
    config: RunConfig
    epoch: int
    side: int | None = None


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
    steps = Pipelines(config, statistics, streams=True).for_scoring().transforms
    # The first release kept no side, and gave ImageNet's statistics only to streamed data.
    side = state.get("side", None if statistics == Statistics() else stored_side(config))
    classes, epoch = tuple(state["classes"]), len(state["metrics"])
    return Trained(built.to(device).eval(), _Prepare(steps).eval(), classes, config, epoch, side)
