"""Converts torchvision's transforms, v1 or v2.

Ours of the same name take the same arguments, and theirs keep most of those as attributes. What
cannot be converted runs as it is, on each image.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from torch import nn

from uniaug_gpu import transforms
from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.chains import ChainReader, padded
from uniaug_gpu.core.layout import segment_text
from uniaug_gpu.interop.unconverted import Unconverted, is_v2_transform
from uniaug_gpu.runtime.declarations import Declaration
from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.torch_internals import is_intercepted
from uniaug_gpu.transforms import Compose, Lambda
from uniaug_gpu.transforms.base import Transform
from uniaug_gpu.transforms.policies import Policy

_RANDOM_RESIZES, _CROPS = ("RandomResize", "ScaleJitter"), ("RandomCrop", "CenterCrop")
_CROPS_AS_VIEWS = "FiveCrop", "TenCrop"
_NOT_THEIRS = ("seed", "backend", "extra_ops", "memory_format", "inplace", "label_smoothing")
_OF_TIMM = {"MaybeToTensor": transforms.ToTensor, "MaybePILToTensor": transforms.PILToTensor}
# Those that may stay unconverted, and that `.eval()` switches off as it does ours.
_RANDOM = {
    *("ElasticTransform", "RandomZoomOut"),
    *("RandomPhotometricDistort", "RandomRotation", "RandomAffine", "RandomPerspective"),
    *("AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix"),
}


class ToPILImage(Transform):
    """Gives 8-bit levels. The unconverted steps after it get Pillow images."""

    _gives_class = arguments.PILLOW
    _takes_arrays = True

    def __init__(self) -> None:
        super().__init__(steps.Convert(dtype="uint8", divides=True), {}, None, "auto")


class AutoAugment(Policy):
    """torchvision's `AutoAugment`, whose sub-policies the user has replaced."""

    def __init__(self, policies: Any, interpolation: Any, fill: Any) -> None:
        _, chains = ChainReader("bin", True, {}).read(policies)
        length = max(map(len, chains))
        ops = {"chains": padded(chains, length), "length": length}
        super().__init__(ops, {"policies": len(chains)}, interpolation, fill, {}, None, "auto")


def _name(step: Any) -> str:
    """That of its class, if it is one of torchvision's own."""
    return type(step).__name__ if type(step).__module__.startswith("torchvision.") else ""


def _is_torchvisions(step: Any) -> bool:
    """Whether it is one of torchvision's transforms, or derives from one."""
    return any(kind.__module__.startswith("torchvision.transforms") for kind in type(step).__mro__)


def _is_altered(step: Any) -> bool:
    """Whether the user gave it hooks, or replaced a method or a table of its class."""
    if isinstance(step, nn.Module) and is_intercepted(step):
        return True
    return any(hasattr(type(step), name) for name in vars(step))


def _held(step: Any) -> Any:
    """The torchvision transform to which an object hands its arguments, if it does no more.

    A method that names one attribute and nothing else can do the same for every input, so one
    trial with stand-ins shows what it does.
    """
    method = getattr(type(step), "forward" if isinstance(step, nn.Module) else "__call__", None)
    if not inspect.isfunction(method) or len(method.__code__.co_names) != 1 or method.__closure__:
        return None
    (attribute,) = method.__code__.co_names
    held = getattr(step, attribute, None)
    if not _is_torchvisions(held) or _is_altered(step):
        return None
    given = [object() for _ in range(max(method.__code__.co_argcount - 1, 1))]
    calls, result = [], object()

    def stand_in(*arguments: object) -> object:
        calls.append(list(arguments))
        return result

    try:
        returned = method(SimpleNamespace(**{attribute: stand_in}), *given)
    except TypeError:  # it computes with its arguments
        return None
    return held if returned is result and calls == [given] else None


def _arguments(theirs: Any, ours: type) -> dict[str, Any]:
    held, name = vars(theirs), _name(theirs)
    names = [name for name in inspect.signature(ours).parameters if name not in _NOT_THEIRS]
    given = {name: held[name] for name in names if name in held}
    given.pop("antialias", None)  # Pillow ignores it: see `_torchs_on_tensors`
    if name == "RandomCrop" and is_v2_transform(theirs) and given["padding"]:
        left, right, top, bottom = given["padding"]  # as v2 stores them
        given["padding"] = [left, top, right, bottom]
    if name == "RandomIoUCrop":
        given["sampler_options"] = held["options"]
    if name == "RandomErasing" and given["value"] is None:
        given["value"] = "random"
    return given


