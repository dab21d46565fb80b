"""torchvision's call: images and `tv_tensors` anywhere in dicts, lists and tuples.

A *field* is one leaf of a sample, such as its boxes, and is known by its *path* of keys and places.
A list of like things is a batch, unless the image is a single one. A field of a batch is then the
list of all samples' leaves, and None in its path stands for the sample's number.
"""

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
from uniaug_gpu.images.lists import ImageList
from uniaug_gpu.inputs.batch import blank_images

Path = tuple[Any, ...]
# Gets a leaf's path, the leaf, and within a batch its sample's number and the number of samples.
Visit = Callable[[Path, Any, tuple[int, int] | None], Any]

# Words in the keys under which libraries keep geometry, and in those that only describe it.
_POINT_WORDS = re.compile(
    r"b?box(es)?|xyxy|xywh|cxcywh|(obb|roi|rect|quad|poly|polygon|corner|coord)s?"
    r"|(key)?points?|kpt?s?|pts|landmarks?|lmks?|joints"
)
_MASK_WORDS = re.compile(r"masks?|seg|segments|segmentations?")
_OTHER_WORDS = re.compile(
    r"n|num|count|(label|id|score|weight|area|name|type|flag)s?|class(es)?|visib\w+|attention"
    r"|index|indices|mode|format"
)
# Keys of what data sets hold for each object, beside any with "label" in them.
_OBJECT_KEYS = re.compile(
    r"areas?|is_?crowd|difficult|truncated|occluded|class(es)?|cls|categor(y|ies)|scores"
    r"|(class|category|instance|track|object)_ids?|(keypoints?_)?visibility"
)
_USUAL_KINDS = {Tensor: "plain", dict: "dict", list: "list", tuple: "list", int: "other"}


def is_object_key(key: object) -> bool:
    name = str(key).lower()
    return "label" in name or _OBJECT_KEYS.fullmatch(name) is not None


def _kind(node: Any) -> str:
    if type(node) in _USUAL_KINDS:
        return _USUAL_KINDS[type(node)]
    if isinstance(node, (Tensor, np.ndarray)):
        return tv_classes.name_of(node) or "plain"
    if isinstance(node, (list, tuple, ImageList)):
        return "list"
    if isinstance(node, Mapping):
        return "dict"
    return "Pillow" if isinstance(node, Image.Image) else "other"


def _example(field: Any) -> Any:
    """A field's first leaf. In a batch, None stands for a sample that lacks it."""
    if _kind(field) == "list":
        return next((leaf for leaf in field if leaf is not None), field)
    return field


def mapped(
    node: Any, visit: Visit, batched: bool, path: Path = (), sample: tuple[int, int] | None = None
) -> Any:
    """The structure, with what `visit` returns for each leaf. A batch's list of leaves is one."""
    kind = _kind(node)
    if kind == "dict":
        items = {key: mapped(node[key], visit, batched, (*path, key), sample) for key in node}
        return OrderedDict(items) if isinstance(node, OrderedDict) else items
    if kind != "list" or (batched and isinstance(node, ImageList)):
        return visit(path, node, sample)
    may_be_batch = batched and len(path) > 0 and sample is None
    kinds = {_kind(item) for item in node if item is not None} if may_be_batch else set()
    is_batch = may_be_batch and len(kinds) <= 1
    if is_batch and not kinds & {"dict", "list"}:
        return visit(path, node, sample)
    results = []
    for number, item in enumerate(node):
        if is_batch:
            results.append(mapped(item, visit, batched, (*path, None), (number, len(node))))
        else:
            results.append(mapped(item, visit, batched, (*path, number), sample))
    return _in_class_of(node, results)


def _in_class_of(node: Any, items: list[Any]) -> Any:
    if hasattr(node, "_fields"):
        return type(node)(*items)
    return tuple(items) if isinstance(node, tuple) else items


def _key(path: Path) -> str:
    return next((part for part in reversed(path) if isinstance(part, str)), "")


def _geometry_axes(path: Path) -> int | None:
    """The least axes of one sample's geometry, if the key says that it is geometry."""
    if path[-1] == "labels":  # the usual one
        return None
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", _key(path))]
    if any(_OTHER_WORDS.fullmatch(word) for word in words):
        return None
    if any(_MASK_WORDS.fullmatch(word) for word in words):
        return 2
    return 1 if any(_POINT_WORDS.fullmatch(word) for word in words) else None


def check_positional(given: Any, count: int | None) -> None:
    """Raise unless a plain argument after `count` images, or a single one, can be their labels."""
    first = given[0] if isinstance(given, (list, tuple, ImageList)) and len(given) else given
    axes = getattr(first, "ndim", 0) + (0 if first is given else 1)
    is_labels = axes <= 1 or (axes == 2 and len(given) == count)
    if not is_labels or type(first).__module__.startswith(("PIL", "uniaug")):
        shape = f" of shape {tuple(given.shape)}" if hasattr(given, "shape") else ""
        raise TypeError(
            f"only labels and tv_tensors may follow the images, and got a {type(given).__name__}"
            f"{shape}. Pass it by name, as masks=, boxes=, keypoints= or plan="
        )


