"""Everything that decides a run's result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from uniaug_gpu.experiments.data.framing import Framing
from uniaug_gpu.experiments.training import recipes
from uniaug_gpu.experiments.training.fields import (
    NameOrFunction,
    OptionalFunction,
    Switch,
    check_fields,
)
from uniaug_gpu.experiments.training.own_code import Code

_POSITIVE = (
    *("image_size", "epochs", "steps", "batch_size", "copies", "search_epochs"),
    *("depth", "heads", "patch_size", "mask_stride"),
)


Policy = Literal[
    "none", "uniform", "trivial-wide", "trivial", "rand", "auto", "timm", "file", "pba"
]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The fields of a `RunConfig`, unchecked."""

    data: str
    """cifar10, cifar100, cinic10, or a path: class folders, Parquet files, or an archive."""
    model: NameOrFunction = "vit-64"
    """vit-64, vit-128, wrn-DEPTH-WIDTH, shake-26-2x32d, shake-26-2x96d, resnet-50, resnet-200,
    timm/NAME, or your own function of num_classes, such as my_nets:build."""
    pretrained: Switch = None
    """timm: start from the published weights, with a new head, and fine-tune them."""
    init_from: str | None = None
    """Start from the weights in this run folder. Other classes get a new head."""
    policy: Policy = "uniform"
    """The augmentation policy. From policy_file, "file" reads sub-policies and "pba" a schedule."""
    pipeline: OptionalFunction = None
    """Your own function of image_size, such as my_augment:build. The transforms that it returns
    take the place of the policy, crop, flip and jitter."""
    seed: int = 0
    """Of the subset, the weights, the order of images and the augmentation."""
    samples: int | None = None
    """Train on a class-balanced subset of this many images. By default, on all."""
    val_samples: int | None = None
    """Validation images. By default the data's own, or a tenth of train up to 5,000. May be 0."""
    test_samples: int | None = None
    """Test images, with the same default."""
    subset_seed: int | None = None
    """Chooses the training subset in place of seed."""
    image_size: int | None = None
    """The side of the model's input: timm's own, 224 for ResNet-50 and ResNet-200, or else 32."""
    label_column: str | None = None
    """Of Parquet files. By default label, fine_label or labels."""
    stream: Switch = None
    """Read class folders batch by batch. By default, if their pixels would take over 4 GiB."""
    framing: Framing | None = None
    """auto trains on whole pictures, and scores the long ones with no crop. whole scores all so.
    centre uses only each picture's centre square."""
    duplicates: Literal["apart", "keep"] | None = None
    """apart scores no picture that is in an earlier split too. keep, the default for the named
    data sets, splits and scores the files as they come."""
    bits: int | None = None
    """The depth that 16-bit files really use, such as 12. By default their values give a scale."""
    as_is: Switch = None
    """Go on with folders that may be no classes, or with missing shards. Labels then come from
    folders alone, and not from a val_annotations.txt."""

    epochs: int | None = None
    """Passes over the training images."""
    steps: int | None = None
    """In place of epochs: stop after exactly this many optimiser steps."""
    batch_size: int | None = None
    """Images a step, for each process."""
    optimizer: Literal["adamw", "sgd"] | None = None
    """SGD has Nesterov momentum of 0.9."""
    lr: float | None = None
    """The peak learning rate. SGD's is multiplied by the number of processes."""
    weight_decay: float | None = None
    """Decoupled for AdamW, and an L2 term in the gradient for SGD."""
    decay_norms: Switch = None
    """Whether the parameters of normalisation layers decay too."""
    schedule: Literal["one-cycle", "cosine", "step"] | None = None
    """Of the learning rate."""
    warmup_epochs: float | None = None
    """By default 30% of the run for one-cycle, and otherwise 5 epochs or a quarter of the run."""
    clip: float | None = None
    """The largest norm of the gradient. 0 is no limit."""
    label_smoothing: float = 0.0
    """The share of each training label that is spread over all classes."""

    crop: Switch = None
    """Random crops: after padding by an eighth, or for ResNet-50, ResNet-200 and timm, resized."""
    flip: Switch = None
    """Random horizontal flips."""
    cutout: int | None = None
    """The side of the final cutout, in pixels. 0 is none."""
    jitter: Switch = None
    """The ImageNet recipe's colour jitter and PCA lighting."""
    mixup: float = 0.0
    """MixUp's alpha, such as 0.2. 0 is none."""
    cutmix: float = 0.0
    """CutMix's alpha, such as 1. With mixup too, each image takes one of the two."""
    copies: int = 1
    """How many times an epoch holds each image. With no policy, it matches another run's steps."""
    fixed_copies: Switch = None
    """Apply the policy to each copy once, before training, in place of a fresh draw each time."""
    originals: Switch = None
    """Leave the first copy of each image as it is."""

    num_ops: int | None = None
    """uniform and rand: ops for each image (2)."""
    ranges: str | None = None
    """uniform: narrow, default, wide, or a JSON file of {op: [low, high]}."""
    magnitude: int | None = None
    """rand: the bin (9)."""
    bins: int | None = None
    """trivial-wide, trivial and rand: the number of magnitude bins (31)."""
    space: Literal["standard", "wide"] | None = None
    """trivial: its authors' space (standard)."""
    auto_policy: Literal["cifar10", "imagenet", "svhn"] | None = None
    """auto: imagenet for ResNet-50 and ResNet-200, and otherwise cifar10."""
    auto_augment: str | None = None
    """timm: its string for RandAugment (rand-m9-mstd0.5-inc1), or 3a."""
    policy_file: str | None = None
    """file: JSON sub-policies, each a list of [op, probability, magnitude]. pba: its schedule."""
    search_epochs: int | None = None
    """pba: the length of the search, which a run stretches to its own (200; SVHN's is 160)."""
    magnitudes: Literal["value", "level", "bin"] | None = None
    """file: how its magnitudes are meant (value)."""
    random_sign: Switch = None
    """file: whether geometric ops go either way. By default they do, except with "value"."""
    interpolation: Literal["nearest", "bilinear", "bicubic"] | None = None
    """Of the policy's geometric ops (nearest, or for timm, bicubic)."""
    fill: tuple[int, ...] | None = None
    """The level, or three, of pixels that the policy brings in from outside: 0, timm's own,
    or for pba, the mean colour."""
    policy_first: Switch = None
    """ResNet-50, ResNet-200 and timm: apply the policy to the whole image, before the crop."""

    attention: Literal["global", "local", "sparse", "band"] | None = None
    """ViT: the mask of every head (global)."""
    local_heads: int | None = None
    """ViT: make this many heads local in each of the first local_layers layers."""
    local_layers: int | None = None
    """ViT: see local_heads."""
    mask_radius: int | None = None
    """ViT: the reach of local and band masks (1)."""
    mask_stride: int | None = None
    """ViT: the gap of sparse masks (2)."""
    heads: int | None = None
    """ViT: heads in each layer (4)."""
    depth: int | None = None
    """ViT: layers (6)."""
    patch_size: int | None = None
    """ViT: 4 up to an image_size of 64, 8 up to 128, and then 16."""


