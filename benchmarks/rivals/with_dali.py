"""Pipelines in NVIDIA DALI, whose `auto_aug` also draws for each image.

DALI's pixels are near Pillow's and not equal to them. It gets channels-last input that is already
on the device, and is timed without a copy of its output into a torch tensor.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import uniaug_gpu as ua
from uniaug_gpu.benchmarks.harness.timing import Unavailable
from uniaug_gpu.benchmarks.rivals.recipes import IMAGENET
from uniaug_gpu.kernels.common.threads import usable_cores

PREFETCH = 2


def _uniform_augment(data: Any, step: Any, size: tuple[int, int], sampling: dict[str, Any]) -> Any:
    from nvidia.dali import fn, types
    from nvidia.dali.auto_aug import augmentations as a
    from nvidia.dali.auto_aug import core

    table = ua.RANGES[step.ranges]

    def cutout(data: Any, share: Any) -> Any:
        corner = fn.random.uniform(range=(0, 1), shape=2)
        box = {"anchor": corner, "shape": fn.stack(share, share), "centered_anchor": True}
        colour = [125.0, 123.0, 114.0]
        return fn.erase(data, **box, axis_names="HW", normalized=True, fill_value=colour)

    def shifted(name: str) -> tuple[float, ...]:
        return tuple(end - 1 for end in table[name] or ())

    def in_pixels(name: str, side: int) -> tuple[float, ...]:
        return tuple(end * side for end in table[name] or ())

    ranges = [
        *((getattr(a, name), table[name]) for name in ("shear_x", "shear_y", "rotate")),
        (a.translate_x_no_shape, in_pixels("translate_x", size[1])),
        (a.translate_y_no_shape, in_pixels("translate_y", size[0])),
        (a.solarize, table["solarize"]),
        (a.posterize, table["posterize"]),
        *((getattr(a, n), shifted(n)) for n in ("contrast", "color", "brightness", "sharpness")),
        (core.augmentation(cutout), table["cutout"]),
    ]
    ops = [op.augmentation(ends, False) for op, ends in ranges]
    ops += [a.auto_contrast, a.invert, a.equalize]
    places = [*range(len(ops))] + [len(ops)] * len(ops)  # a uniform probability is a fair coin
    for _ in range(step.num_ops):
        chosen = fn.random.uniform(values=places, dtype=types.INT32)
        place = fn.random.uniform(values=list(range(31)), dtype=types.INT32)
        magnitude = {"magnitude_bin": place, "num_magnitude_bins": 31}
        data = core.select([*ops, a.identity], chosen, data, **magnitude, **sampling)
    return data


def _graph(data: Any, steps: Sequence[Any], size: tuple[int, int]) -> Any:
    from nvidia.dali import fn, types
    from nvidia.dali.auto_aug import auto_augment, rand_augment, trivial_augment

    sampling = {"fill_value": 0, "interp_type": types.INTERP_NN}
    reach = {"max_translate_abs": int(size[0] * 150 / 331)}
    last: dict[str, Any] = {}  # a flip joins DALI's fused normalising kernel
    for step in steps:
        kind = type(step).__name__  # DALI rewrites this function, and cannot read `match`
        if kind == "UniformAugment":
            data = _uniform_augment(data, step, size, sampling)
        elif kind == "TrivialAugmentWide":
            data = trivial_augment.trivial_augment_wide(data, **sampling)
        elif kind == "RandAugment":
            data = rand_augment.rand_augment(
                data, step.num_ops, step.magnitude, **reach, **sampling
            )
        elif kind == "AutoAugment":
            data = auto_augment.auto_augment(data, **reach, **sampling)
        elif kind == "RandomResizedCrop":
            size = step.size
            data = fn.random_resized_crop(data, size=size, interp_type=types.INTERP_CUBIC)
        elif kind == "RandomCrop":
            places = list(range(-step.padding, step.padding + 1))
            corner = fn.random.uniform(values=places, shape=2, dtype=types.INT32)
            window = {"start": corner, "shape": list(step.size), "axis_names": "HW"}
            data = fn.slice(data, **window, out_of_bounds_policy="pad")
        elif kind == "RandomHorizontalFlip":
            last["mirror"] = fn.random.coin_flip()
        elif kind == "ColorJitter":
            names = "brightness", "contrast", "saturation"
            factors = {name: fn.random.uniform(range=getattr(step, name)) for name in names}
            data = fn.color_twist(data, **factors)
        elif kind == "Normalize":
            last |= {name: [255 * x for x in getattr(step, name)] for name in ("mean", "std")}
            dtype = types.FLOAT16 if step.dtype == torch.float16 else types.FLOAT
            data = fn.crop_mirror_normalize(data, **last, dtype=dtype, output_layout="CHW")
        elif kind == "Cutout":
            centre = fn.random.uniform(range=(0, size[0]), shape=2)
            box = {"anchor": centre, "shape": list(step.size), "centered_anchor": True}
            data = fn.erase(data, **box, axis_names="HW")
        else:
            raise Unavailable(f"DALI has no {kind}")
    return data


def pipeline(steps: Sequence[nn.Module], batches: Sequence[Tensor]) -> Callable[[], Any]:
    """A function that returns DALI's result for the next of `batches`."""
    try:
        from nvidia.dali import fn, pipeline_def
    except ImportError:
        raise Unavailable("DALI is not installed") from None

    device, (count, _, height, width) = batches[0].device, batches[0].shape
    on_gpu = device.type == "cuda"
    interleaved = [batch.permute(0, 2, 3, 1).contiguous() for batch in batches]
    inputs = itertools.cycle([batch if on_gpu else batch.numpy() for batch in interleaved])

    @pipeline_def(enable_conditionals=True)
    def graph() -> Any:
        where = "gpu" if on_gpu else "cpu"
        data = fn.external_source(lambda: next(inputs), device=where, layout="HWC", no_copy=True)
        return _graph(data, steps, (height, width))

    threads = min(usable_cores(), 8) if on_gpu else torch.get_num_threads()
    with warnings.catch_warnings(record=True):  # its policies use its own deprecated names
        built = graph(
            batch_size=count,
            num_threads=threads,
            device_id=device.index if on_gpu else None,
            prefetch_queue_depth=PREFETCH,
            seed=0,
        )
    return lambda: built.run()[0]


def from_files(paths: list[str], count: int, side: int, device: torch.device) -> Callable[[], Any]:
    """A resized crop, a flip and normalising, as in DALI's own ResNet example."""
    try:
        from nvidia.dali import fn, pipeline_def
    except ImportError:
        raise Unavailable("DALI is not installed") from None

    on_gpu = device.type == "cuda"
    mean, std = ([255 * share for share in shares] for shares in IMAGENET)

    @pipeline_def
    def graph() -> Any:
        files, _ = fn.readers.file(files=paths)
        crops = fn.decoders.image_random_crop(files, device="mixed" if on_gpu else "cpu")
        resized = fn.resize(crops, size=(side, side))
        return fn.crop_mirror_normalize(resized, mirror=fn.random.coin_flip(), mean=mean, std=std)

    built = graph(
        batch_size=count,
        num_threads=torch.get_num_threads(),
        device_id=device.index or 0 if on_gpu else None,
        prefetch_queue_depth=PREFETCH,
        seed=0,
    )
    return lambda: built.run()[0]


def as_tensor(result: Any) -> Tensor:
    """DALI's result as (B, C, H, W) on the CPU."""
    images = torch.from_numpy(np.array(result.as_cpu().as_tensor()))
    return images if result.layout() == "CHW" else images.permute(0, 3, 1, 2)
