"""Finds the image and its targets in a sample, and puts a batch's results in their places."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from uniaug_gpu.core.ops import is_number
from uniaug_gpu.images import tv_classes
from uniaug_gpu.images.lists import ImageList
from uniaug_gpu.inputs.batch import BOXES, KEYPOINTS, MASKS
from uniaug_gpu.inputs.structure import is_object_key
from uniaug_gpu.loading.files import is_content, is_path
from uniaug_gpu.loading.folders import IMAGE_ENDINGS

IMAGE = "image"
Path = tuple[Any, ...]  # of keys and places

_SIGNATURES = re.compile(
    rb"\xff\xd8|\x89PNG|GIF8|II\*\0|MM\0\*|RIFF....WEBP|BM....\0{4}", re.DOTALL
)
_IMAGE_KEYS = {"image", "img", *(ending[1:] for ending in IMAGE_ENDINGS)}
_MASK_WORDS = re.compile(r"masks?|seg|segmentation|annotation|labels?|target|gt")
_TARGET_KEYS = {"mask": MASKS, "masks": MASKS, "boxes": BOXES, "keypoints": KEYPOINTS}
_LABEL_KEYS = ("labels", "label", "cls", "target", "class")


class Sample(NamedTuple):
    name: str  # for errors
    fields: dict[str, Any]  # the image and the targets that the loader moves, by their kind
    paths: dict[str, Path]  # where each of those was
    rest: Any  # the sample, with None in those places


def _is_stored_image(value: Any) -> bool:
    """As Hugging Face's `Image(decode=False)` gives it."""
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


