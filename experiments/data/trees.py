"""The files of a data set, whether they lie in a folder or in an archive."""

from __future__ import annotations

import hashlib
import io
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from uniaug_gpu.loading.folders import is_hidden, walk

ARCHIVE_ENDINGS = (".tar.gz", ".tgz", ".tar", ".zip")
MOST_ARCHIVE_BYTES = 8 << 30  # an archive is unpacked in memory


def file_status(path: str | Path) -> os.stat_result:
    """Of a file, or of a link whose file is missing."""
    try:
        return os.stat(path)
    except FileNotFoundError:
        return os.lstat(path)


@dataclass(frozen=True)
class Tree:
    """`names` are sorted and relative to `root`, with "/" between folders on every system."""

    root: Path
    names: list[str]
    contents: dict[str, bytes] | None = None  # of an archive

    def read(self, name: str) -> bytes:
        return (self.root / name).read_bytes() if self.contents is None else self.contents[name]

    def ending_in(self, endings: tuple[str, ...]) -> list[str]:
        return [name for name in self.names if name.lower().endswith(endings)]

    def stamp(self, names: Iterable[str]) -> str:
        """A digest that changes when one of these files on the disk does."""
        digest = hashlib.sha256(os.fsencode(self.root.resolve()))
        for name in names:
            status = file_status(self.root / name)
            digest.update(os.fsencode(f"{name}\0{status.st_size}\0{status.st_mtime_ns}\0"))
        return digest.hexdigest()


def list_files(path: Path) -> Tree:
    """The files under a folder, or one file by itself."""
    if path.is_dir():
        return Tree(path, sorted(walk(str(path))))
    return Tree(path.parent, [path.name])


def _members(name: str, file: io.BufferedIOBase) -> Iterator[tuple[str, bytes]]:
    if name.lower().endswith(".zip"):
        with zipfile.ZipFile(file) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename.replace("\\", "/"), zipped.read(entry)
        return
    with tarfile.open(fileobj=file) as tar:
        for member in tar:
            if not member.isdir() and (content := tar.extractfile(member)):
                yield member.name, content.read()
        while tar.fileobj.read(1 << 20):  # type: ignore[union-attr]
            pass  # gzip compares its checksum only at the end


def unpack(tree: Tree, name: str) -> Tree:
    """Read one of a tree's archives into memory. Nothing is written, so its paths do no harm."""
    path, contents, size = tree.root / name, {}, 0
    try:
        with path.open("rb") if tree.contents is None else io.BytesIO(tree.read(name)) as file:
            for member, content in _members(name, file):
                parts = [part for part in member.split("/") if part not in ("", ".")]
                if not any(map(is_hidden, parts)):
                    contents["/".join(parts)] = content
                    size += len(content)
                if size > MOST_ARCHIVE_BYTES:
                    raise ValueError(
                        f"{path} holds over {MOST_ARCHIVE_BYTES >> 30} GiB: unpack it first"
                    )
    except (
        *(tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError),
        *(KeyError, RuntimeError),  # a link to no member; a password or an unknown method
    ) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise ValueError(f"{path} is not a whole, readable archive: {reason}") from None
    return Tree(path, sorted(contents), contents)
