"""What a loader was given, as a sequence or a stream of samples."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import IterableDataset, Subset

from uniaug_gpu.loading.files import is_content, is_path
from uniaug_gpu.loading.folders import class_folders


class _FolderSamples:
    """Those of torchvision's `ImageFolder`, with their files still unread."""

    def __init__(self, folder: Any) -> None:
        self._folder = folder

    def __len__(self) -> int:
        return len(self._folder.samples)

    def __getitem__(self, row: int) -> tuple[str, Any]:
        path, label = self._folder.samples[row]
        transform = self._folder.target_transform
        return path, label if transform is None else transform(label)


def _only_opens_files(source: Any) -> bool:
    """Whether it is an `ImageFolder` whose own reading we can skip without changing a sample."""
    theirs = sys.modules.get("torchvision.datasets.folder")  # slow to import
    if theirs is None or not isinstance(source, theirs.DatasetFolder):
        return False
    is_plain = type(source).__getitem__ is theirs.DatasetFolder.__getitem__
    return is_plain and source.transform is None and source.loader is theirs.default_loader


def is_sequence(samples: Any) -> bool:
    is_indexed = hasattr(samples, "__getitem__") and hasattr(samples, "__len__")
    return is_indexed and not isinstance(samples, IterableDataset)


def _classes(source: Any) -> list[str] | None:
    """torchvision's, or Hugging Face's."""
    features = getattr(source, "features", None)
    label = features.get("label") if isinstance(features, Mapping) else None
    names = getattr(source, "classes", getattr(label, "names", None))
    return list(names) if isinstance(names, Sequence) else None


def samples_and_classes(source: Any, cache: Path | None) -> tuple[Any, list[str] | None]:
    if is_path(source):
        return class_folders(Path(os.path.expanduser(source)), leave_out=cache)
    if type(source) is Subset:
        samples, classes = samples_and_classes(source.dataset, cache)
        return Subset(samples, source.indices), classes
    if _only_opens_files(source):
        return _FolderSamples(source), _classes(source)
    is_usable = is_sequence(source) or isinstance(source, Iterable)
    if not is_usable or is_content(source) or isinstance(source, Mapping):
        raise TypeError(
            "source must be a folder of class folders, or a sequence or an iterable of samples, "
            f"got {type(source).__name__}"
        )
    return source, _classes(source)