class Structure:
    """Finds the images, targets and labels among a call's positional arguments."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self._arguments = arguments
        kind = _kind(arguments[0])
        self.is_single = kind == "Pillow" or (kind == "Image" and arguments[0].ndim == 3)
        if not self.is_single:
            self._read(batched=True)
            self.is_single = self._holds_one_sample()
        if self.is_single:
            self._read(batched=False)
        self._labels_path = self._find_labels()

    def _read(self, batched: bool) -> None:
        fields: dict[Path, Any] = {}

        def note(path: Path, leaf: Any, sample: tuple[int, int] | None) -> None:
            if sample is None:
                fields[path] = leaf
            else:
                fields.setdefault(path, [None] * sample[1])[sample[0]] = leaf

        mapped(self._arguments, note, batched)
        kinds = {path: _kind(_example(field)) for path, field in fields.items()}
        self._fields = fields
        self._targets = [path for path in fields if kinds[path] in tv_classes.TARGETS]
        self._images = [path for path in fields if kinds[path] in ("Image", "Video", "Pillow")]
        for path, field in fields.items():  # failing those, the first plain tensor that can be one
            if not self._images and kinds[path] == "plain" and _example(field).ndim >= 3:
                self._images = [path] if _geometry_axes(path) is None else []
        if not (self._images or self._targets):
            raise TypeError("the call holds no image: pass a (C, H, W) tensor or a Pillow image")

    def _holds_one_sample(self) -> bool:
        lead = self._fields[(self._images or self._targets)[0]]
        if _kind(lead) == "list":
            return False
        if getattr(lead, "ndim", 3) <= (4 if _kind(lead) == "Video" else 3):
            return True
        # Targets with no batch axis serve all the leading images, which then share a draw.
        for target in [self._fields[path] for path in self._targets]:
            if isinstance(target, Tensor) and lead.ndim == 4:
                if _kind(target) == "BoundingBoxes" or (len(lead) == 1 and len(target) != 1):
                    return True
        return False

    @property
    def image_fields(self) -> list[Any]:
        return [self._fields[path] for path in self._images]

    def stand_ins(self) -> Any:
        """Blank images of the targets' size, for a call that has only targets."""
        field = self._fields[self._targets[0]]
        each = list(field) if _kind(field) == "list" else [field]
        sizes = [side for leaf in each for side in getattr(leaf, "canvas_size", leaf.shape[-2:])]
        count = 1 if self.is_single else len(field)
        return blank_images(count, sizes, _kind(field) == "list", each[0].device)

    def targets(self, size_of: Callable[[int], list[int]]) -> list[tuple[str, Any]]:
        """Each one's kind and field. A sample that lacks it gets an empty one."""
        targets = []
        for field in [self._fields[path] for path in self._targets]:
            example = _example(field)
            if isinstance(field, (list, tuple)):
                field = [
                    _empty_like(example, size_of(row)) if leaf is None else leaf
                    for row, leaf in enumerate(field)
                ]
            targets.append((tv_classes.TARGETS[_kind(example)], field))
        return targets

    def check_others(self, count: int, size: list[int]) -> None:
        """Raise if what passes through seems to be geometry, by its key, its place or its size."""
        for path, field in self._fields.items():
            if path in self._images or path in self._targets:
                continue
            if self._is_positional(path):
                check_positional(field, None if self.is_single else count)
            elif self._seems_geometry(path, field, size):
                raise TypeError(
                    f"{_key(path)!r} is a plain tensor or list, so it would not follow the image. "
                    "Wrap it in torchvision's Mask, BoundingBoxes or KeyPoints, "
                    "or pass masks=, boxes= or keypoints="
                )

    def _is_positional(self, path: Path) -> bool:
        is_wrapped = len(self._arguments) == 1 and _kind(self._arguments[0]) == "list"
        return len(path) == (2 if is_wrapped else 1) and isinstance(path[-1], int)

    def _seems_geometry(self, path: Path, field: Any, size: list[int]) -> bool:
        example, least_axes = _example(field), _geometry_axes(path)
        if isinstance(example, (int, float)):  # in a list of coordinates
            return least_axes is not None and isinstance(path[-1], int)
        if _kind(example) != "plain" or not _key(path):
            return False
        shape = list(example.shape)
        if example is field and not self.is_single:
            shape = shape[1:]
        return shape[-2:] == size or (least_axes is not None and len(shape) >= least_axes)

    def _others(self) -> list[Path]:
        """Of the fields that are neither images nor targets, and that serve the whole call."""
        moved = {*self._images, *self._targets}
        return [path for path in self._fields if path not in moved and None not in path]

    @property
    def has_positional_labels(self) -> bool:
        return any(map(self._is_positional, self._others()))

    def _find_labels(self) -> Path | None:
        """After the images, or under the key "labels", or failing that one that holds "label"."""
        others = self._others()
        paths = [path for path in others if self._is_positional(path)]
        paths += [path for path in others if str(path[-1]).lower() in ("labels", "label")]
        paths += [path for path in others if "label" in str(path[-1]).lower()]
        return paths[0] if paths else None

    def gather_others(self, count: int, gather: Callable[[Tensor], Tensor]) -> None:
        """With an index, each tensor that has a row for every image is gathered too."""
        for path in self._others():
            field = self._fields[path]
            if isinstance(field, Tensor) and field.shape[:1] == (count,):
                self._fields[path] = gather(field)

    @property
    def labels(self) -> Any:
        path = self._labels_path
        return None if path is None else self._fields[path]

    def object_fields(self, more_keys: tuple[str, ...]) -> list[tuple[Path, Any, bool]]:
        """Those that may have an entry for each object, and whether each is the labels."""
        fields = []
        for path, field in self._fields.items():
            key, is_positional = _key(path), self._is_positional(path)
            are_labels = is_positional or key.lower() == "labels" or key in more_keys
            if path in self._images or path in self._targets or _example(field) is None:
                continue
            if are_labels and isinstance(path[-1], int) and not is_positional:
                raise TypeError(f"{key!r} must be a tensor to follow its boxes, and is a list")
            if are_labels or is_object_key(key):
                fields.append((path, field, are_labels))
        return fields

    def rebuilt(
        self, views: list[list[Any]], is_views: bool, labels: Any, followed: dict[Path, list[Any]]
    ) -> tuple[Any, ...]:
        """The arguments with the results in their places.

        Each view holds its images and then its targets. With `is_views`, a place gets a list.
        `followed` has each view's results for the fields that went with joined or dropped objects.
        """
        results = dict(followed)
        for number, path in enumerate(self._images):
            results[path] = [self._image(view[0], number) for view in views]
        for number, path in enumerate(self._targets, 1):
            results[path] = [view[number] for view in views]
        labels_path = None if labels is None else self._labels_path

        def result(path: Path, leaf: Any, sample: tuple[int, int] | None) -> Any:
            if path not in results or (leaf is None and not followed):
                unmoved = leaf if sample else self._fields.get(path, leaf)
                return labels if path == labels_path else unmoved
            each = results[path]
            if sample is not None:
                each = [tv_classes.row_of(field, sample[0]) for field in each]
            return each if is_views else each[0]

        arguments = self._arguments
        for path in results if followed else ():  # an image with no objects may have gained some
            arguments = _with_key(arguments, path)
        return mapped(arguments, result, not self.is_single)

    def _image(self, images: Any, number: int) -> Any:
        given = _example(self._fields[self._images[number]])
        if len(self._images) > 1:  # they went as the frames of a clip
            images = images.select(-4, number)
        if isinstance(images, list):
            return [tv_classes.like(image, given) for image in images]
        return tv_classes.like(images, given)


