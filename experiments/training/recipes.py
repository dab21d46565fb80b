"""The default settings of each model and policy.

The CNNs' are Fast AutoAugment's (Lim et al., 2019), which UniformAugment's paper adopts. The ViTs'
are our own. Stored runs depend on these: a change needs a new version of the run folder.
"""

from __future__ import annotations

from typing import Any

from uniaug_gpu.models.names import parse_name

_SMALL_CNN = {
    **{"image_size": 32, "crop": True, "flip": True, "cutout": 16, "jitter": False},
    **{"optimizer": "sgd", "schedule": "cosine", "batch_size": 128, "clip": 5.0},
    **{"epochs": 200, "lr": 0.1, "weight_decay": 5e-4, "decay_norms": False},
}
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
}
_MODELS: dict[str, dict[str, Any]] = {
    "wrn-40-2": {"weight_decay": 2e-4},
    "resnet-200": {"batch_size": 64, "lr": 0.025},
}
WRN_NORM_MOMENTUM = 0.9
VIT_ONLY = (*(name for name in _FAMILIES["vit"] if name not in _SMALL_CNN), "patch_size")

_SAMPLING = {"interpolation": "nearest", "fill": (0,), "fixed_copies": False, "originals": False}
POLICY_OPTIONS: dict[str, dict[str, Any]] = {
    "none": {},
    "uniform": _SAMPLING | {"num_ops": 2, "ranges": "default"},
    "trivial-wide": _SAMPLING | {"bins": 31},
    "trivial": _SAMPLING | {"bins": 31, "space": "standard"},
    "rand": _SAMPLING | {"num_ops": 2, "magnitude": 9, "bins": 31},
    "auto": _SAMPLING | {"auto_policy": None},
    "file": _SAMPLING | {"policy_file": None, "magnitudes": "value", "random_sign": None},
}


def defaults(model: str, policy: str, image_size: int | None) -> dict[str, Any]:
    family = parse_name(model)[0]
    found = _FAMILIES[family] | _MODELS.get(model, {}) | POLICY_OPTIONS[policy]
    size = image_size or found["image_size"]
    found["cutout"] = found["cutout"] * size // found["image_size"]
    if family == "vit":
        found["patch_size"] = 4 if size <= 64 else 8 if size <= 128 else 16
    if policy == "auto":
        found["auto_policy"] = "imagenet" if family == "resnet" else "cifar10"
    return found