@dataclass(frozen=True, kw_only=True)
class RunConfig(Settings):
    """One training run. A setting left as None takes the model's or the policy's default."""

    def __post_init__(self) -> None:
        if callable(self.model) or recipes.names_code(self.model):
            object.__setattr__(self, "model", Code.given("model", self.model))
        if self.pipeline is not None:
            object.__setattr__(self, "pipeline", Code.given("pipeline", self.pipeline))
        check_fields(self, dict.fromkeys(_POSITIVE, 1) | {"samples": 2, "image_size": 8})
        if self.pipeline is not None:
            self._make_way_for_pipeline()
        if self.pretrained and (self.family != "timm" or self.init_from):
            other = "a run with init_from" if self.init_from else f"model={self.model!r}"
            raise ValueError(f"pretrained is for timm/NAME, and does not apply to {other}")
        if self.bits is not None and not 8 <= self.bits <= 16:
            raise ValueError(f"bits must be from 8 to 16, got {self.bits}")
        if self.label_smoothing >= 1:
            raise ValueError(f"label_smoothing must be below 1, got {self.label_smoothing}")
        for name, alpha in {"mixup": self.mixup, "cutmix": self.cutmix}.items():
            if alpha and not 1e-3 <= alpha <= 1e4:
                raise ValueError(f"{name} must be 0, or from 0.001 to 10,000, got {alpha}")
        if self.family != "vit":
            self._refuse(recipes.VIT_ONLY, f"model={self.model!r}")
        others = sorted(recipes.ALL_POLICY_OPTIONS - set(recipes.POLICY_OPTIONS[self.policy]))
        self._refuse(tuple(others), f"policy={self.policy!r}")
        if self.steps is not None:
            self._refuse(("epochs",), "a run with steps")
        if self.policy in ("file", "pba") and self.policy_file is None:
            raise ValueError(f"policy={self.policy!r} needs policy_file")
        if self.policy_first and self.family not in ("resnet", "timm"):
            raise ValueError(f"model={self.model!r} always has the policy first: drop policy_first")
        if bool(self.local_heads) != bool(self.local_layers):
            raise ValueError("give both local_heads and local_layers, or neither")
        if self.local_heads and self.attention not in (None, "global"):
            raise ValueError(f"local_heads does not go with attention={self.attention!r}")
        if self.originals and self.copies < 2:
            raise ValueError("originals needs copies of 2 or more, or no image is augmented")
        if self.fill is not None and (len(self.fill) not in (1, 3) or max(self.fill) > 255):
            raise ValueError(f"fill must be one or three levels from 0 to 255, got {self.fill}")

    def _make_way_for_pipeline(self) -> None:
        if self.policy not in ("uniform", "none"):  # the first is the default
            raise ValueError(f"policy={self.policy!r} does not go with a pipeline: put it in that")
        object.__setattr__(self, "policy", "none")
        for name in ("crop", "flip", "jitter"):
            if getattr(self, name):
                raise ValueError(f"{name} does not go with a pipeline: put it in that")

    def _refuse(self, names: tuple[str, ...], other: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise ValueError(f"{name} does not apply to {other}")

    @property
    def family(self) -> str:
        """The model's: "vit", "wrn", "shake", "resnet", "timm", or "own" for the user's code."""
        return recipes.family(str(self.model))

    def resolved(self) -> Self:
        """The same run, with the defaults of its model and policy written out."""
        found = recipes.defaults(self)
        found["subset_seed"] = self.seed
        if self.steps is not None:
            del found["epochs"]
        return self.with_defaults(found)

    def with_defaults(self, settings: Mapping[str, Any]) -> Self:
        """With these settings, wherever it has None."""
        unset = {name: value for name, value in settings.items() if getattr(self, name) is None}
        return replace(self, **unset)
