"""Builds the model and the policy that a resolved config describes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import uniaug_gpu as ua
from uniaug_gpu.core.spaces import range_table
from uniaug_gpu.experiments.training import pba, recipes
from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.experiments.training.own_code import Code
from uniaug_gpu.interop.timm_policies import policy_steps
from uniaug_gpu.models import LocalHeads, build_model


def make_model(
    config: RunConfig, classes: int, attention_backend: str = "auto", pretrained: bool = False
) -> nn.Module:
    options: dict[str, Any] = {}
    if isinstance(config.model, Code):
        model = config.model.build("model", num_classes=classes, image_size=config.image_size or 0)
        if not isinstance(model, nn.Module):
            raise ValueError(f"model={config.model} must return an nn.Module, got {model!r:.80}")
        return model.train()
    if config.family == "timm":
        options = {"pretrained": pretrained, "image_size": config.image_size}
    elif config.family == "wrn":
        options = {"norm_momentum": recipes.WRN_NORM_MOMENTUM}
    elif config.family == "vit":
        local = LocalHeads(config.local_heads or 0, config.local_layers or 0)
        options = {name: getattr(config, name) for name in ("image_size", "patch_size", "heads")}
        options |= {"depth": config.depth, "masks": local if local.heads else config.attention}
        options |= {"radius": config.mask_radius, "stride": config.mask_stride}
        options |= {"backend": attention_backend}
    return build_model(str(config.model), num_classes=classes, **options)


def try_model(model: nn.Module, config: RunConfig, classes: int, device: torch.device) -> None:
    """Check that a model which is not ours classifies. This also fills its lazy layers."""
    shape = 2, 3, config.image_size or 0, config.image_size or 0
    try:
        with torch.no_grad():
            found = model.to(device).eval()(torch.zeros(shape, device=device))
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError) as error:
        raise ValueError(
            f"model={config.model} cannot take images of {shape}; check image_size: {error}"
        ) from error
    if not isinstance(found, Tensor) or found.shape != (2, classes):
        got = tuple(found.shape) if isinstance(found, Tensor) else type(found).__name__
        raise ValueError(
            f"model={config.model} must give (2, {classes}) logits for 2 images of {classes} "
            f"classes, and gave {got}"
        )
    if not any(weight.requires_grad for weight in model.train().parameters()):
        raise ValueError(f"model={config.model} has no parameter to train")


def load_weights(model: nn.Module, weights: dict[str, Any], source: object) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        reason = " ".join(str(error).partition("\n")[2].split())[:200]
        raise ValueError(f"the weights in {source} do not fit this model: {reason}") from None


def with_new_head(model: nn.Module, wider: nn.Module, weights: dict[str, Any]) -> dict[str, Any]:
    """`weights`, with the model's own head. That is what has another shape in a `wider` model."""
    own, other = model.state_dict(), wider.state_dict()
    tensors = {name: weight for name, weight in own.items() if torch.is_tensor(weight)}
    return weights | {name: w for name, w in tensors.items() if w.shape != other[name].shape}


def _ranges(given: str) -> Any:
    if given in ua.RANGES:
        return given
    path = Path(given).expanduser()
    if not path.is_file():
        raise ValueError(f"ranges={given!r} is neither a file nor one of {', '.join(ua.RANGES)}")
    try:
        table = json.loads(path.read_bytes())
        if not isinstance(table, dict):
            raise ValueError('it must hold an object, such as {"rotate": [-30, 30]}')
        return dict(sorted(range_table(table).items()))
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def make_policy(config: RunConfig, mean: Sequence[float] = (0.0,)) -> nn.Module | None:
    """`mean` is the data's colour, from 0 to 1."""
    given: Any = config  # resolving has set all that the policy takes
    shared = {"interpolation": given.interpolation, "fill": given.fill}
    match config.policy:
        case "uniform":
            return ua.UniformAugment(given.num_ops, ranges=_ranges(given.ranges), **shared)
        case "trivial-wide":
            return ua.TrivialAugmentWide(given.bins, **shared)
        case "trivial":
            return ua.TrivialAugment(given.space, num_magnitude_bins=given.bins, **shared)
        case "rand":
            return ua.RandAugment(given.num_ops, given.magnitude, given.bins, **shared)
        case "auto":
            return ua.AutoAugment(given.auto_policy, **shared)
        case "timm":
            return ua.Compose(policy_steps(given.auto_augment, **shared))
        case "file":
            reading = {"magnitudes": given.magnitudes, "random_sign": given.random_sign}
            return ua.SubPolicies(Path(given.policy_file).expanduser(), **reading, **shared)
        case "pba":
            schedule = pba.read_schedule(given.policy_file, given.search_epochs)
            fill = given.fill or tuple(round(255 * level) for level in mean)
            return pba.PopulationBased(schedule, given.search_epochs, given.interpolation, fill)
    return None


def file_contents(policy: nn.Module | None) -> dict[str, Any]:
    """What a policy read from a file, as JSON values under the name of the file's setting."""
    found: dict[str, Any] = {}
    if isinstance(policy, pba.PopulationBased):
        found = {"policy_file": policy.schedule}
    elif isinstance(policy, ua.SubPolicies):
        found = {"policy_file": policy.policy}
    elif isinstance(policy, ua.UniformAugment) and not isinstance(policy.ranges, str):
        found = {"ranges": policy.ranges}
    return json.loads(json.dumps(found))
