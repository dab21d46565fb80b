"""What a plan means, said in calls of Pillow, one image at a time.

`uniaug check`, the benchmarks and the tests compare the back ends with this. It shares no
arithmetic with them. Where Pillow has no such call, numpy says it.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import PIL
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from uniaug_gpu.core import steps
from uniaug_gpu.core.forms import INTEGERS, Form
from uniaug_gpu.core.ops import OPS
from uniaug_gpu.core.sizes import resized
from uniaug_gpu.kernels.common import codes, noise
from uniaug_gpu.kernels.formulas.resizing import goes_down_first

_OLDER_PILLOW = int(PIL.__version__.split(".")[0]) < 13
_PADDING = {
    codes.EDGE: "edge",
    codes.REFLECT: "reflect",
    codes.SYMMETRIC: "symmetric",
}
_FILTERS = {
    codes.NEAREST: Image.Resampling.NEAREST,
    codes.LINEAR: Image.Resampling.BILINEAR,
    codes.CUBIC: Image.Resampling.BICUBIC,
}
_ENHANCERS = {
    "contrast": ImageEnhance.Contrast,
    "color": ImageEnhance.Color,
    "brightness": ImageEnhance.Brightness,
    "sharpness": ImageEnhance.Sharpness,
}
_PLAIN: dict[str, Any] = {
    "identity": lambda image: image,
    "autocontrast": ImageOps.autocontrast,
    "invert": ImageOps.invert,
    "equalize": ImageOps.equalize,
    "hflip": ImageOps.mirror,
    "vflip": ImageOps.flip,
}


def to_pillow(image: torch.Tensor) -> Image.Image:
    """A (C, H, W) uint8 tensor as an L or RGB image."""
    return Image.fromarray(image.permute(1, 2, 0).squeeze(2).cpu().contiguous().numpy())


def from_pillow(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)


def _cutout(image: Image.Image, share: float, x: float, y: float) -> Image.Image:
    if share == 0:
        return image
    side = share * image.width
    left, top = int(max(0, x * image.width - side / 2)), int(max(0, y * image.height - side / 2))
    box = left, top, min(image.width, left + side), min(image.height, top + side)
    image = image.copy()
    ImageDraw.Draw(image).rectangle(box, (125, 123, 114) if image.mode == "RGB" else 123)
    return image


def _hue(image: Image.Image, turn: float) -> Image.Image:
    if image.mode == "L":
        return image
    hue, saturation, value = image.convert("HSV").split()
    turned = hue.point(lambda level: (level + int(turn * 255)) % 256)
    return Image.merge("HSV", (turned, saturation, value)).convert("RGB")


def pillow_op(
    image: Image.Image,
    op: Sequence[Any],
    *,
    bilinear: bool = False,
    bicubic: bool = False,
    fill: Any = None,
) -> Image.Image:
    """Apply one entry of `Plan.tolist()`. `fill` is a level, or one for each channel."""
    name, *values = op
    if name in _PLAIN:
        return _PLAIN[name](image)
    amount = values[0]
    if name in _ENHANCERS:
        return _ENHANCERS[name](image).enhance(amount)
    if name == "solarize":
        return ImageOps.solarize(image, amount)
    if name == "solarize_add":
        return image.point(lambda level: level + int(amount) * (level < 128))
    if name == "posterize":  # Pillow 13 refuses zero bits
        return ImageOps.posterize(image, int(amount)) if amount >= 1 else image.point(lambda _: 0)
    if name == "cutout":
        return _cutout(image, *values)
    if name == "adjust_hue":
        return _hue(image, amount)
    resample = _FILTERS[codes.CUBIC if bicubic else codes.LINEAR if bilinear else codes.NEAREST]
    fill = (fill,) * len(image.mode) if isinstance(fill, int) else fill
    if name == "rotate":
        return image.rotate(amount, resample, fillcolor=fill)
    matrix = {
        "shear_x": (1, amount, 0, 0, 1, 0),
        "shear_y": (1, 0, 0, amount, 1, 0),
        "translate_x": (1, 0, amount * image.width, 0, 1, 0),
        "translate_y": (1, 0, 0, 0, 1, amount * image.height),
    }[name]
    return image.transform(image.size, Image.Transform.AFFINE, matrix, resample, fillcolor=fill)


def pillow_batch(
    images: torch.Tensor, rows: Sequence[Sequence[Any]], **options: Any
) -> torch.Tensor:
    """Apply `Plan.tolist()` to (B, C, H, W) uint8 images, with `pillow_op`'s options."""
    results = []
    for image, row in zip(images.cpu(), rows, strict=True):
        picture = to_pillow(image)
        for op in row:
            picture = pillow_op(picture, op, **options)
        results.append(from_pillow(picture))
    return torch.stack(results)


