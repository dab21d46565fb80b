"""Calls a step of the user's own. What it does to pixels is declared, and never guessed."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.inputs.batch import Batch
from uniaug_gpu.inputs.images import check_images
from uniaug_gpu.runtime.call import Call
from uniaug_gpu.runtime.program import UserCode


def run(node: UserCode, batch: Batch, call: Call) -> Batch | list[Batch]:
    step = call.modules[node.module]
    if call.only_maps and type(step) is not torch.nn.Identity:
        check_declared(
            step, step.moves if node.is_per_image else getattr(step, "_moves", None), batch
        )
        return batch
    if node.is_per_image:
        return step._run_on_each(batch, node, call)
    if type(step) is not torch.nn.Identity:
        check_declared(step, getattr(step, "_moves", None), batch)
    if not batch.has_pixels:
        return batch
    if isinstance(batch.images, list):
        return with_images(batch, [step(image) for image in batch.images], step)
    return with_images(batch, step(batch.given_images()), step)


def with_images(batch: Batch, images: Any, step: object) -> Batch:
    """The batch with what the user's code returned for its images."""
    check_images(images)
    if isinstance(images, list) and batch.is_single:
        raise TypeError(f"{step!r} got one image, and returned a list. For views, use PerImage")
    if isinstance(images, Tensor) and images.ndim == 3 and not batch.is_single:
        raise ValueError(f"{step!r} got a batch, and returned one image of {tuple(images.shape)}")
    images = images[None] if batch.is_single else images
    changed = batch.followed_by(images, batch.targets, batch.labels)
    check_targets_fit(batch, changed, step)
    return changed


def check_targets_fit(before: Batch, after: Batch, step: object) -> None:
    if before.labels is not None and after.count != before.count:
        raise ValueError(f"{step!r} changes the number of images, and labels cannot follow it")
    if before.targets and (after.count != before.count or after.sizes != before.sizes):
        names = before.target_names()
        raise ValueError(f"{step!r} changes the images' size, and {names} cannot follow it")


def check_declared(step: object, moves: bool | None, batch: Batch) -> None:
    if batch.targets and moves is not False:
        raise ValueError(
            f"the step {step!r} gets only the images, so the {batch.target_names()} cannot follow "
            "what it moves. If it moves no pixel, wrap it in Lambda(step, moves=False), or in "
            "PerImage(step, moves=False). If it does, write it as a torchvision v2.Transform"
        )
