"""Finds the images under a folder."""

from __future__ import annotations

import os
from collections.abc import Iterator

# HEIC is listed so that such photos get an error that names them, and are not passed over.
IMAGE_ENDINGS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)


def is_hidden(part: str) -> bool:
    return part.startswith(".") or part in ("__MACOSX", "@eaDir")


def walk(folder: str, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[str]:
    """The visible files under a folder, links followed. It holds one folder's names at a time."""
    real = os.path.realpath(folder)
    if real in above:
        raise ValueError(f"{folder} is a link to a folder that holds it")
    for name in sorted(name for name in os.listdir(folder) if not is_hidden(name)):
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            yield prefix + name
        elif os.path.isdir(path):
            yield from walk(path, f"{prefix}{name}/", (*above, real))
        elif os.path.islink(path):
            if not name.lower().endswith(IMAGE_ENDINGS):
                raise ValueError(f"{path} is a link to {os.readlink(path)}, which is missing")
            yield prefix + name  # it is listed with the other images that cannot be read
