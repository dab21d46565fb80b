"""The augmentation part of `uniaug check`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

import uniaug_gpu as ua
from uniaug_gpu.backends.select import resolve
from uniaug_gpu.benchmarks.rivals import recipes
from uniaug_gpu.benchmarks.rivals.recipes import DEIT
from uniaug_gpu.kernels.common.launching import recording
from uniaug_gpu.pictures import photo_crops
from uniaug_gpu.reference import pillow_batch, pillow_labels, pillow_step

# All 15 ops. Round factors are the ones that reveal a fused multiply-add.
_ROWS: list[list[Any]] = [
    [("shear_x", 0.25), ("equalize",), ("brightness", 1.3)],
    [("rotate", -23.5), ("autocontrast",), ("posterize", 5.0)],
    [("color", 1.7), ("shear_y", -0.2), ("contrast", 0.3)],
    [("sharpness", 1.9), ("translate_x", 0.2), ("solarize", 150.0)],
    [("invert",), ("translate_y", -0.3), ("cutout", 0.3, 0.4, 0.6)],
]


def pipeline(backend: str) -> ua.Compose:
    normalize = ua.Normalize(0.5, 0.25, dtype=torch.float16)
    around = ua.RandomCrop(32, padding=4), ua.RandomHorizontalFlip(), normalize, ua.Cutout(16)
    return ua.Compose([ua.UniformAugment(), *around], seed=0, backend=backend)


def _on_photographs(backend: str, device: torch.device) -> bool:
    """A resized crop and a jitter, on a list."""
    images = [photo_crops(1, 3, size)[0] for size in ((70, 90), (110, 45))]
    for step in (ua.RandomResizedCrop(40, interpolation="bicubic"), ua.ColorJitter(0.4, hue=0.2)):
        step.backend, given = backend, [image.to(device) for image in images]
        batch: Any = given if isinstance(step, ua.RandomResizedCrop) else torch.stack(given)
        plan = step.sample(batch)
        images = [pillow_step(step._step, *own) for own in zip(images, plan.tolist(), strict=True)]
        if not torch.equal(step(batch, plan=plan).cpu(), torch.stack(images)):
            return False
    return True


def _recipes(backend: str, device: torch.device) -> Iterator[tuple[str, bool]]:
    """Evaluation and DeiT on a list, with Triton's launches. A spill is only a note."""
    images, labels = [photo_crops(1, 3, size)[0] for size in ((70, 90), (110, 75))], torch.arange(2)
    for name, options, mixing, most in (
        ("evaluation", {}, [], 3),
        ("DeiT", DEIT, [recipes.mixing(ua)], 9),
    ):
        ours, plain = (
            ua.Compose([ua.create_transform(68, **options), *mixing], seed=0, backend=own)
            for own in (backend, "torch")
        )
        with recording() as launches:
            found = ours([image.to(device) for image in images], labels.to(device))
        pairs = zip(found, plain(images, labels), strict=True)
        yield f"{name} on a list equals torch's", all(a.cpu().equal(b) for a, b in pairs)
        if backend == "triton":
            spills = sum(bool(getattr(own.compiled, "n_spills", 0)) for own, _ in launches)
            note = f" ({spills} spill registers here, which costs some speed)" if spills else ""
            yield f"{name} takes at most {most} launches{note}", 0 < len(launches) <= most


def warps(device: torch.device) -> Iterator[tuple[str, bool]]:
    """Each kind of warp, on 16-bit channels with masks and boxes."""
    backend = resolve("auto", device.type)
    images = (photo_crops(2, 3, (20, 28))[:, :2].int() * 200).to(torch.uint16)
    given = {"masks": images[:, 0].int(), "boxes": torch.tensor([[[3.0, 4, 20, 15]]] * 2)}
    steps = [ua.RandomScaledCrop(24), ua.RandomAffine(30, shear=9, interpolation="bilinear")]
    steps += [ua.RandomPerspective(p=1, interpolation="nearest"), ua.RandomRotate90()]
    ours, plain = (ua.Compose(steps, seed=0, backend=own) for own in (backend, "torch"))
    there = {kind: own.to(device) for kind, own in given.items()}
    found = ours(images.to(device), **there, ignore_index=255)
    wanted = plain(images, **given, ignore_index=255)
    for name, own, expected in zip(["images", *given], found, wanted, strict=True):
        error = (own.cpu().double() - expected.double()).abs().max()
        yield f"{backend} back end: warped {name} equal torch's", bool(error < 1e-3)


def checks(device: torch.device, backends: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Yield what was checked and whether it passed. Numba runs on the CPU, whatever the device."""
    plan = ua.Plan.from_list(_ROWS)
    for backend in backends:
        there, name = torch.device("cpu") if backend == "numba" else device, f"{backend} back end"
        for side, path in ((32, "one-program"), (80, "tiled")):
            images = photo_crops(len(plan), 3, (side, side))
            found = ua.apply(images.to(there), plan, backend=backend).cpu()
            what = f"{name}{f', {path} kernels' * (backend == 'triton')}, {side}x{side}"
            yield (
                f"{what}: all 15 ops equal Pillow",
                found.equal(pillow_batch(images, plan.tolist())),
            )
        yield f"{name}: a resized crop and a jitter equal Pillow", _on_photographs(backend, there)
        if backend != "torch":
            images = photo_crops(8, 3, (32, 32))
            found, expected = pipeline(backend)(images.to(there)), pipeline("torch")(images)
            yield f"{name}: a pipeline's draws and bytes equal torch's", found.cpu().equal(expected)
            yield from ((f"{name}: {what}", passed) for what, passed in _recipes(backend, there))


def every_step(device: torch.device) -> Iterator[tuple[str, bool]]:
    """The checks above and each kind of step with masks, on the back end that "auto" picks."""
    backend = resolve("auto", device.type)
    yield from checks(device, [backend])
    images = photo_crops(8, 3, (40, 48))
    masks = images[:, :1].long()
    for step in (
        ua.RandomHorizontalFlip(),
        ua.RandomVerticalFlip(),
        ua.RandomCrop(33, 4, fill=9),
        ua.RandomCrop(50, 45, padding_mode="reflect"),
        ua.RandomResizedCrop(24),
        ua.Resize(27, "nearest"),
        ua.GaussianNoise(),
        ua.Grayscale(),
        ua.PCALighting(0.5),
        ua.Normalize(0.5, 0.25),
        ua.Cutout(9),
        ua.RandomErasing(1),
    ):
        there = images.to(device)
        plan = step.sample(there)
        found, moved = step(there, plan=plan, masks=masks.to(device), ignore_index=255)
        same = []
        for number, row in enumerate(plan.tolist()):
            error = found[number].cpu().double() - pillow_step(step._step, images[number], row)
            labels = pillow_labels(step._step, masks[number], row, 255)
            same.append(error.abs().max() < 1e-6 and moved[number].cpu().equal(labels))
        yield (
            f"{backend} back end: {type(step).__name__} and its masks equal the reference",
            all(same),
        )