def _cropped(planes: np.ndarray, box: Sequence[float], mode: int, fill: Any) -> np.ndarray:
    (top, left, height, width), (_, tall, wide) = map(int, box), planes.shape
    above, before = max(-top, 0), max(-left, 0)
    sides = (above, max(top + height - tall, 0)), (before, max(left + width - wide, 0))
    padded = [
        np.pad(plane, sides, constant_values=own)
        if mode == codes.CONSTANT
        else np.pad(plane, sides, _PADDING[mode])  # type: ignore[call-overload]
        for plane, own in zip(planes, np.resize(fill, len(planes)), strict=True)
    ]
    return np.stack(padded)[:, top + above :, left + before :][:, :height, :width]


def _window(step: steps.Window, planes: np.ndarray, row: Sequence[Any], fill: Any) -> np.ndarray:
    for name, *box in row:
        if name == "crop":
            planes = _cropped(planes, box, step.mode, fill)
        elif name == "pad" and step.rule:
            size = resized(step.rule, *planes.shape[1:])
            top, left = (max(int(start), 0) for start in box)  # what is cut off goes first
            kept = planes[:, top : int(box[0]) + size[0], left : int(box[1]) + size[1]]
            if step.mode != codes.CONSTANT and kept.size:
                planes, box = kept, [min(start, 0) for start in box]
            planes = _cropped(planes, (*box, *size), step.mode, fill)
        else:
            planes = np.flip(planes, {"vflip": 1, "hflip": 2}[name])
    return planes


def _box_and_size(row: Sequence[Any], step: steps.Resample, size: Any) -> tuple[int, ...]:
    """What is resized, and to what."""
    op = row[0]
    if isinstance(step, steps.Rescale):
        return 0, 0, *size, int(row[1][1]), int(row[1][2])
    if op[0] == "scaled_crop":
        return 0, 0, *size, int(op[3]), int(op[4])
    return *map(int, op[1:]), *resized(step.rule, *size)


def _kept(planes: np.ndarray, op: Sequence[Any], step: steps.Resample, fill: Any) -> np.ndarray:
    is_cropped = op[0] == "scaled_crop"
    return _cropped(planes, (*op[1:3], *step.size), codes.CONSTANT, fill) if is_cropped else planes


def _perspective(ends: np.ndarray, tall: int, wide: int) -> list[float]:
    """torchvision's coefficients. Where one is 0, its solver leaves some 1e-15 of either sign,
    which would decide a sample that lies exactly between two pixels."""
    starts = [0, 0], [wide - 1, 0], [wide - 1, tall - 1], [0, tall - 1]
    rows = [
        row
        for (x, y), (u, v) in zip(ends, starts, strict=True)
        for row in ([x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y])
    ]
    solved = np.linalg.solve(rows, np.ravel(starts)).astype(np.float32)
    return np.where(abs(solved) < 1e-12, 0, solved).tolist()


def _warped(
    planes: np.ndarray, row: Sequence[Any], step: steps.Warp, sampling: int, fill: Any
) -> np.ndarray:
    from torchvision.transforms.v2 import functional

    if not row:
        return planes
    (name, *own), rest, found = row[0], [value for op in row[1:] for value in op[1:]], []
    (_, tall, wide), centre = planes.shape, step.centre and list(step.centre)
    for plane, outside in zip(planes, np.resize(fill, len(planes)).tolist(), strict=True):
        picture = Image.fromarray(plane)
        how = {"interpolation": _FILTERS[sampling], "fill": outside}
        if name == "rotate":
            picture = functional.rotate(picture, own[0], expand=bool(rest), center=centre, **how)
        elif name == "affine":
            shift = rest or [0, 0]
            picture = functional.affine(
                picture, own[0], shift, own[1], own[2:], center=centre, **how
            )
        else:
            matrix = _perspective(np.reshape(own + rest, (4, 2)), tall, wide)
            picture = functional.perspective(picture, None, None, coefficients=matrix, **how)
        found.append(np.array(picture))
    return np.stack(found)


