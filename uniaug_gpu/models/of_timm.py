"""timm's models, by the names that it has registered. timm is imported only here."""

from __future__ import annotations

import difflib
import functools
from typing import Any

import torch
from torch import nn

PREFIX = "timm/"


def _timm() -> Any:
    try:
        import timm
    except ImportError:
        raise ValueError(
            'timm\'s models need it: pip install ".[timm]", or pip install timm'
        ) from None
    return timm


def published(name: str) -> dict[str, Any]:
    """What timm says of a model's weights: `input_size`, `mean`, `std` and where they are."""
    timm, own = _timm(), name.removeprefix(PREFIX)
    if not timm.is_model(own):
        close = difflib.get_close_matches(own, timm.list_models(), 1)
        hint = f"did you mean {PREFIX}{close[0]}?" if close else "see timm.list_models()"
        raise ValueError(f"timm has no model {own!r}; {hint}")
    try:
        found = timm.get_pretrained_cfg(own) or timm.models.PretrainedCfg()
    except RuntimeError:
        tags = ", ".join(timm.list_pretrained(f"{own.partition('.')[0]}.*")) or "none"
        raise ValueError(f"timm has no weights {own!r}; that model has {tags}") from None
    return found.to_dict(remove_null=False) | {"has_weights": bool(found.has_weights)}


def build(
    name: str,
    num_classes: int,
    *,
    pretrained: bool = False,
    image_size: int | None = None,
    **options: Any,
) -> nn.Module:
    """The model with a new head. `pretrained` downloads the rest into Hugging Face's cache."""
    facts, timm, own = published(name), _timm(), name.removeprefix(PREFIX)
    if facts["fixed_input_size"] and image_size not in (None, facts["input_size"][-1]):
        options["img_size"] = image_size
    if pretrained and not facts["has_weights"]:
        raise ValueError(f"timm has no pretrained weights for {own}")
    try:
        model = timm.create_model(own, pretrained, num_classes=num_classes, in_chans=3, **options)
    except Exception as error:  # the hub's client and the models' own checks raise many kinds
        what = "fetch the weights of" if pretrained else "build"
        size = f" for image_size={image_size}" * ("img_size" in options)
        raise ValueError(f"cannot {what} {name}{size}: {error}") from error
    if pretrained and num_classes == facts["num_classes"]:  # timm keeps a head of the same size
        model.reset_classifier(0)
        model.reset_classifier(num_classes)
    return model


@functools.cache
def has_batch_norm(name: str) -> bool:
    with torch.random.fork_rng([]):
        return any(isinstance(own, nn.BatchNorm2d) for own in build(name, 2).modules())
