"""The steps that usually end a pipeline: normalising and erasing."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from uniaug_gpu.core import arguments, steps
from uniaug_gpu.core.arguments import Fill
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.transforms.base import Transform

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class Normalize(Transform):
    """(image - mean) / std for each channel. uint8 counts as level / 255, so needs no conversion.

    16-bit integers count as they are, so their statistics are in the data's own units.

    Args:
        dtype: float32, float16 or bfloat16. By default the input's, or float32 for uint8.
        memory_format: `torch.contiguous_format` or `torch.channels_last`. By default the input's.
    """

    def __init__(
        self,
        mean: float | Sequence[float],
        std: float | Sequence[float],
        inplace: bool = False,
        *,
        dtype: torch.dtype | None = None,
        memory_format: torch.memory_format = torch.preserve_format,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        arguments.refuse_inplace(inplace)
        mean, std = arguments.per_channel("mean", mean), arguments.per_channel("std", std)
        if min(map(abs, std)) < 1e-30:
            raise ValueError(f"std must not be zero, got {list(std)}")
        if dtype is not None and dtype not in _FLOATS:
            raise TypeError(f"dtype must be torch.float32, float16 or bfloat16, got {dtype!r}")
        layouts = {
            torch.preserve_format: None,
            torch.contiguous_format: False,
            torch.channels_last: True,
        }
        if memory_format not in layouts:
            raise ValueError(
                f"memory_format={memory_format} is not supported; use one of {list(layouts)}"
            )
        name = None if dtype is None else str(dtype).removeprefix("torch.")
        step = steps.Normalize(mean, std, name, layouts[memory_format])
        super().__init__(step, {"mean": mean, "std": std, "dtype": dtype}, seed, backend)

    def extra_repr(self) -> str:
        last = self._step.channels_last  # type: ignore[attr-defined]
        layout = torch.channels_last if last else torch.contiguous_format
        return super().extra_repr() + ("" if last is None else f", memory_format={layout}")


class Cutout(Transform):
    """DeVries and Taylor's Cutout: fills a box of `size` around a uniform pixel of each image.

    The box is cut off at the borders. After `Normalize`, the default fill is the data's mean.
    """

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        fill: Fill = 0,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        step = steps.EraseAround(
            arguments.size("size", size), fill=arguments.per_channel("fill", fill)
        )
        super().__init__(step, {"size": step.size, "fill": fill}, seed, backend)


def erasing_ratio(ratio: tuple[float, float]) -> tuple[float, float]:
    """Heights over widths, as widths over heights. A range like (0.3, 3.3) is its own inverse."""
    return ratio if abs(ratio[0] * ratio[1] - 1) < 0.02 else (1 / ratio[1], 1 / ratio[0])


class RandomErasing(Transform):
    """With probability `p`, fills a box of random area and aspect with `value`.

    `ratio` is the height over the width. "random" gives each value a normal deviate.
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Fill | str = 0,
        inplace: bool = False,
        *,
        seed: int | None = None,
        backend: str = "auto",
    ) -> None:
        arguments.refuse_inplace(inplace)
        aspects, is_random = (
            arguments.interval("ratio", ratio, 1e-6, 1e6),
            isinstance(value, str) and value == "random",
        )
        step = steps.EraseArea(
            arguments.number("p", p, 0, 1),
            arguments.interval("scale", scale, 0, 1),
            erasing_ratio(aspects),
            fill=arguments.per_channel("value", 0 if is_random else value),
            noise=codes.BY_VALUE if is_random else codes.FLAT,
        )
        shown = {"p": step.probability, "scale": step.scale, "ratio": aspects, "value": value}
        super().__init__(step, shown, seed, backend)