def _torchs_on_tensors(ours: Any, theirs: Any) -> nn.Module:
    """torchvision resizes Pillow images with Pillow, and tensors with torch."""
    step = getattr(ours, "_step", None)
    if isinstance(step, steps.Resample) and not arguments.is_nearest_exact(theirs.interpolation):
        on_tensors = segment_text(
            [replace(step, like_torch=True, antialias=bool(theirs.antialias))]
        )
        ours._declared = replace(Declaration.of(ours._declared), step_on_tensors=on_tensors).text
    return ours


def _scaled_crop(resize: Any, crop: Any) -> nn.Module | None:
    """A random resize and the crop after it as one step, if they are such a pair."""
    if _name(resize) not in _RANDOM_RESIZES or _name(crop) not in _CROPS:
        return None
    held = vars(crop)
    pads = any(held.get("padding") or ()) or held.get("padding_mode", "constant") != "constant"
    if pads or _is_altered(resize) or _is_altered(crop):
        return None
    if _name(resize) == "ScaleJitter":  # it reads its target as (width, height)
        options = {"scale": resize.scale_range, "fit": tuple(resize.target_size)[::-1]}
    else:
        options = {"short_side": (resize.min_size, resize.max_size)}
    options |= {"interpolation": resize.interpolation, "fill": held.get("fill", 0)}
    try:
        ours = transforms.RandomScaledCrop(
            crop.size, centred=_name(crop) == "CenterCrop", **options
        )
    except ValueError:  # a filter that we lack
        return None
    return _torchs_on_tensors(ours, resize)


def _holds(modules: list[nn.Module], kind: type) -> bool:
    inner = [step for module in modules for step in module.modules()]
    inner += [hidden for step in inner for hidden in getattr(step, "_hidden_steps", ())]
    return any(isinstance(step, Transform) and type(step._step) is kind for step in inner)


def _is_unconverted(theirs: Any) -> bool:
    return isinstance(_converted(theirs), Unconverted)


def _in_turn(theirs: Iterable[Any]) -> list[nn.Module]:
    waiting, ours = list(theirs), list[nn.Module]()
    while waiting:
        step = waiting.pop(0)
        if waiting and (pair := _scaled_crop(step, waiting[0])):
            ours.append(pair)
            del waiting[0]
            continue
        converted, earlier = _converted(step), ours[-1] if ours else None
        if _name(step) in _CROPS_AS_VIEWS and any(map(_is_unconverted, waiting)):
            converted = Unconverted([step])  # the next one may want them together, to stack them
        if _holds(ours, steps.Normalize) and _holds([converted], steps.LevelOps):
            converted = Unconverted([step])  # ours need values in [0, 1]
        if isinstance(earlier, Unconverted) and isinstance(converted, Unconverted):
            if earlier.is_random == converted.is_random:
                converted = Unconverted(
                    earlier.steps + converted.steps, is_random=earlier.is_random
                )
                ours.pop()
        ours.append(converted)
    return ours


def _choice(theirs: Any) -> nn.Module:
    """torchvision's choices take one image at a time, so their branches may give any sizes."""
    if _name(theirs) == "RandomApply":
        ours: Augmentation = transforms.RandomApply(_in_turn(theirs.transforms), theirs.p)
    else:
        ours = transforms.RandomChoice([_converted(step) for step in theirs.transforms], theirs.p)
    ours._declared = replace(Declaration.of(ours._declared), sizes_may_differ=True).text
    return ours


def _ordered(theirs: Any) -> nn.Module | None:
    """None if it holds a step that we lack, which would be called in every turn."""
    ours = [_converted(step) for step in theirs.transforms]
    if any(isinstance(inner, Unconverted) for step in ours for inner in step.modules()):
        return None
    try:
        return transforms.RandomOrder(ours)
    except ValueError:
        return None


def _built_in(theirs: Any) -> nn.Module | None:
    """Our step for one of torchvision's, or None if we lack it or one of its options."""
    name = _name(theirs)
    try:
        if name == "ImageClassification":  # what pretrained weights come with
            if theirs.antialias is False:  # it rounds only once, and we would be a level off
                return None
            resize = _torchs_on_tensors(
                transforms.Resize(theirs.resize_size, theirs.interpolation), theirs
            )
            crop = transforms.CenterCrop(theirs.crop_size)
            return Compose([resize, crop, transforms.Normalize(theirs.mean, theirs.std)])
        if name == "ToPILImage":
            return ToPILImage() if theirs.mode in (None, "RGB", "L") else None
        if name == "AutoAugment":
            policies = vars(theirs).get("policies", vars(theirs).get("_policies"))
            if policies != theirs._get_policies(theirs.policy):
                return AutoAugment(policies, theirs.interpolation, theirs.fill)
        ours = None if name in ("Lambda", "RandomOrder") else getattr(transforms, name, None)
        return (
            None if ours is None else _torchs_on_tensors(ours(**_arguments(theirs, ours)), theirs)
        )
    except (ValueError, TypeError):
        return None


