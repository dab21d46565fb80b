"""Finds the images under a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

# HEIC is listed so that such photos get an error that names them, and are not passed over.
IMAGE_ENDINGS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def is_hidden(part: str) -> bool:
    return part.startswith(".") or part in ("__MACOSX", "@eaDir")


def walk(folder: str, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[str]:
    """The visible files under a folder, links followed. It holds one folder's names at a time."""
    real = os.path.realpath(folder)
    if real in above:
        raise ValueError(f"{folder} is a link to a folder that holds it")
    with os.scandir(folder) as entries:
        visible = {entry.name: entry for entry in entries if not is_hidden(entry.name)}
    for name, entry in sorted(visible.items()):
        path = entry.path
        if entry.is_file():
            yield prefix + name
        elif entry.is_dir():
            yield from walk(path, f"{prefix}{name}/", (*above, real))
        elif entry.is_symlink():
            if not name.lower().endswith(IMAGE_ENDINGS):
                raise ValueError(f"{path} is a link to {os.readlink(path)}, which is missing")
            yield prefix + name  # it is listed with the other images that cannot be read


def _as_torchvision_sorts(name: str) -> tuple[str, str]:
    folder, _, file = name.rpartition("/")
    return folder, file


def class_folders(root: Path, leave_out: Path | None) -> tuple[list[tuple[str, int]], list[str]]:
    """Each image's path and label, and the classes, in the order of torchvision's `ImageFolder`.

    An empty folder is a class too, so that splits with the same folders have the same labels.
    """
    if not root.is_dir():
        raise FileNotFoundError(f"source={str(root)!r} is not a folder. Give files in a list")
    folders = [path for path in root.iterdir() if path.is_dir() and not is_hidden(path.name)]
    if leave_out is not None:
        folders = [path for path in folders if not leave_out.is_relative_to(path.absolute())]
    classes = sorted(path.name for path in folders)
    if sum(name.lower() in SPLIT_NAMES for name in classes) > max(1, len(classes) / 2):
        raise ValueError(f"{root} holds splits, not classes. Give one, such as {root / classes[0]}")
    samples = []
    for label, name in enumerate(classes):
        folder = os.path.join(root, name)
        images = (file for file in walk(folder) if file.lower().endswith(IMAGE_ENDINGS))
        for image in sorted(images, key=_as_torchvision_sorts):
            samples.append((os.path.join(folder, image), label))
    if not samples:
        raise ValueError(
            f"{root} has no class folders with images in them. For images without labels, give "
            'a list: sorted(Path(folder).glob("*.jpg"))'
        )
    return samples, classes
