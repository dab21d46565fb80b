"""One op, for each image with probability `p`. 8-bit colour gets Pillow's arithmetic. Other images
keep their precision, except in equalize and posterize, which are defined on levels."""

from __future__ import annotations

from typing import Any

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.kernels.common.codes import FLOAT32_MAX
from uniaug_gpu.kernels.common.samplers import Choice
from uniaug_gpu.transforms.base import Transform


class _OneOp(Transform):
    def __init__(
        self, op: int, value: float, p: float, shown: dict[str, Any], seed: int | None, backend: str
    ) -> None:
        p = arguments.number("p", p, 0, 1)
        step = steps.LevelOps(
            ((Choice(op, p, value, value),),), precise=op not in (codes.EQUALIZE, codes.POSTERIZE)
        )
        super().__init__(step, shown | {"p": p}, seed, backend)


class Grayscale(Transform):
    """Gives every image its luma, in 1 or 3 channels. It stays on in `.eval()`."""

    def __init__(
        self, num_output_channels: int = 1, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        if num_output_channels not in (1, 3):
            raise ValueError(f"num_output_channels must be 1 or 3, got {num_output_channels!r}")
        channels = int(num_output_channels)
        step = steps.LevelOps(
            ((Choice(codes.COLOR),),), always=True, channels=channels, precise=True
        )
        super().__init__(step, {"num_output_channels": channels}, seed, backend)


class RandomGrayscale(_OneOp):
    """Gives all of an image's channels its luma."""

    def __init__(self, p: float = 0.1, *, seed: int | None = None, backend: str = "auto") -> None:
        super().__init__(codes.COLOR, 0, p, {}, seed, backend)


class RandomInvert(_OneOp):
    """Inverts every level."""

    def __init__(self, p: float = 0.5, *, seed: int | None = None, backend: str = "auto") -> None:
        super().__init__(codes.INVERT, 0, p, {}, seed, backend)


class RandomEqualize(_OneOp):
    """Evens out each channel's histogram."""

    def __init__(self, p: float = 0.5, *, seed: int | None = None, backend: str = "auto") -> None:
        super().__init__(codes.EQUALIZE, 0, p, {}, seed, backend)


class RandomAutocontrast(_OneOp):
    """Stretches each channel to the full range."""

    def __init__(self, p: float = 0.5, *, seed: int | None = None, backend: str = "auto") -> None:
        super().__init__(codes.AUTOCONTRAST, 0, p, {}, seed, backend)


class RandomPosterize(_OneOp):
    """Keeps the top `bits` of each level."""

    def __init__(
        self, bits: int, p: float = 0.5, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        if not isinstance(bits, int) or not 0 <= bits <= 8:
            raise TypeError(f"bits must be an integer from 0 to 8, got {bits!r}")  # as torchvision
        super().__init__(codes.POSTERIZE, bits, p, {"bits": bits}, seed, backend)


class RandomSolarize(_OneOp):
    """Inverts what reaches `threshold`: a level, or if it is at most 1, a share of the range."""

    def __init__(
        self, threshold: float, p: float = 0.5, *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        level = arguments.number("threshold", threshold, 0, FLOAT32_MAX)
        if level > 256:
            raise TypeError(f"threshold must be at most 256, got {threshold}")  # as torchvision
        if level <= 1:
            level = max(255 * level - 1e-4, 0)
        super().__init__(codes.SOLARIZE, level, p, {"threshold": threshold}, seed, backend)


class RandomAdjustSharpness(_OneOp):
    """Blends with a smoothed copy: 0 gives that copy, 1 the image, and 2 a sharper one."""

    def __init__(
        self,
        sharpness_factor: float,
        p: float = 0.5,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        factor = arguments.number("sharpness_factor", sharpness_factor, 0, FLOAT32_MAX)
        super().__init__(codes.SHARPNESS, factor, p, {"sharpness_factor": factor}, seed, backend)