def _check_takes_one_image(theirs: Any) -> None:
    if type(theirs).__module__.startswith("timm.") and type(theirs).__name__.endswith("Mixup"):
        raise ValueError("timm's Mixup needs a batch and its labels. Use our MixUp and CutMix")
    if _is_torchvisions(theirs) and hasattr(theirs, "_mixup_label"):
        if not _name(theirs) or _is_altered(theirs):
            name = type(theirs).__name__
            raise ValueError(f"{name} needs a batch and its labels. Use our MixUp and CutMix")
        getter = getattr(theirs, "_labels_getter", None)
        if not getattr(getter, "__module__", "torchvision.").startswith("torchvision."):
            raise ValueError(
                f"{_name(theirs)} has a labels_getter of your own, so the labels could not follow. "
                "Leave it out, and pass labels= to the pipeline"
            )


def _is_off_in_eval(theirs: Any) -> bool:
    """Whether it is one of torchvision's that draws, and whose size no later step counts on."""
    if _name(theirs) == "RandomOrder":
        ours = [step for inner in theirs.transforms for step in _converted(inner).modules()]
        reforms = any(step._step.reforms for step in ours if isinstance(step, Transform))
        return not reforms and all(step.is_random for step in ours if isinstance(step, Unconverted))
    is_fixed = _name(theirs) == "RandomRotation" and len(set(theirs.degrees)) == 1
    return _name(theirs) in _RANDOM and not is_fixed


def _converted(theirs: Any) -> nn.Module:
    """A step of a pipeline that was written for one image."""
    if isinstance(theirs, (Augmentation, Lambda)):
        return theirs
    if (held := _held(theirs)) is not None:
        return _converted(held)
    _check_takes_one_image(theirs)
    kind, name = type(theirs), _name(theirs)
    if kind.__module__.startswith("timm.") and kind.__name__ in _OF_TIMM:
        return _OF_TIMM[kind.__name__]()
    if (name or kind in (nn.Sequential, nn.Identity)) and not _is_altered(theirs):
        if kind is nn.Identity:
            return transforms.Identity()
        if name == "RandomOrder" and (ours := _ordered(theirs)) is not None:
            return ours
        if kind is nn.Sequential or name == "Compose":
            return Compose(_in_turn(getattr(theirs, "transforms", theirs)))
        if name in ("RandomApply", "RandomChoice") and len(theirs.transforms) > 0:
            return _choice(theirs)
        if (ours := _built_in(theirs)) is not None:
            return ours
    return Unconverted([theirs], is_random=_is_off_in_eval(theirs))


def is_ported(step: Any) -> bool:
    """Whether it is a transform of `uniaug_gpu.albumentations`."""
    return hasattr(step, "_as_step")


def as_listed(step: Callable[..., Any]) -> nn.Module:
    """What stands for a step in one of our containers."""
    if isinstance(step, (Augmentation, Lambda)):
        return step
    if is_ported(step):
        return step._as_step()  # type: ignore[attr-defined]
    if _is_torchvisions(step) or _held(step) is not None:
        ours = _converted(step)
        if (
            isinstance(ours, Unconverted)
            and _held(step) is None
            and not hasattr(step, "transforms")
        ):
            ours.takes_tensors = True  # as all other code in our containers does
        return ours
    if type(step) is nn.Sequential and not _is_altered(step):
        if any(map(_is_torchvisions, step.modules())):
            return Compose(step)
    return step if isinstance(step, nn.Module) else Lambda(step)


def from_torchvision(transform: Any, *, seed: int | None = None, backend: str = "auto") -> Compose:
    """The same pipeline, with a draw for each image. It gives what the original gives on Pillow
    images, and resizes as torch does where the original has tensors. Steps that cannot be converted
    run on each image, and print as `PerImage`."""
    if not callable(transform):
        raise TypeError(f"from_torchvision needs a transform, got {type(transform).__name__}")
    ours = _converted(transform)
    listed = ours.transforms if type(ours) is Compose and ours is not transform else [ours]
    return Compose(listed, seed=seed, backend=backend)
