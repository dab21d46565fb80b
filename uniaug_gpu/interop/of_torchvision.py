"""Converts torchvision's transforms, v1 or v2. Ours of the same name take the same arguments, and
theirs keep those as attributes."""

from __future__ import annotations

import inspect
from typing import Any

from torch import nn

from uniaug_gpu import transforms
from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.transforms import Compose, Lambda

_ALL_IN_TURN = ("Compose", "Sequential")
_JITTERS, _CROPS = ("RandomResize", "ScaleJitter"), ("RandomCrop", "CenterCrop")
_NOT_THEIRS = ("seed", "backend", "extra_ops", "memory_format", "inplace", "label_smoothing")
_OF_TIMM = {"MaybeToTensor": transforms.ToTensor, "MaybePILToTensor": transforms.PILToTensor}


def _arguments(theirs: Any, ours: type) -> dict[str, Any]:
    held = vars(theirs)
    names = [name for name in inspect.signature(ours).parameters if name not in _NOT_THEIRS]
    given = {name: held[name] for name in names if name in held}
    if given.get("antialias", True) is None:  # which on Pillow images means that it is on
        given["antialias"] = True
    if type(theirs).__name__ == "RandomCrop" and ".v2." in type(theirs).__module__:
        left, right, top, bottom = given["padding"] or (0, 0, 0, 0)  # as v2 stores them
        given["padding"] = left, top, right, bottom
    if given.get("value", 0) is None:
        given["value"] = "random"
    if (
        getattr(held.get("_labels_getter"), "__module__", "torchvision").split(".")[0]
        != "torchvision"
    ):
        raise ValueError("a labels_getter of your own is not supported: pass labels=")
    return given


def _name(theirs: Any) -> str:
    return type(theirs).__name__ * type(theirs).__module__.startswith("torchvision.transforms")


def _scaled_crop(jitter: Any, crop: Any) -> transforms.RandomScaledCrop:
    if _name(crop) not in _CROPS:
        raise ValueError(
            "no size may depend on a draw, so a RandomCrop or CenterCrop must follow it"
        )
    own = vars(crop)
    if any(own.get("padding") or ()) or own.get("padding_mode", "constant") != "constant":
        raise ValueError("the crop after it may pad only where needed, and with a constant")
    if jitter.antialias is False:
        raise ValueError("antialias=False is not supported: resizing is always antialiased")
    if _name(jitter) == "ScaleJitter":  # it reads its target as (width, height)
        scale = {"scale": jitter.scale_range, "fit": tuple(jitter.target_size)[::-1]}
    else:
        scale = {"short_side": (jitter.min_size, jitter.max_size)}
    how = {"interpolation": jitter.interpolation, "fill": own.get("fill", 0)}
    return transforms.RandomScaledCrop(
        crop.size, centred=_name(crop) == "CenterCrop", **scale, **how
    )


def _of_timm(name: str) -> Any:
    """timm's evaluation pipeline is torchvision's but for one step."""
    if name in _OF_TIMM:
        return _OF_TIMM[name]()
    if name.endswith("Mixup"):
        raise ValueError("it is timm's. Use our MixUp and CutMix")
    raise ValueError("it is timm's. Give timm's arguments to our create_transform instead")


def _in_turn(steps: list[Any], faults: list[str]) -> list[Any]:
    """A random resize and the crop after it become one step."""
    found = []
    while steps:
        is_pair = _name(steps[0]) in _JITTERS and len(steps) > 1 and _name(steps[1]) in _CROPS
        found.append(_converted(steps[0], faults, steps[1] if is_pair else None))
        steps = steps[1 + is_pair :]
    return found


def _converted(theirs: Any, faults: list[str], crop: Any = None) -> Any:
    kind, name = type(theirs), type(theirs).__name__
    if isinstance(theirs, (Augmentation, Lambda)):
        return theirs
    is_theirs = kind.__module__.startswith("torchvision.transforms") or kind in (
        nn.Sequential,
        nn.Identity,
    )
    try:
        if is_theirs and name == "ImageClassification":  # what pretrained weights come with
            resize = transforms.Resize(theirs.resize_size, theirs.interpolation)
            normalize = transforms.Normalize(theirs.mean, theirs.std)
            return Compose([resize, transforms.CenterCrop(theirs.crop_size), normalize])
        if is_theirs and name in _JITTERS:
            return _scaled_crop(theirs, crop)
        if is_theirs and name == "ClampBoundingBoxes":  # ours always are
            return transforms.Identity()
        if is_theirs and name.startswith(("Sanitize", "ConvertBoundingBox", "ClampKey")):
            raise ValueError("it cannot stand in a pipeline. Call it on each target that comes out")
        if is_theirs and name == "Lambda":
            raise ValueError(
                "it is your own code, for one image. If it takes a batch, use our Lambda"
            )
        if kind.__module__.startswith("timm."):
            return _of_timm(name)
        if not is_theirs:
            raise ValueError("it is not one of torchvision's. List it in a Compose of ours")
        ours = Compose if name in _ALL_IN_TURN else getattr(transforms, name, None)
        if ours is None:
            raise ValueError(
                "uniaug_gpu has no such transform. docs/reference/torchvision.md says what to use"
            )
        given = _arguments(theirs, ours)
        if "transforms" in inspect.signature(ours).parameters:
            inner = theirs if isinstance(theirs, nn.Sequential) else theirs.transforms
            if name == "RandomChoice":
                given["transforms"] = [_converted(own, faults) for own in inner]
            else:
                given["transforms"] = _in_turn(list(inner), faults)
        return ours(**given)
    except (ValueError, TypeError) as error:
        faults.append(f"{getattr(theirs, '__name__', name)}: {error}")
        return transforms.Identity()


def from_torchvision(transform: Any, *, seed: int | None = None, backend: str = "auto") -> Compose:
    """The same pipeline, with a draw for each image. It gives what the original gives on Pillow
    images. A ValueError names each step that cannot be converted."""
    faults: list[str] = []
    ours = _converted(transform, faults)
    if faults:
        raise ValueError("cannot convert " + "; and ".join(faults))
    is_whole = type(ours) is Compose and ours is not transform
    return Compose(ours.transforms if is_whole else [ours], seed=seed, backend=backend)
