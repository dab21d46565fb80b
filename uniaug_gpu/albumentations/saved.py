"""Reads the pipelines that Albumentations saves. Nothing that a file names is imported."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from typing import IO, Any

from uniaug_gpu import albumentations
from uniaug_gpu.albumentations.base import BasicTransform
from uniaug_gpu.albumentations.own_code import DEFINED
from uniaug_gpu.core import arguments

MOST_BYTES, MOST_VALUES, MOST_DEPTH, MOST_TRANSFORMS = 1 << 20, 50_000, 64, 500
_CLASS = "__class_fullname__"
# Arguments of a class's base, which Albumentations saves although they follow from the others.
_ALSO_SAVED = {
    "PadIfNeeded": ("padding",),
    "RGBShift": ("noise_type", "spatial_mode", "noise_params", "approximation"),
}


def _values(node: Any, depth: int = 0) -> Iterator[Any]:
    if depth > MOST_DEPTH:
        raise ValueError(f"the saved pipeline is nested more than {MOST_DEPTH} deep")
    yield node
    if isinstance(node, (Mapping, list, tuple)):
        for child in node.values() if isinstance(node, Mapping) else node:
            yield from _values(child, depth + 1)


def _check_size(saved: Any) -> None:
    transforms = 0
    for count, value in enumerate(_values(saved)):
        transforms += isinstance(value, Mapping) and _CLASS in value
        if count > MOST_VALUES or transforms > MOST_TRANSFORMS:
            raise ValueError(
                f"a saved pipeline may hold up to {MOST_TRANSFORMS} transforms and "
                f"{MOST_VALUES:,} values"
            )


def _class_of(name: str) -> type[BasicTransform]:
    short = name.rpartition(".")[2] if name.startswith("albumentations.") else name
    kind = getattr(albumentations, short) if short in albumentations.__all__ else DEFINED.get(name)
    if not (isinstance(kind, type) and issubclass(kind, BasicTransform)):
        raise ValueError(
            f"{name!r:.80} is left out of uniaug_gpu.albumentations. If it is a class of your own, "
            "import it before loading"
        )
    return kind


def _built(saved: Any, nonserializable: Mapping[str, BasicTransform]) -> BasicTransform:
    if not (isinstance(saved, Mapping) and isinstance(saved.get(_CLASS), str)):
        raise ValueError(f"a saved transform must be a dict with {_CLASS}, got {saved!r:.80}")
    if "__name__" in saved:
        if str(saved["__name__"]) not in nonserializable:
            raise ValueError(f"pass the transform {saved['__name__']!r:.80} in nonserializable")
        return nonserializable[str(saved["__name__"])]
    kind = _class_of(saved[_CLASS])
    left_out = _CLASS, *_ALSO_SAVED.get(kind.__name__, ())
    given = {name: value for name, value in saved.items() if name not in left_out}
    if isinstance(given.get("transforms"), list):
        given["transforms"] = [_built(each, nonserializable) for each in given["transforms"]]
    try:
        return kind(**given)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the saved {kind.__name__} cannot be built: {error!s:.400}") from None


def from_dict(
    transform_dict: Mapping[str, Any], nonserializable: Mapping[str, BasicTransform] | None = None
) -> BasicTransform:
    """The pipeline of Albumentations' `to_dict`. `nonserializable` has each `Lambda` by name."""
    if not (isinstance(transform_dict, Mapping) and "transform" in transform_dict):
        raise ValueError('a saved pipeline must be a dict with the key "transform"')
    _check_size(transform_dict)
    return _built(transform_dict["transform"], nonserializable or {})


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(named := dict(pairs)) < len(pairs):
        raise ValueError(f"a key is repeated among {list(named)!r:.200}")
    return named


def _parsed(content: str | bytes, data_format: str) -> Any:
    if data_format == "json":
        return json.loads(content, object_pairs_hook=_without_repeats)
    import yaml

    try:
        return yaml.safe_load(content)
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def load(
    filepath_or_buffer: str | os.PathLike[str] | IO[Any],
    data_format: str = "json",
    nonserializable: Mapping[str, BasicTransform] | None = None,
) -> BasicTransform:
    """The pipeline that Albumentations' `save` wrote, as "json", or as "yaml" with PyYAML."""
    arguments.one_of("data_format", data_format, ("json", "yaml"))
    if isinstance(filepath_or_buffer, (str, os.PathLike)):
        with open(filepath_or_buffer, "rb") as file:
            return load(file, data_format, nonserializable)
    content = filepath_or_buffer.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise ValueError(f"a saved pipeline may take up to {MOST_BYTES:,} bytes")
    try:
        saved = _parsed(content, data_format)
    except RecursionError:
        raise ValueError(f"the saved pipeline is nested more than {MOST_DEPTH} deep") from None
    except ValueError as error:
        raise ValueError(f"the saved pipeline is no valid {data_format}: {error}") from None
    return from_dict(saved, nonserializable)