def _resized(
    planes: np.ndarray, row: Sequence[Any], step: steps.Resample, sampling: int, fill: Any
) -> np.ndarray:
    top, left, height, width, tall, wide = _box_and_size(row, step, planes.shape[1:])
    sizes = [(wide, tall)]
    if _OLDER_PILLOW:  # it is led through Pillow 13's order
        down_first = goes_down_first((height, width), (tall, wide))
        sizes.insert(0, (width, tall) if down_first else (wide, height))
    found = []
    for plane in planes:
        picture = Image.fromarray(plane).crop((left, top, left + width, top + height))
        for size in sizes:
            picture = picture.resize(size, _FILTERS[sampling])
        found.append(np.array(picture))
    return _kept(np.stack(found), row[0], step, fill)


def _blurred(planes: np.ndarray, sigma: float, radii: tuple[int, int]) -> np.ndarray:
    for axis, radius in zip((1, 2), radii, strict=True):
        bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
        padded = np.pad(planes, [(radius * (n == axis),) * 2 for n in range(3)], "reflect")
        planes = np.apply_along_axis(np.convolve, axis, padded, bell / bell.sum(), "valid")
    return planes


def _noise(keys: Any, shape: tuple[int, ...]) -> np.ndarray:
    """No other library has this noise, so it comes from its own definition."""
    first, second = np.reshape(keys, (2, 1)).astype(np.uint32)
    return noise.deviates(first, second, np.arange(np.prod(shape), dtype=np.uint32)).reshape(shape)


def _mixed(planes: np.ndarray, partner: np.ndarray, op: Sequence[Any]) -> np.ndarray:
    (name, share, *centre), (_, height, width) = op, planes.shape
    if name != "cutmix":
        return planes * np.float64(1 - share) + partner * np.float64(share)
    x, y = int(centre[0] * width), int(centre[1] * height)
    across, down, planes = int(0.5 * share * width), int(0.5 * share * height), planes.copy()
    box = np.s_[:, max(y - down, 0) : y + down, max(x - across, 0) : x + across]
    planes[box] = partner[box]
    return planes


def _on_tensor(image: torch.Tensor, row: Sequence[Any]) -> torch.Tensor:
    """Colour ops on floats, as torchvision does them."""
    from torchvision.transforms.v2 import functional

    for name, *values in row:
        values = [values[0] / 255] if name == "solarize" else values
        name = {"color": "saturation", "adjust_hue": "hue"}.get(name, name)
        image = getattr(functional, name if name in (*_PLAIN, "solarize") else f"adjust_{name}")(
            image, *values
        )
    return image


def _levels(planes: np.ndarray, top: int) -> torch.Tensor:
    return torch.from_numpy(np.rint(planes.clip(0, top) * np.float32(255 / top))).byte()


def _saved_and_read(levels: torch.Tensor, quality: float) -> torch.Tensor:
    file = io.BytesIO()
    to_pillow(levels).save(file, "JPEG", quality=int(quality))
    return from_pillow(Image.open(file))


def _result_dtype(step: steps.Normalize, dtype: torch.dtype) -> torch.dtype:
    return (
        getattr(torch, step.dtype) if step.dtype else torch.float32 if dtype in INTEGERS else dtype
    )


def _converted(step: steps.Convert, image: torch.Tensor) -> torch.Tensor:
    from torchvision.transforms.v2.functional import to_dtype

    dtype = _result_dtype(step, image.dtype)
    scales = step.scales and not (step.divides and image.dtype != torch.uint8)
    if dtype.is_floating_point:
        most = INTEGERS[image.dtype][1] if scales and image.dtype in INTEGERS else 1
        return (image.double() / most).to(dtype)
    if image.is_floating_point():  # where torchvision would wrap, we saturate
        (low, top), is_wide = INTEGERS[dtype], dtype != torch.uint8
        image = (image.float() if is_wide else image) * (top + 0.999 if scales else 1)
        return image.clamp(low, top).to(dtype)
    return to_dtype(image, dtype, scales)


