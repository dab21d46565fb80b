"""Blur, noise and JPEG's artefacts."""

from __future__ import annotations

from collections.abc import Sequence

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.transforms.base import Transform

_LARGEST_KERNEL = 255


class GaussianBlur(Transform):
    """Blurs each image with its own `sigma`, which is uniform in a range, or one number.

    `kernel_size` is odd, and one number or (width, height). Borders are reflected. A fixed sigma
    is no draw, so it stays on in `.eval()`.
    """

    def __init__(
        self,
        kernel_size: int | Sequence[int],
        sigma: float | Sequence[float] = (0.1, 2.0),
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        width, height = arguments.size("kernel_size", kernel_size)
        if not (width % 2 and height % 2) or max(width, height) > _LARGEST_KERNEL:
            raise ValueError(
                f"kernel_size must be odd and at most {_LARGEST_KERNEL}, got {kernel_size}"
            )
        if isinstance(sigma, str):
            raise ValueError(f"sigma must be a number or a pair, got {sigma!r}")  # as torchvision
        ends = arguments.listed(sigma)
        ends = list(arguments.interval("sigma", ends * 2 if len(ends) == 1 else ends, 1e-30, 1e6))
        step = steps.Blur((height // 2, width // 2), (ends[0], ends[1]))
        super().__init__(step, {"kernel_size": (width, height), "sigma": ends}, seed, backend)


class JPEG(Transform):
    """Gives each image the bytes that it would have after being saved as a JPEG and read again.

    `quality` is a whole number from 1 to 100, or a range of them.
    """

    def __init__(
        self, quality: int | Sequence[int], *, seed: int | None = None, backend: str = "auto"
    ) -> None:
        ends = [arguments.integer("quality", end, 1, 100) for end in arguments.listed(quality)]
        low, high = arguments.interval("quality", ends * 2 if len(ends) == 1 else ends, 1, 100)
        qualities = int(low), int(high)
        super().__init__(steps.Jpeg(qualities), {"quality": qualities}, seed, backend)


class GaussianNoise(Transform):
    """Adds normal noise to each value. `mean` and `sigma` are shares of the range, for uint8 too.

    `clip` limits the result to that range. Without it, uint8 wraps, as in torchvision.
    """

    def __init__(
        self,
        mean: float = 0.0,
        sigma: float = 0.1,
        clip: bool = True,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        mean, sigma = (
            arguments.number("mean", mean, -1e5, 1e5),
            arguments.number("sigma", sigma, 0, 1e5),
        )
        shown = {"mean": mean, "sigma": sigma, "clip": bool(clip)}
        super().__init__(steps.Noise(mean, sigma, bool(clip)), shown, seed, backend)
