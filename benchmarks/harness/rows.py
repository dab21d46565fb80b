"""The stored form of a measurement: one JSON object a line."""

from __future__ import annotations

import json
import os
import platform
import subprocess
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

import torch

from uniaug_gpu.kernels.common.threads import usable_cores

ROW_VERSION = 1
_PACKAGES = (
    "uniaug_gpu",
    "torch",
    "triton",
    "numba",
    "torchvision",
    "kornia",
    "pillow",
    "numpy",
    "albumentations",
)


@dataclass(frozen=True)
class Row:
    """One rival on one case. Times are microseconds a call; spreads are interquartile ranges."""

    suite: str
    case: str
    rival: str
    shape: list[int]
    dtype: str
    note: str = ""
    status: str = "ok"  # or why there are no figures
    median_us: float | None = None  # the whole call, on the host's clock
    spread_us: float | None = None
    device_us: float | None = None  # replayed from a CUDA graph, so without the host's share
    device_spread_us: float | None = None
    first_call_s: float | None = None
    peak_bytes: int | None = None  # allocated by torch during a call, its output included
    device: str = ""
    threads: int = 0
    versions: dict[str, str] = field(default_factory=dict)
    commit: str = ""
    command: str = ""
    version: int = ROW_VERSION


def case_title(name: str, shape: Sequence[int], dtype: str) -> str:
    return f"{name}, {'x'.join(map(str, shape))} {dtype}"


def append_row(path: Path, row: Row) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(asdict(row)) + "\n")


def read_rows(path: Path) -> list[Row]:
    rows = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
            if fields["version"] > ROW_VERSION:
                raise ValueError(f"format version {fields['version']} needs a newer uniaug_gpu")
            rows.append(Row(**fields))
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise ValueError(f"{path}, line {number}: not a benchmark row: {error}") from None
    return rows


def versions() -> dict[str, str]:
    """Python's version, and that of each installed package that affects a result."""
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        try:
            found[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return found


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.processor() or platform.machine())}, {usable_cores()} cores"


def commit() -> str:
    """The checkout's commit, or UNIAUG_COMMIT for a copy that has no history."""
    root = Path(__file__).resolve().parents[2]
    if "UNIAUG_COMMIT" in os.environ or not (root / ".git").exists():
        return os.environ.get("UNIAUG_COMMIT", "")
    command = ["git", "-C", str(root), "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()
