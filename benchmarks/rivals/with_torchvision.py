"""Pipelines in torchvision, on Pillow images or on tensors.

torchvision has no UniformAugment, Cutout or PCA lighting, so those are written here as its users
write them.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import transforms as v1
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import uniaug_gpu as ua
from uniaug_gpu.reference import pillow_op

Step = Callable[[Any], Any]

_BY_NAME = {
    "autocontrast": F.autocontrast,
    "invert": F.invert,
    "equalize": F.equalize,
    "contrast": F.adjust_contrast,
    "color": F.adjust_saturation,
    "brightness": F.adjust_brightness,
    "sharpness": F.adjust_sharpness,
    "rotate": F.rotate,
    "posterize": lambda image, bits: F.posterize(image, int(bits)),
    "solarize": lambda image, threshold: F.solarize(image, min(math.ceil(threshold), 255)),
}


def tensor_op(image: Tensor, op: Sequence[Any]) -> Tensor:
    """One entry of a plan, on a (..., 3, H, W) uint8 tensor."""
    (name, *values), (height, width) = op, image.shape[-2:]
    if name in _BY_NAME:
        return _BY_NAME[name](image, *values)
    if name == "cutout":
        side = values[0] * width
        left, top = (int(max(0, at - side / 2)) for at in (values[1] * width, values[2] * height))
        paint = image.new_tensor([125, 123, 114]).view(3, 1, 1)
        return F.erase(image, top, left, int(side) + 1, int(side) + 1, paint)
    pair = [values[0], 0.0] if name.endswith("x") else [0.0, values[0]]
    if name.startswith("shear"):
        angles = [math.degrees(math.atan(factor)) for factor in pair]
        return F.affine(image, 0.0, [0, 0], 1.0, angles, center=[0, 0])
    shift = [-math.floor(pair[0] * width + 0.5), -math.floor(pair[1] * height + 0.5)]
    return F.affine(image, 0.0, shift, 1.0, [0.0, 0.0])


def _entry(name: str, magnitude: float | None) -> list[Any]:
    centre = [random.random(), random.random()] if name == "cutout" else []
    return [name] if magnitude is None else [name, magnitude, *centre]


def _drawn(policy: Any) -> Iterator[list[Any]]:
    if isinstance(policy, ua.SubPolicies):
        for name, probability, magnitude in random.choice(policy.policy):
            if random.random() < probability:
                yield _entry(name, magnitude)
        return
    table = ua.RANGES[policy.ranges]
    for name in random.choices(list(table), k=policy.num_ops):
        if random.random() < random.random():
            ends = table[name]
            yield _entry(name, ends and random.uniform(*ends))


class _Policy:
    def __init__(self, policy: nn.Module) -> None:
        self.policy = policy

    def __call__(self, image: Any) -> Any:
        for op in _drawn(self.policy):
            image = (tensor_op if isinstance(image, Tensor) else pillow_op)(image, op)
        return image


class _Cutout:
    def __init__(self, side: int) -> None:
        self.half = side // 2

    def __call__(self, image: Tensor) -> Tensor:
        y, x = (random.randrange(side) for side in image.shape[-2:])
        rows, columns = (slice(max(0, at - self.half), at + self.half) for at in (y, x))
        image[..., rows, columns] = 0
        return image


class _Lighting:
    def __init__(self, step: Any, device: torch.device) -> None:
        self.matrix = torch.tensor(step._step.matrix, device=device).view(3, 3)

    def __call__(self, image: Tensor) -> Tensor:
        return image.add_((self.matrix @ torch.randn_like(self.matrix[0])).view(3, 1, 1))


def _translated(step: Any, api: Any, device: torch.device) -> Step:
    if isinstance(step, (ua.UniformAugment, ua.SubPolicies)):
        return _Policy(step)
    if isinstance(step, ua.Cutout):
        return _Cutout(step.size[0])  # type: ignore[index, arg-type]
    if isinstance(step, ua.PCALighting):
        return _Lighting(step, device)
    if isinstance(step, ua.Normalize):
        return api.Normalize(step.mean, step.std, inplace=True)
    if isinstance(step, ua.AutoAugment):
        return api.AutoAugment(v1.AutoAugmentPolicy(step.policy))
    kept = ["num_ops", "magnitude", "size", "scale", "ratio", "padding", "p"]
    kept += ["brightness", "contrast", "saturation", "hue"]
    arguments = {name: vars(step)[name] for name in kept if vars(step).get(name) is not None}
    if isinstance(step, ua.RandomResizedCrop):
        arguments["interpolation"] = v1.InterpolationMode(step.interpolation)
    return getattr(api, type(step).__name__)(**arguments)


def _to_floats(image: Tensor) -> Tensor:
    return image.float().div_(255)


def pipeline(steps: Sequence[nn.Module], *, api: Any, pillow: bool, device: torch.device) -> Step:
    """The steps in `api`, v1 or v2, for a Pillow image or a tensor. It returns a tensor."""
    on_floats = [isinstance(step, (ua.PCALighting, ua.Normalize)) for step in steps]
    first = on_floats.index(True) if any(on_floats) else len(steps)
    own = [_translated(step, api, device) for step in steps]
    between = [v1.PILToTensor()] * pillow + [_to_floats] * any(on_floats)
    return v1.Compose([*own[:first], *between, *own[first:]])


APIS = {"v1": v1, "v2": v2}
