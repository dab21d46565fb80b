"""Steps that change only boxes and keypoints. They stay on in `.eval()`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from uniaug_gpu.core import arguments
from uniaug_gpu.images.tv_classes import ROTATED, UPRIGHT
from uniaug_gpu.inputs.batch import BOXES, KEYPOINTS
from uniaug_gpu.runtime import declarations
from uniaug_gpu.runtime.declarations import Declaration
from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.runtime.program import Edit

LabelsGetter = Callable[[Any], Any] | str | Sequence[str] | None


class _Field:
    """Stands for a sample, and for whatever is looked up in it."""

    def __init__(self, key: str = "") -> None:
        self.key = key

    def __getitem__(self, key: object) -> _Field:
        return _Field(key) if isinstance(key, str) else self

    def get(self, key: object, default: object = None) -> _Field:
        return self[key]

    def __iter__(self) -> Any:
        return iter((self, self))  # an image and its target


def _label_keys(getter: LabelsGetter) -> list[str] | None:
    """A function was written for one sample, so it is asked once which keys it reads."""
    if not callable(getter):
        keys = None if getter is None else arguments.listed(getter)
        return keys and [str(key) for key in keys if key != "default"]
    try:
        fields = getter(_Field())
        return None if fields is None else [f.key for f in arguments.listed(fields) if f.key]
    except (TypeError, AttributeError) as error:
        raise ValueError(
            "labels_getter must only look its fields up in the sample. Or give their keys, "
            'as in ["labels", "area"]'
        ) from error


class _Editing(Augmentation):
    def __init__(self, edit: Edit, shown: dict[str, Any], seed: int | None, backend: str) -> None:
        keys = _label_keys(shown.get("labels_getter", "default"))
        declared = Declaration(declarations.EDIT, edit=edit._asdict(), label_keys=keys)
        super().__init__(declared, shown, seed, backend)


class SanitizeBoundingBoxes(_Editing):
    """Drops the boxes that are too small, with their labels, instance masks and keypoints.

    Boxes come back as a list. Boxes on a GPU are waited for, so pass them on the CPU.

    Args:
        labels_getter: more fields that have an entry for each box, as keys or as a function that
            looks them up in a sample. Labels, areas and the like are found without it.
        min_visibility: the least fraction of a box that must have stayed in view.
    """

    def __init__(
        self,
        min_size: float = 1.0,
        min_area: float = 1.0,
        labels_getter: LabelsGetter = "default",
        *,
        min_visibility: float = 0.0,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        limits: dict[str, Any] = {
            "min_size": arguments.number("min_size", min_size, 1, 1e9),
            "min_area": arguments.number("min_area", min_area, 1, 1e18),
            "min_visibility": arguments.number("min_visibility", min_visibility, 0, 1),
        }
        edit = Edit(declarations.SANITISE, BOXES, **limits)
        super().__init__(edit, limits | {"labels_getter": labels_getter}, seed, backend)


class SanitizeKeyPoints(_Editing):
    """Drops the objects that have a keypoint outside the image, as `SanitizeBoundingBoxes` does."""

    def __init__(
        self, labels_getter: LabelsGetter = None, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        edit = Edit(declarations.SANITISE, KEYPOINTS)
        super().__init__(edit, {"labels_getter": labels_getter}, seed, backend)


class ConvertBoundingBoxFormat(_Editing):
    """Makes the pipeline return its boxes in one of torchvision's formats, such as "CXCYWH"."""

    def __init__(self, format: Any, *, seed: int | None = None, backend: str = "auto") -> None:
        name = format.upper() if isinstance(format, str) else format
        name = arguments.one_of("format", name, (*UPRIGHT, *ROTATED))
        super().__init__(
            Edit(declarations.SET_FORMAT, BOXES, name), {"format": name}, seed, backend
        )


def _clamping(mode: str | None, *more: str) -> str | None:
    return (
        None if mode is None else arguments.one_of("clamping_mode", mode, ("soft", "hard", *more))
    )


class SetClampingMode(_Editing):
    """With None, later steps do not clip the boxes. "soft" and "hard" differ for rotated ones."""

    def __init__(
        self, clamping_mode: str | None, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        edit = Edit(declarations.SET_CLAMPING, BOXES, _clamping(clamping_mode))
        super().__init__(edit, {"clamping_mode": clamping_mode}, seed, backend)


class ClampBoundingBoxes(Augmentation):
    """Clips boxes to their image. Every step does so already, unless their mode is None."""

    def __init__(
        self, clamping_mode: str | None = "auto", *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        declared = Declaration(declarations.CHAIN)
        if _clamping(clamping_mode, "auto") not in (None, "auto"):
            edit = Edit(declarations.CLAMP, BOXES, clamping_mode)
            declared = Declaration(declarations.EDIT, edit=edit._asdict())
        super().__init__(declared, {"clamping_mode": clamping_mode}, seed, backend)


class ClampKeyPoints(_Editing):
    """Moves keypoints that lie outside their image to its edge."""

    def __init__(self, *, seed: int | None = None, backend: str = "auto") -> None:
        super().__init__(Edit(declarations.CLAMP, KEYPOINTS), {}, seed, backend)
