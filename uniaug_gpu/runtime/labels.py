"""Labels: how a call is given them, and how mixing changes them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.core.forms import Form, Size
from uniaug_gpu.core.layout import Node, joined, lay_out, read_steps
from uniaug_gpu.core.steps import Mix
from uniaug_gpu.images.lists import ImageList
from uniaug_gpu.kernels.common import codes


def unpacked(images: Any, targets: tuple[Any, ...], labels: Any) -> tuple[Any, Any]:
    """The images and labels of a call, which may be torchvision's: (images, labels), or a pair."""
    if not targets and isinstance(images, (tuple, list)) and len(images) == 2:
        is_batch = getattr(images[0], "ndim", 0) > 3 or isinstance(images[0], (list, ImageList))
        if is_batch and getattr(images[1], "ndim", 3) < 3:
            images, targets = images[0], (images[1],)
    if not targets:
        return images, labels
    if len(targets) > 1 or labels is not None:
        got = ", ".join([type(own).__name__ for own in targets])
        raise TypeError(
            f"labels may follow the images only once, and got {got}. Name the others, as masks=, "
            "boxes= or keypoints="
        )
    is_batch = isinstance(images, (list, tuple, ImageList)) or getattr(images, "ndim", 3) > 3
    check_positional(images, targets[0], is_batch)
    return images, targets[0]


def check_positional(images: Any, given: Any, is_batch: bool) -> None:
    """Raise unless a plain argument after the images can be their labels."""
    first = given[0] if isinstance(given, (list, tuple, ImageList)) and len(given) else given
    axes = getattr(first, "ndim", 0) + (first is not given)
    is_labels = not type(first).__module__.startswith(("PIL", "uniaug")) and axes <= 1 + is_batch
    if not is_labels or (axes == 2 and len(given) != len(images)):
        shape = f" of shape {tuple(given.shape)}" if hasattr(given, "shape") else ""
        raise TypeError(
            f"only labels and tv_tensors may follow the images, and got a {type(given).__name__}"
            f"{shape}. Pass it by name, as masks=, boxes=, keypoints= or plan="
        )


def gathered(labels: Any, index: Any) -> Tensor:
    if not isinstance(labels, Tensor):
        raise TypeError(f"with index, labels must be a tensor, got {type(labels).__name__}")
    rows = torch.as_tensor(index).to(labels.device, non_blocking=labels.is_cuda).long()
    return labels[rows if labels.is_cpu else rows.clamp(0, len(labels) - 1)]


def check_labels(labels: Any, count: int) -> None:
    if not isinstance(labels, Tensor) or labels.ndim not in (1, 2) or labels.shape[0] != count:
        got = tuple(labels.shape) if isinstance(labels, Tensor) else type(labels).__name__
        raise ValueError(
            f"labels must be a tensor of ({count},) classes or ({count}, K) shares, got {got}"
        )


def _classes(labels: Tensor, step: Mix) -> int:
    if labels.ndim == 2:
        if step.classes not in (None, labels.shape[1]):
            raise ValueError(
                f"num_classes is {step.classes}, and the labels have {labels.shape[1]}"
            )
        return labels.shape[1]
    if step.classes is None:
        raise ValueError("num_classes must be given to mix labels that are class numbers")
    if labels.is_floating_point() or labels.dtype == torch.bool:
        raise TypeError(f"class numbers must be integers, got {labels.dtype}. Shares are (B, K)")
    return step.classes


def empty_labels(labels: Tensor, steps: str) -> Tensor:
    """An unwritten tensor of the form that `mix_labels` returns."""
    first = next(step for step in read_steps(steps) if isinstance(step, Mix))
    dtype = labels.dtype if labels.is_floating_point() else torch.float32
    return labels.new_empty((labels.shape[0], _classes(labels, first)), dtype=dtype)


def _mixes(steps: str, widths: list[int], size: Size | None) -> list[Node]:
    nodes = joined(lay_out(steps, widths, Form(3, size, torch.uint8, False)))
    return [node for node in nodes if isinstance(node.step, Mix)]


def mix_labels(
    labels: Tensor,
    ops: Tensor,
    values: Tensor,
    steps: str,
    widths: list[int],
    size: list[int],
    backend: str,
) -> Tensor:
    """Take labels through a segment whose images had this size, or [] for a list."""
    if ops.shape != (len(labels), sum(widths)) or values.shape != (*ops.shape, codes.VALUES):
        raise ValueError(f"a plan of {tuple(ops.shape)} does not fit these steps and labels")
    device = labels.device
    is_plain = not labels.requires_grad and labels.dtype not in (torch.float64, torch.bool)
    on_triton = (
        is_plain and backend != "kornia" and select.resolve(backend, device.type) == "triton"
    )
    own = select.load("triton" if on_triton else "torch")
    ops, values = (t.to(device, non_blocking=device.type == "cuda") for t in (ops, values))
    for node in _mixes(steps, widths, (size[0], size[1]) if size else None):
        assert isinstance(node.step, Mix)
        node.step.check(node.source)
        classes = _classes(labels, node.step)
        if labels.ndim == 1 and labels.is_cpu:
            for wrong in labels[(labels < 0) | (labels.long() >= classes)].tolist():
                raise RuntimeError(
                    f"the label {wrong} is not one of {classes} classes"
                )  # as one_hot
        labels = own.mix_labels(node, labels, classes, ops.contiguous(), values.contiguous())
    return labels


def chosen_labels(
    pair: tuple[Tensor, Tensor], takes: Tensor, given: Tensor, smoothing: float
) -> Tensor:
    """Each image's labels from the branch that it took. One may have left them as they were
    `given`. They are smoothed all the same, as those that skip a fused step are."""
    mixed = pair[1] if pair[0] is given else pair[0]
    if pair[0] is given or pair[1] is given:
        classes, own = mixed.shape[1], given.to(mixed.device)
        own = own if own.ndim == 2 else own[:, None] == torch.arange(classes, device=own.device)
        own = own.to(mixed.dtype) * (1 - smoothing) + smoothing / classes
        pair = (own, mixed) if pair[0] is given else (mixed, own)
    return torch.where(takes.to(mixed.device)[:, None], pair[1], pair[0])
