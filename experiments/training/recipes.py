"""The default settings of each model and policy.

The CNNs' are Fast AutoAugment's (Lim et al., 2019), which UniformAugment's paper adopts. The others
are our own. Stored runs depend on these: a change needs a new version of the run folder.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from uniaug_gpu import SubPolicies
from uniaug_gpu.experiments.data.downloads import ARCHIVES
from uniaug_gpu.experiments.training.pba import SEARCH_EPOCHS
from uniaug_gpu.models import of_timm
from uniaug_gpu.models.names import parse_name

_SMALL_CNN = {
    **{"image_size": 32, "crop": True, "flip": True, "cutout": 16, "jitter": False},
    **{"optimizer": "sgd", "schedule": "cosine", "batch_size": 128, "clip": 5.0},
    **{"epochs": 200, "lr": 0.1, "weight_decay": 5e-4, "decay_norms": False},
}
_ANY_MODEL = _SMALL_CNN | {
    **{"cutout": 0, "optimizer": "adamw", "schedule": "one-cycle", "batch_size": 64, "clip": 1.0},
    **{"epochs": 100, "lr": 1e-3, "weight_decay": 0.05},
}
_FINE_TUNING = {"epochs": 10, "batch_size": 32, "weight_decay": 0.01}
_FINE_TUNING_RATES = {True: 1e-3, False: 1e-4}  # by whether the model has batch norm
_FAMILIES: dict[str, dict[str, Any]] = {
    "vit": {
        **{"image_size": 32, "crop": False, "flip": False, "cutout": 0, "jitter": False},
        **{"optimizer": "adamw", "schedule": "one-cycle", "batch_size": 128, "clip": 0.0},
        **{"epochs": 100, "lr": 1e-3, "weight_decay": 0.05, "decay_norms": False},
        **{"depth": 6, "heads": 4, "attention": "global", "local_heads": 0, "local_layers": 0},
        **{"mask_radius": 1, "mask_stride": 2},
    },
    "wrn": _SMALL_CNN,
    # The published code picks batch norms out by name, and misses this network's.
    "shake": _SMALL_CNN | {"epochs": 1800, "lr": 0.01, "weight_decay": 1e-3, "decay_norms": True},
    "resnet": _SMALL_CNN
    | {"image_size": 224, "cutout": 0, "jitter": True, "schedule": "step", "clip": 0.0}
    | {"epochs": 270, "lr": 0.05, "weight_decay": 1e-4},
    "timm": _ANY_MODEL,
    "own": _ANY_MODEL,
}
_MODELS: dict[str, dict[str, Any]] = {
    "wrn-40-2": {"weight_decay": 2e-4},
    "resnet-200": {"batch_size": 64, "lr": 0.025},
}
WRN_NORM_MOMENTUM = 0.9
# How the papers treat their data, and how the runs with version 1 of config.json treated any.
AS_PUBLISHED = {"framing": "centre", "duplicates": "keep"}
VERSION_1_DATA = AS_PUBLISHED | {"bits": 16, "as_is": True}
VIT_ONLY = (*(name for name in _FAMILIES["vit"] if name not in _SMALL_CNN), "patch_size")

_ANY_POLICY = {"interpolation": "nearest", "policy_first": False}
_SAMPLING = _ANY_POLICY | {"fill": (0,), "fixed_copies": False, "originals": False}
POLICY_OPTIONS: dict[str, dict[str, Any]] = {
    "none": {},
    "uniform": _SAMPLING | {"num_ops": 2, "ranges": "default"},
    "trivial-wide": _SAMPLING | {"bins": 31},
    "trivial": _SAMPLING | {"bins": 31, "space": "standard"},
    "rand": _SAMPLING | {"num_ops": 2, "magnitude": 9, "bins": 31},
    "auto": _SAMPLING | {"auto_policy": None},
    "timm": _SAMPLING
    | {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "fill": (124, 116, 104)},
    "file": _SAMPLING | {"policy_file": None, "magnitudes": "value", "random_sign": None},
    "pba": _ANY_POLICY | {"policy_file": None, "search_epochs": SEARCH_EPOCHS, "fill": None},
}
ALL_POLICY_OPTIONS = {name for own in POLICY_OPTIONS.values() for name in own}


def names_code(model: object) -> bool:
    return isinstance(model, str) and ":" in model and not model.startswith(of_timm.PREFIX)


def family(model: str) -> str:
    return "own" if names_code(model) else parse_name(model)[0]


def _of_timm(config: Any) -> dict[str, Any]:
    """timm is asked only for what is unset, so a stored config is read without it."""
    found: dict[str, Any] = {"pretrained": False}
    if config.image_size is None:
        found["image_size"] = max(of_timm.published(config.model)["input_size"][1:])
    if config.pretrained or config.init_from:
        found |= _FINE_TUNING
        if config.lr is None:
            found["lr"] = _FINE_TUNING_RATES[of_timm.has_batch_norm(config.model)]
    return found


def defaults(config: Any) -> dict[str, Any]:
    """Of a `RunConfig`'s model and policy."""
    kind = family(config.model)
    found = _FAMILIES[kind] | _MODELS.get(config.model, {}) | POLICY_OPTIONS[config.policy]
    found |= _of_timm(config) if kind == "timm" else {}
    found |= {"framing": "auto", "as_is": False}
    found["duplicates"] = "keep" if config.data in ARCHIVES else "apart"
    size = config.image_size or found["image_size"]
    found["cutout"] = found["cutout"] * size // found["image_size"]
    if config.pipeline is not None:
        found |= {"crop": False, "flip": False, "jitter": False, "cutout": 0}
    if kind == "vit":
        found["patch_size"] = 4 if size <= 64 else 8 if size <= 128 else 16
    if config.policy == "file" and config.policy_file and config.magnitudes is None:
        # This raises if they look like levels or bins.
        SubPolicies(Path(config.policy_file).expanduser())
    if config.policy == "auto":
        found["auto_policy"] = "imagenet" if kind in ("resnet", "timm") else "cifar10"
    return found
