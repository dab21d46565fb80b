"""How mixing changes labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uniaug_gpu.backends import select
from uniaug_gpu.core.forms import Form, Size
from uniaug_gpu.core.layout import Node, joined, lay_out, read_steps
from uniaug_gpu.core.steps import Mix
from uniaug_gpu.kernels.common import codes


def check_labels(labels: Any, count: int) -> None:
    if not isinstance(labels, Tensor) or labels.ndim not in (1, 2) or labels.shape[0] != count:
        got = tuple(labels.shape) if isinstance(labels, Tensor) else type(labels).__name__
        raise ValueError(
            f"labels must be a tensor of ({count},) classes or ({count}, K) soft labels, got {got}"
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
        raise TypeError(
            f"class numbers must be integers, got {labels.dtype}. Soft labels are (B, K)"
        )
    return step.classes


def empty_labels(labels: Tensor, steps: str) -> Tensor:
    """An unwritten tensor of the form that `mix_labels` returns."""
    first = next(step for step in read_steps(steps) if isinstance(step, Mix))
    dtype = labels.dtype if labels.is_floating_point() else torch.float32
    return labels.new_empty((labels.shape[0], _classes(labels, first)), dtype=dtype)


def _mixes(steps: str, widths: Sequence[int], size: Size | None) -> list[Node]:
    nodes = joined(lay_out(steps, widths, Form(3, size, torch.uint8, False)))
    return [node for node in nodes if isinstance(node.step, Mix)]


def mix_labels(
    labels: Tensor,
    ops: Tensor,
    values: Tensor,
    steps: str,
    widths: Sequence[int],
    size: list[int],
    backend: str,
) -> Tensor:
    """Take labels through a segment whose images had this size, or [] for a list."""
    if ops.shape != (len(labels), sum(widths)) or values.shape != (*ops.shape, codes.VALUES):
        raise ValueError(f"a plan of {tuple(ops.shape)} does not fit these steps and labels")
    device = labels.device
    is_plain = not labels.requires_grad and labels.dtype not in (torch.float64, torch.bool)
    has_kernel = is_plain and select.exact(backend, device.type) == "triton"
    mixer = select.load("triton" if has_kernel else "torch")
    ops, values = (t.to(device, non_blocking=device.type == "cuda") for t in (ops, values))
    for node in _mixes(steps, widths, (size[0], size[1]) if size else None):
        assert isinstance(node.step, Mix)
        node.step.check(node.source)
        classes = _classes(labels, node.step)
        if labels.ndim == 1 and labels.is_cpu:
            for wrong in labels[(labels < 0) | (labels.long() >= classes)].tolist():
                # The type is that of `one_hot`'s error.
                raise RuntimeError(f"the label {wrong} is not one of {classes} classes")
        labels = mixer.mix_labels(node, labels, classes, ops.contiguous(), values.contiguous())
    return labels