def _with_key(node: Any, path: Path) -> Any:
    """The structure, with None at this path of each dict that lacks it."""
    if None not in path:
        return {**node, path[0]: None} if len(path) == 1 and _lacks(node, path[0]) else node
    if isinstance(node, Mapping):
        return {**node, path[0]: _with_key(node[path[0]], path[1:])}
    items = [
        _with_key(item, path[1:]) if path[0] in (None, number) else item
        for number, item in enumerate(node)
    ]
    return _in_class_of(node, items)


def _lacks(node: Any, key: object) -> bool:
    return isinstance(node, Mapping) and key not in node


def _empty_like(target: Tensor, size: list[int]) -> Tensor:
    shape = size if _kind(target) == "Mask" else target.shape[1:]
    return tv_classes.like(target.new_empty((0, *shape)), target, size)


def as_frames(fields: list[Any]) -> Tensor:
    """Several images of each sample share their draw, as the frames of a clip do."""
    leaves = [leaf for field in fields for leaf in (field if _kind(field) == "list" else [field])]
    if any(_kind(leaf) != "Image" for leaf in leaves):
        raise TypeError(
            "the call holds several images, which must all be tv_tensors.Image. "
            "Pass a mask as masks=, or as a tv_tensors.Mask"
        )
    forms = sorted({f"{tuple(leaf.shape)} {leaf.dtype}" for leaf in leaves})
    if len(forms) > 1:
        raise ValueError(
            f"where a sample holds several images, all the call's images need one shape and dtype, "
            f"got {forms[0]} and {forms[1]}. Call the pipeline on one sample at a time, or give "
            "each kind of image a call of its own with the same plan"
        )
    dense = [torch.stack(list(field)) if _kind(field) == "list" else field for field in fields]
    return torch.stack([tv_classes.plain(images) for images in dense], -4)
