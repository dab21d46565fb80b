"""Where a study's data sets and policy files are on this machine."""

from __future__ import annotations

import hashlib
import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import uniaug_gpu as ua
from uniaug_gpu.experiments.data.loading import locate
from uniaug_gpu.experiments.studies.design import SCHEDULE, Run
from uniaug_gpu.experiments.training import RunConfig, recipes
from uniaug_gpu.experiments.training.pba import read_schedule

_TITLES = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "cinic10": "CINIC-10",
    "imagenet": "ImageNet",
}
_OFFICIAL = re.compile(
    r"(cifar100|cifar10|cinic10|imagenet)(python|binary|batchespy|batchesbin)?(targz|tgz|tar|zip)?"
)
_NAME = re.compile(r"[^\W_][\w-]{0,63}")


def title(name: str) -> str:
    return _TITLES.get(name, name)


def _name_of(path: str) -> str:
    last = Path(os.path.abspath(os.path.expanduser(path))).name.lower()
    if official := _OFFICIAL.fullmatch(re.sub(r"[\W_]", "", last)):
        return official[1]
    return re.sub(r"[\W_]+", "-", last).strip("-")[:64] or "data"


def named_data(given: Iterable[str | os.PathLike[str]]) -> dict[str, str]:
    """Each of NAME, PATH or NAME=PATH under its name. A path's last part names it by default."""
    found: dict[str, str] = {}
    for item in (os.fspath(item) for item in given):
        name, equals, path = item.partition("=")
        if not (equals and _NAME.fullmatch(name)) or os.path.exists(item):
            name, path = item, item
        locate(path)
        name = _name_of(name)
        if found.setdefault(name, path) != path:
            raise ValueError(
                f"{found[name]} and {path} are both called {name}: name one as NAME=PATH"
            )
    return found


def named_policies(given: Iterable[str], methods: Mapping[str, str]) -> dict[str, str]:
    """The paths of DATA/METHOD=PATH, under DATA/METHOD."""
    found: dict[str, str] = {}
    for item in given:
        if not methods:
            raise ValueError("this study takes no policy file")
        match = re.fullmatch(r"([^/=]+)/([^/=]+)=(.+)", item)
        if not match or match[2] not in methods:
            raise ValueError(
                f"a policy file is given as DATA/METHOD=PATH, where METHOD is "
                f"{' or '.join(methods)}; got {item!r}"
            )
        if found.setdefault(f"{_name_of(match[1])}/{match[2]}", match[3]) != match[3]:
            raise ValueError(f"there are two policy files for {match[1]}/{match[2]}")
    return found


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def policy_digest(path: str, method: str, magnitudes: Mapping[str, str]) -> str:
    try:
        policy = ua.SubPolicies(Path(path).expanduser(), magnitudes=magnitudes[method]).policy
    except ValueError:
        if method != "pba":
            raise
        return SCHEDULE + _digest(read_schedule(path))
    if method == "pba":
        warnings.warn(
            f"{path} holds sub-policies, which are read in torchvision's bins. That is not the "
            "published PBA: give one of its schedules, in a new folder",
            stacklevel=2,
        )
    return _digest(policy)


@dataclass(frozen=True)
class Sources:
    data: Mapping[str, str] = field(default_factory=dict)
    policies: Mapping[str, str] = field(default_factory=dict)
    version_1_data: tuple[str, ...] = ()
    as_is: bool = False

    def lacking(self, run: Run) -> str | None:
        """Why the run cannot start here, if it cannot."""
        if run.cell.data not in self.data:
            return "its data was not given"
        if run.config.policy_file not in (None, *self.policies):
            return "its policy file was not given"
        return None

    def on_data(self, run: Run) -> RunConfig:
        """The run with its data's path. A published data set is treated as in the papers."""
        config = replace(run.config, data=self.data[run.cell.data])
        if run.cell.data in self.version_1_data:
            return config.with_defaults(recipes.VERSION_1_DATA)
        config = replace(config, as_is=self.as_is or None)
        return config.with_defaults(recipes.AS_PUBLISHED) if run.cell.data in _TITLES else config

    def located(self, run: Run) -> RunConfig:
        policy = self.policies.get(run.config.policy_file or "")
        return replace(self.on_data(run), policy_file=policy)