def _leaves(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """A list inside a sample is one leaf, since it holds annotations."""
    if isinstance(node, tuple) or (isinstance(node, list) and not path):
        for place, item in enumerate(node):
            yield from _leaves(item, (*path, place))
    elif isinstance(node, Mapping) and not _is_stored_image(node):
        for key, item in node.items():
            yield from _leaves(item, (*path, key))
    else:
        yield path, node


def at(node: Any, path: Path) -> Any:
    for key in path:
        node = node[key]
    return node


def _like(node: Any, items: list[Any]) -> Any:
    if hasattr(node, "_fields"):
        return type(node)(*items)
    return tuple(items) if isinstance(node, tuple) else items


def with_value(node: Any, path: Path, value: Any) -> Any:
    """A copy of the structure, with another value in one place."""
    if not path:
        return value
    items: Any = dict(node) if isinstance(node, Mapping) else list(node)
    items[path[0]] = with_value(node[path[0]], path[1:], value)
    return items if isinstance(node, Mapping) else _like(node, items)


def with_tensors(node: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of the structure, with a function applied to each tensor and `ImageList`."""
    if isinstance(node, (Tensor, ImageList)):
        return function(node)
    if isinstance(node, Mapping):
        return {key: with_tensors(item, function) for key, item in node.items()}
    if isinstance(node, (list, tuple)):
        return _like(node, [with_tensors(item, function) for item in node])
    return node


def _holds_pixels(value: Any) -> bool:
    """Whether it is surely an image, whatever its place."""
    if isinstance(value, (bytes, bytearray, memoryview)):
        return _SIGNATURES.match(value) is not None
    is_decoded = isinstance(value, Image.Image) or tv_classes.name_of(value) == "Image"
    return is_decoded or _is_stored_image(value)


def _is_picture(value: Any) -> bool:
    return _holds_pixels(value) or (is_path(value) and str(value).lower().endswith(IMAGE_ENDINGS))


def _can_be_the_image(value: Any) -> bool:
    if isinstance(value, (Tensor, np.ndarray)) and value.ndim == 3:
        return tv_classes.name_of(value) not in tv_classes.TARGETS
    return is_path(value) or is_content(value) or _holds_pixels(value)


def _key(path: Path) -> str | None:
    return path[-1].lower() if path and isinstance(path[-1], str) else None


def _names_a_mask(key: str | None) -> bool:
    return any(_MASK_WORDS.fullmatch(word) for word in re.findall(r"[a-z]+", key or ""))


def _image_path(leaves: list[tuple[Path, Any]]) -> Path | None:
    """A tuple's first item. In a dict, the image by its key, or failing that by what it is."""
    others = [(path, value) for path, value in leaves if not _names_a_mask(_key(path))]
    for number, (path, value) in enumerate(others):
        key = _key(path)
        leads = number == 0 if key is None else key.rpartition(".")[2] in _IMAGE_KEYS
        if leads and _can_be_the_image(value):
            return path
    paths = [path for path, value in others if _holds_pixels(value)]
    paths += [path for path, value in others if _is_picture(value)]
    return paths[0] if paths else None


def _kind_of(path: Path, value: Any, image: Any, name: str) -> str | None:
    """That of a target which the loader must move, or None for what it leaves to the pipeline."""
    key, is_list = _key(path), isinstance(value, list) and len(value) > 0
    if value is None or tv_classes.name_of(value) in tv_classes.TARGETS:
        return None
    if key in _TARGET_KEYS:
        return _TARGET_KEYS[key]
    if key is None or _names_a_mask(key):
        is_the_images_name = is_path(value) and is_path(image) and str(value) == str(image)
        if _is_picture(value[0] if is_list else value) and not is_the_images_name:
            return MASKS
    if _holds_pixels(value):
        raise TypeError(
            f'{name} holds a second image, under {path[-1]!r}. If it is a mask, name it "mask"'
        )
    is_nested = is_list and isinstance(value[0], (list, tuple))
    if key is None and (is_nested or getattr(value, "ndim", 0) >= 2):
        raise TypeError(
            f"item {path[-1]} of {name} would not follow its image. Put it in a dict, under "
            '"masks", "boxes" or "keypoints", or under another key if it is none of those'
        )
    return None


def _opened(value: Any) -> Any:
    """A file from Hugging Face's dict. A Pillow image is loaded here, on the source's thread."""
    if isinstance(value, Image.Image):
        value.load()
    if _is_stored_image(value):
        return value["path"] if value["bytes"] is None else value["bytes"]
    return [_opened(item) for item in value] if isinstance(value, list) else value


def _name(sample: Any, image: Any, number: int) -> str:
    if is_path(image):
        return str(image)
    if isinstance(sample, Mapping) and "__key__" in sample:  # WebDataset's
        return str(sample["__key__"])
    path = image["path"] if _is_stored_image(image) else None
    return f"number {number}" if path is None else f"number {number}, {path}"


def taken_apart(sample: Any, number: int) -> Sample:
    # The commonest two take a tenth of a cached image's time if they are searched like the rest.
    if type(sample) is str:
        return Sample(sample, {IMAGE: sample}, {IMAGE: ()}, None)
    if type(sample) is tuple and tuple(map(type, sample)) == (str, int):
        return Sample(sample[0], {IMAGE: sample[0]}, {IMAGE: (0,)}, (None, sample[1]))
    leaves = list(_leaves(sample))
    if (image_path := _image_path(leaves)) is None:
        raise TypeError(
            f"sample {number} must be an image file, or a tuple or dict that holds one. A file is "
            f"a path or its bytes. Got {sample!r:.200}"
        )
    image = at(sample, image_path)
    name = _name(sample, image, number)
    fields, paths = {IMAGE: _opened(image)}, {IMAGE: image_path}
    rest = with_value(sample, image_path, None)
    for path, value in leaves:
        if path == image_path:
            continue
        if kind := _kind_of(path, value, image, name):
            if kind in fields:
                raise TypeError(f"{name} holds {kind} in two places. Put them in one list")
            fields[kind], paths[kind] = _opened(value), path
            rest = with_value(rest, path, None)
        elif isinstance(value, bytes) and _key(path) in (None, "cls"):  # as WebDataset stores it
            is_whole = re.fullmatch(rb"\s*-?\d+\s*", value)
            rest = with_value(rest, path, int(value) if is_whole else value)
    for path, value in leaves if BOXES in fields or KEYPOINTS in fields else ():
        if is_object_key(_key(path)) and isinstance(value, list) and all(map(is_number, value)):
            dtype = None if value else torch.int64
            rest = with_value(rest, path, torch.tensor(value, dtype=dtype, device="cpu"))
    return Sample(name, fields, paths, rest)


def labels_path(rest: Any) -> Path | None:
    """Of a collated batch's labels: under one of the usual keys, or a tuple's first tensor."""
    keys = _LABEL_KEYS if isinstance(rest, Mapping) else range(len(rest))
    for key in keys:
        value = rest.get(key) if isinstance(rest, Mapping) else rest[key]
        if type(value) is Tensor:
            return (key,)
    return None


def digest_of(samples: list[Sample]) -> str:
    """Of their images, or of the paths to those."""
    digest = hashlib.sha256()
    for image in (sample.fields[IMAGE] for sample in samples):
        digest.update(os.fsencode(image) if is_path(image) else np.asarray(image).tobytes())
    return digest.hexdigest()
