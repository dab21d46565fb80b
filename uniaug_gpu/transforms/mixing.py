"""Transforms that blend images: with the previous one, or with changed copies of themselves."""

from __future__ import annotations

from typing import Any

from uniaug_gpu.core import arguments, spaces, steps
from uniaug_gpu.core.arguments import Fill
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.runtime import declarations
from uniaug_gpu.runtime.declarations import Declaration
from uniaug_gpu.runtime.module import Augmentation
from uniaug_gpu.transforms.base import Transform
from uniaug_gpu.transforms.containers import Compose, RandomChoice
from uniaug_gpu.transforms.conversions import Identity
from uniaug_gpu.transforms.policies import Policy, any_of

_ALPHAS = 1e-3, 1e4


class _Mixing(Transform):
    _kind: int

    def __init__(
        self,
        alpha: float = 1.0,
        num_classes: int | None = None,
        label_smoothing: float = 0.0,
        *,
        labels_getter: str = "default",
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        arguments.one_of("labels_getter", labels_getter, ("default",))
        alpha = arguments.number("alpha", alpha, *_ALPHAS)
        if num_classes is not None:
            num_classes = arguments.integer("num_classes", num_classes, 1, 1 << 24)
        smoothing = arguments.number("label_smoothing", label_smoothing, 0, 1)
        step = steps.Mix(self._kind, (alpha, alpha), num_classes, smoothing)
        shown = {"alpha": alpha, "num_classes": num_classes, "label_smoothing": smoothing}
        super().__init__(step, shown, seed, backend)


class MixUp(_Mixing):
    """Blends each image with the previous one, by its own share from Beta(alpha, alpha).

    Labels come back as (B, num_classes) shares. `num_classes` is needed for class numbers.
    Boxes, keypoints, instance masks and their labels become those of both images.
    Shuffle a batch in which neighbours are repeats of one image, or all of one class.
    """

    _kind = codes.MIXUP


class CutMix(_Mixing):
    """Pastes into each image a box of the previous one, with an area from Beta(alpha, alpha).

    The box is cut off at the borders, and the labels follow the share of pixels really taken.
    Masks get the same box of the partner's.
    """

    _kind = codes.CUTMIX


class _AugMix(Policy):
    """The ops of a chain. An error that names it drops the underscore."""


class AugMix(Augmentation):
    """torchvision's `AugMix`: each image is blended with `mixture_width` chains of ops on it.

    A `chain_depth` of -1 gives each chain of each image 1 to 3 ops.
    """

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: Any = "bilinear",
        fill: Fill = None,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        severity = arguments.integer("severity", severity, 1, 10)
        width = arguments.integer("mixture_width", mixture_width, 1, 32)
        depth = arguments.integer("chain_depth", chain_depth, -1, 32)
        alpha = arguments.number("alpha", alpha, *_ALPHAS)
        ops = any_of(spaces.augmix_choices(severity, bool(all_ops)), max(depth, 1))
        policy = _AugMix(ops, {}, interpolation, fill, {}, None, "auto")
        shown: dict[str, Any] = {
            "severity": severity,
            "mixture_width": width,
            "chain_depth": depth,
            "alpha": alpha,
        }
        shown |= {"all_ops": all_ops, "interpolation": policy.interpolation, "fill": fill}
        super().__init__(Declaration(declarations.BLEND), shown, seed, backend)
        chain: Augmentation = policy
        if depth < 1:  # one op, and with these odds a second and a third
            for odds in ([1, 1], [1, 2]):
                chain = Compose([policy, RandomChoice([Identity(), chain], odds)])
        # Breaking a stick gives Dirichlet's weights. The last share is that of the image itself.
        betas = [*((alpha, n * alpha) for n in range(1, width)), (alpha, alpha)]
        joins = [Transform(steps.Join(beta=beta), {}, None, "auto") for beta in betas]
        self._hidden_steps = chain, *(Compose([chain, join]) for join in joins[:-1]), joins[-1]
