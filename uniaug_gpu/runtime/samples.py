"""torchvision's call: images and `tv_tensors` anywhere in dicts, lists and tuples, which come back
in the same structure. A list of like things is a batch, unless the image is a single one."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from uniaug_gpu.images import tv_classes
from uniaug_gpu.images.lists import ImageList, as_tensors
from uniaug_gpu.runtime.labels import check_positional

Path = tuple[Any, ...]  # of keys and places, with None where a list runs over the batch
_IMAGES = "Image", "Video", "Pillow"
_GEOMETRY = re.compile(r"(?<!num)(^|_)(b?box(es)?|masks?|keypoints?)$")


def _kind(node: Any) -> str:
    if isinstance(node, (Tensor, np.ndarray)):
        return tv_classes.name_of(node) or "plain"
    if isinstance(node, (list, tuple, ImageList)):
        return "list"
    return (
        "dict" if isinstance(node, Mapping) else "Pillow" if isinstance(node, Image.Image) else ""
    )


def is_sample(node: Any) -> bool:
    """Whether a call's arguments hold a dict or one of torchvision's tensors."""
    if isinstance(node, ImageList):
        return node.has_classes
    if isinstance(node, (list, tuple)):
        return any(type(own) is not Tensor and is_sample(own) for own in node)
    return isinstance(node, Mapping) or tv_classes.name_of(node) != ""


def _first(found: Any) -> Any:
    """Of a batch's list, in which None stands for a sample that has no such thing."""
    is_list = _kind(found) == "list"
    return next((own for own in found if own is not None), found) if is_list else found


def _would_be_left(path: Path, leaf: Any, size: Any, batched: bool) -> bool:
    """Whether plain numbers seem to be geometry, by their key or by having the image's size."""
    key = next((own for own in reversed(path) if isinstance(own, str)), "")
    named = _GEOMETRY.search(key.lower())
    if isinstance(_first(leaf), (int, float)):
        return bool(named) and isinstance(path[-1], int)  # in a list of coordinates
    if _kind(_first(leaf)) != "plain" or not key:
        return False
    shape = tuple(_first(leaf).shape[batched and _kind(leaf) != "list" :])
    return shape[-2:] == size or (bool(named) and len(shape) > ("mask" in key.lower()))


def _with_empties(each: Any, images: Any) -> Any:
    """A batch's targets, with an empty one for each image that has none."""
    if not isinstance(each, (list, tuple)) or not any(own is None for own in each):
        return each
    like = _first(each)

    def empty(size: list[int]) -> Tensor:
        shape = size if _kind(like) == "Mask" else like.shape[1:]
        return tv_classes.like(like.new_empty((0, *shape)), like, size)

    both = zip(each, images, strict=False)
    return [empty([*image.shape[-2:]]) if own is None else own for own, image in both]


def _mapped(
    node: Any, visit: Callable[..., Any], batched: bool, path: Path = (), row: range = range(0)
) -> Any:
    """The structure with `visit(path, leaf, row)` for each leaf. A batch's list of leaves counts
    as one. Inside a batch's list of structures, `row` runs from the sample's number to the end."""
    if isinstance(node, Mapping):
        found = {key: _mapped(own, visit, batched, (*path, key), row) for key, own in node.items()}
        return OrderedDict(found) if isinstance(node, OrderedDict) else found
    if _kind(node) != "list" or (isinstance(node, ImageList) and batched):
        return visit(path, node, row)
    kinds = [_kind(own) for own in node if own is not None]
    is_batch = batched and len(path) > 0 and None not in path and len(set(kinds)) <= 1
    if is_batch and kinds[:1] not in (["dict"], ["list"]):
        return visit(path, node, row)
    items = [
        _mapped(own, visit, batched, (*path, None), range(n, len(node)))
        if is_batch
        else _mapped(own, visit, batched, (*path, n), row)
        for n, own in enumerate(node)
    ]
    if hasattr(node, "_fields"):
        return type(node)(*items)
    return tuple(items) if isinstance(node, tuple) else items


def unwrapped(results: Any) -> Any:
    return _mapped(results, lambda _, leaf, __: tv_classes.plain(leaf), False)


