"""The data sets that download by name.

CIFAR is by Krizhevsky, Nair and Hinton, and CINIC-10 by Darlow, Crowley, Antoniou and Storkey.
"""

from __future__ import annotations

import hashlib
import http.client
import os
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tqdm.auto import tqdm

from uniaug_gpu.experiments.data.storage import beside, cache_folder, turn_to_make

_CONNECT_SECONDS = 10
_TORONTO = ("https://www.cs.toronto.edu/~kriz", "https://cave.cs.toronto.edu/kriz")
_EDINBURGH = tuple(
    f"https://{host}/bitstream/handle/10283/3192"
    for host in ("datashare.ed.ac.uk", "datashare.is.ed.ac.uk")
)


@dataclass(frozen=True)
class Archive:
    file: str
    sites: tuple[str, ...]
    algorithm: str
    digest: str

    def matches(self, path: Path) -> bool:
        with path.open("rb") as file:
            return hashlib.file_digest(file, self.algorithm).hexdigest() == self.digest


ARCHIVES = {
    "cifar10": Archive(
        "cifar-10-python.tar.gz",
        _TORONTO,
        "sha256",
        "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce",
    ),
    "cifar100": Archive(
        "cifar-100-python.tar.gz",
        _TORONTO,
        "sha256",
        "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7",
    ),
    "cinic10": Archive("CINIC-10.tar.gz", _EDINBURGH, "md5", "6ee4d0c996905fe93221de577967a372"),
}


def _receive(url: str, draft: Path, progress: bool) -> None:
    """Complete `draft`, asking only for the bytes that it lacks."""
    have = draft.stat().st_size if draft.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.urlopen(request, timeout=_CONNECT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == http.client.REQUESTED_RANGE_NOT_SATISFIABLE and have:
            return
        raise
    have = have if response.status == http.client.PARTIAL_CONTENT else 0
    total = None if response.length is None else have + response.length
    bar = tqdm(
        desc=draft.stem, total=total, initial=have, unit="B", unit_scale=True, disable=not progress
    )
    with response, bar, draft.open("ab" if have else "wb") as file:
        while chunk := response.read1(1 << 20):
            bar.update(file.write(chunk))
        if total is not None and file.tell() < total:
            raise OSError(f"cut off after {file.tell():,} of {total:,} bytes; a new try goes on")


def fetch(name: str, *, progress: bool = True) -> Path:
    """The verified archive of a named data set, downloaded unless the cache holds it."""
    archive = ARCHIVES[name]
    path = cache_folder() / archive.file
    mirror = os.environ.get("UNIAUG_MIRROR", "").rstrip("/")
    with turn_to_make(path):
        if path.exists():
            if archive.matches(path):
                return path
            raise ValueError(
                f"{path} does not have the official {archive.algorithm} checksum, "
                f"{archive.digest}. Delete or replace it"
            )
        draft, reasons = beside(path, ".part"), []
        for site in (mirror,) if mirror else archive.sites:
            url = f"{site}/{archive.file}"
            try:
                _receive(url, draft, progress)
                if archive.matches(draft):
                    return draft.replace(path)
                draft.unlink()
                reasons.append(f"{url}: what arrived has the wrong checksum")
            except (OSError, http.client.HTTPException) as error:
                reasons.append(f"{url}: {getattr(error, 'reason', error)}")
    local = f" For the {name} in this folder, write ./{name}." if Path(name).exists() else ""
    raise OSError(
        f"could not download {name} ({'; '.join(reasons)}). Get {archive.file} from "
        f"{archive.sites[0]}/{archive.file} another way, and put it at {path}.{local}"
    )