def pillow_step(
    step: steps.Step, image: torch.Tensor, row: Sequence[Any], partner: torch.Tensor | None = None
) -> torch.Tensor:
    """Apply one step to a (C, H, W) image. `row` is its entry of `Plan.tolist()`.

    Float arithmetic is done more precisely than by the back ends, so those results are close to
    theirs and not equal.
    """
    dtype, top = image.dtype, 255 if image.dtype == torch.uint8 else 1
    planes = image.cpu().numpy() if top == 255 else image.cpu().float().numpy()
    match step:
        case steps.Window():
            planes = _window(step, planes, row, step.fill)
        case steps.Resample():
            sampling = step.filters[OPS[row[0][0]].code]
            planes = _resized(planes, row, step, sampling, step.fill)
        case steps.Warp():
            planes = _warped(planes, row, step, step.sampling, step.fill)
        case steps.LevelOps() if step.keeps_precision(Form.of(image)):
            planes = _on_tensor(torch.from_numpy(planes), row).numpy()
            planes = planes[[0] * step.channels] if step.channels else planes
        case steps.LevelOps() | steps.Jpeg() if all(op[0] == "identity" for op in row):
            pass
        case steps.Jpeg():
            planes = _saved_and_read(_levels(planes, top), row[0][1]).numpy() / (255 / top)
        case steps.LevelOps():
            levels = _levels(planes, top)
            fill = np.rint(np.resize(step.fill or 0, len(planes)) * 255 / top).astype(int).tolist()
            how = {"bilinear": step.bilinear, "bicubic": step.bicubic, "fill": tuple(fill)}
            planes = pillow_batch(levels[None], [row], **how)[0].numpy() / (255 / top)
            planes = planes[[0] * step.channels] if step.channels else planes
        case steps.Blur():
            for _, sigma in row:
                planes = _blurred(planes, sigma, step.radii)
        case steps.Noise():
            for _, *keys in row:
                deviates = _noise(np.array(keys, np.float32).view(np.int32), planes.shape)
                low, high = INTEGERS.get(dtype, (0, 1))
                added = np.float32(step.mean * high) + deviates * np.float32(step.sigma * high)
                planes = planes + (added.astype(int) if top == 255 else added)
                planes = (
                    planes.clip(low, high) if step.clips else planes % 256 if top == 255 else planes
                )
        case steps.Mix():
            for op in row if partner is not None else ():
                planes = _mixed(planes, partner.cpu().float().numpy(), op)  # type: ignore[union-attr]
        case steps.Convert():
            return _converted(step, image.cpu())
        case steps.Lighting():
            for _, *offsets in row:
                planes = planes + np.reshape(offsets, (3, 1, 1)) * top
            planes = np.floor(planes + 0.5).clip(0, 255) if top == 255 else planes
        case steps.Permute():
            for _, *keys in row:
                planes = planes[np.argsort(keys[: len(planes)], kind="stable")]
        case steps.Normalize():
            mean, std = (np.reshape(own, (-1, 1, 1)) for own in (step.mean, step.std))
            planes, dtype = (planes / top - mean) / std, _result_dtype(step, dtype)
        case steps.Erase():
            planes = planes.copy()
            for y, x, height, width in (map(int, box) for _, *box in row):
                box = np.s_[:, max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)]
                shape = planes.shape if step.noise == codes.BY_VALUE else (len(planes), 1, 1)
                paint = (
                    _noise([y * 65536 + x, height * 65536 + width], shape)
                    if step.noise
                    else np.reshape(step.fill, (-1, 1, 1))
                )
                planes[box] = np.broadcast_to(paint, planes.shape)[box]
        case _:
            raise NotImplementedError(f"the reference does not say {type(step).__name__}")
    planes = np.rint(planes).clip(*INTEGERS[dtype]) if dtype in INTEGERS else planes.copy()
    return torch.from_numpy(planes).to(dtype)


def pillow_labels(
    step: steps.Step, mask: torch.Tensor, row: Sequence[Any], ignore: int
) -> torch.Tensor:
    """Apply one step's geometry to a (K, H, W) mask of labels that fit int32."""
    planes = mask.cpu().int().numpy()
    if isinstance(step, steps.Window):
        planes = _window(step, planes, row, ignore)
    elif isinstance(step, steps.Resample):
        planes = _resized(planes, row, step, codes.NEAREST, ignore)
    elif isinstance(step, steps.Warp):
        planes = _warped(planes, row, step, codes.NEAREST, ignore)
    for op in (
        op for op in row if isinstance(step, steps.LevelOps) and OPS[op[0]].code in codes.MOVES
    ):
        planes = np.array([pillow_op(Image.fromarray(p), op, fill=ignore) for p in planes])
    return torch.from_numpy(planes.copy()).to(mask.dtype)
