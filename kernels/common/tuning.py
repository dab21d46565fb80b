"""Tables of tuned launch settings: a version and a list of entries, as JSON."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from uniaug_gpu.kernels.common.files import user_folder, write_whole

VERSION = 1
Entry = TypeVar("Entry")


@dataclass
class Table(Generic[Entry]):
    """One family of kernels' table, which exists in the user's cache and in the package."""

    name: str  # of the user's file
    shipped: Path
    parse: Callable[[dict[str, Any]], Entry]
    dump: Callable[[Entry], dict[str, Any]]
    covers: Callable[[Entry], Hashable]  # a new entry replaces one that covers the same calls
    caches: list[Any] = field(default_factory=list)  # cached functions that depend on the entries

    def path_in(self, folder: Path) -> Path:
        ships = folder.resolve() == self.shipped.resolve().parent
        return self.shipped if ships else folder / self.name

    def entries(self) -> list[Entry]:
        """The user's, then the shipped ones. The first that matches a call decides."""
        return self.read(user_folder() / self.name) + self.read(self.shipped)

    def read(self, path: Path) -> list[Entry]:
        """The entries of a file, if it exists."""
        if not os.path.isfile(path):
            return []
        try:
            table = json.loads(path.read_bytes())
            if table["version"] != VERSION:
                raise ValueError(
                    f"its version is {table['version']!r}, and only {VERSION} is known"
                )
            return [self.parse(fields) for fields in table["entries"]]
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not an {Path(self.name).stem} table: {cause}") from None

    def update(self, path: Path, entries: Sequence[Entry]) -> None:
        """Add entries, in place of any for the same calls. All others stay, as for other GPUs."""
        replaced = set(map(self.covers, entries))
        kept = [entry for entry in self.read(path) if self.covers(entry) not in replaced]
        lines = ",\n".join(json.dumps(self.dump(entry)) for entry in (*entries, *kept))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, f'{{"version": {VERSION}, "entries": [\n{lines}\n]}}\n'.encode())
        self.reload()

    def reload(self) -> None:
        """Make later calls see files that have changed since they were first read."""
        for cache in self.caches:
            cache.cache_clear()