class Sample:
    """The images, targets and labels among a call's positional arguments. `named` are the
    (kind, value) of further targets."""

    def __init__(
        self,
        inputs: tuple[Any, ...],
        named: list[tuple[str, Any]],
        arrays: bool,
        wants_labels: bool,
    ) -> None:
        self._inputs, self._batched = inputs, True
        self._read()
        lead = self._found[(self._images or self._targets)[0]]
        single = (3, 4)[_kind(lead) == "Video"]
        if _kind(lead) != "list" and getattr(lead, "ndim", 3) <= single:
            self._batched = False
            self._read()
        self.is_blind = not self._images  # there are only targets
        self.images = self._stand_in(lead) if self.is_blind else self._joined(arrays)
        self._check_nothing_is_left()
        self.targets = [
            (tv_classes.TARGETS[_kind(_first(own))], _with_empties(own, self.images))
            for own in map(self._found.__getitem__, self._targets)
        ] + named
        if self._clip:
            self.targets = [(kind, [own]) for kind, own in self.targets]
        self._labels = self._find_labels(wants_labels)
        self.labels = None if self._labels is None else self._found[self._labels]

    def _read(self) -> None:
        found: dict[Path, Any] = {}

        def note(path: Path, leaf: Any, row: range) -> None:
            if row:
                found.setdefault(path, [None] * row.stop)[row.start] = leaf
            else:
                found[path] = leaf

        _mapped(self._inputs, note, self._batched)
        kinds = {path: _kind(_first(own)) for path, own in found.items()}
        self._found, self._images = found, [path for path in found if kinds[path] in _IMAGES]
        self._targets = [path for path in found if kinds[path] in tv_classes.TARGETS]
        if not self._images:
            plain = [p for p in found if kinds[p] == "plain" and _first(found[p]).ndim >= 3]
            self._images = [p for p in plain if not _GEOMETRY.search(str(p[-1]).lower())][:1]
        if not (self._images or self._targets):
            raise TypeError("the call holds no image: pass a (C, H, W) tensor or a Pillow image")

    def _check_nothing_is_left(self) -> None:
        size = tuple(getattr(_first(self.images), "shape", ())[-2:])
        for path, own in self._found.items():
            if path not in self._images and _would_be_left(path, own, size, self._batched):
                key = [own for own in path if isinstance(own, str)][-1]
                raise TypeError(
                    f"{key!r} is a plain tensor or list, so it would not follow the image. Wrap it "
                    "in torchvision's Mask, BoundingBoxes or KeyPoints, "
                    "or pass masks=, boxes= or keypoints="
                )

    def _joined(self, arrays: bool) -> Any:
        """Several images of one sample share their draw, as a clip's frames do."""
        given = [self._found[path] for path in self._images]
        each = [as_tensors(own, arrays=arrays) for own in given]
        each = [
            [*map(tv_classes.plain, x)] if _kind(x) == "list" else tv_classes.plain(x) for x in each
        ]
        self._clip = _kind(given[0]) == "Video" and each[0].ndim == 4
        if len(each) == 1:
            return each[0][None] if self._clip else each[0]
        forms = {
            (_kind(own), x.shape, x.dtype)
            for own, x in zip(given, each, strict=True)
            if _kind(x) == "plain"
        }
        if self._batched or len(forms) != 1 or _kind(given[0]) != "Image":
            raise TypeError(
                "the call holds several images, which must be tv_tensors.Image of one shape and "
                "dtype. Pass a mask as masks=, or as a tv_tensors.Mask"
            )
        self._clip = True
        return torch.stack(each)[None]

    def _stand_in(self, lead: Any) -> Any:
        """Unwritten images of the targets' size."""
        self._clip = False
        if _kind(lead) == "list":
            return [self._stand_in(own) for own in lead]
        shape = getattr(lead, "canvas_size", None) or (*lead.shape[:-3], 1, *lead.shape[-2:])
        blank = torch.empty((), dtype=torch.uint8, device=lead.device)
        return blank.expand(*[1] * (len(shape) == 2), *shape)

    def _find_labels(self, wanted: bool) -> Path | None:
        depth = 2 if len(self._inputs) == 1 and _kind(self._inputs[0]) == "list" else 1
        for path, own in self._found.items():
            if path not in self._images and path not in self._targets and None not in path:
                if len(path) == depth and not isinstance(path[-1], str):
                    check_positional(self.images, own, self._batched)
                    return path
                if wanted and "label" in str(path[-1]).lower():
                    return path
        return None

    def rebuilt(self, images: Any, targets: list[Any], labels: list[Any], views: bool) -> Any:
        """The arguments with the results in their places, and then the named targets. After a
        MultiView, each is a list. `labels` holds the new ones, if there are any."""

        def each(results: Any, change: Callable[..., Any], *more: Any) -> Any:
            return [change(own, *more) for own in results] if views else change(results, *more)

        targets = [each(own, tv_classes.row_of, 0) for own in targets] if self._clip else targets
        found: dict[Any, Any] = dict(zip(self._targets, targets, strict=False))
        found |= {path: each(images, self._image, n) for n, path in enumerate(self._images)}
        found |= zip([self._labels], labels, strict=False)

        def result(path: Path, leaf: Any, row: range) -> Any:
            if path not in found or not row:
                return found.get(path, leaf)
            return leaf if leaf is None else each(found[path], tv_classes.row_of, row.start)

        return *_mapped(self._inputs, result, self._batched), *targets[len(self._targets) :]

    def _image(self, images: Any, number: int) -> Any:
        given = _first(self._found[self._images[number]])
        if self._clip:
            images = images[0] if len(self._images) == 1 else images[0, number]
        if isinstance(images, list):
            return [tv_classes.like(own, given) for own in images]
        return tv_classes.like(images, given)
