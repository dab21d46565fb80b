"""`batched()` gives the same bytes on every back end, for batches and for lists."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

import uniaug_gpu as ua
import uniaug_gpu.albumentations as A
from support.albumentations_cases import DRAWN, FIXED, name_of, steps_in
from support.images import assert_same, mixed
from uniaug_gpu.core import steps

NEW_KERNELS = steps.Filter, steps.Clahe, steps.Jpeg, steps.SizedBlur
CASES = list({name_of(case): case[:2] for case in FIXED + DRAWN}.values())
CASES += [("Equalize", {}), ("Morphological", {}), ("Affine", {"scale": 0.7, "interpolation": 0})]
# The interpreter is slow with large kernels, and a small one takes the same code.
SMALLER = {
    "Defocus": {"radius": (1, 2)},
    "MedianBlur": {"blur_limit": 3},
    "Crop": {"x_max": 19, "y_max": 9},
}
SMALLER |= {"CropNonEmptyMaskIfExists": {"height": 9, "width": 12}}
SMALLER |= {"CLAHE": {"tile_grid_size": (3, 2)}, "UnsharpMask": {"blur_limit": 3}}


def results(transform, backend, images, device="cpu"):
    pipeline = ua.Compose([transform], seed=4, backend=backend)
    images = [x.to(device) for x in images] if isinstance(images, list) else images.to(device)
    masks = [(x[0] > x[0, 0, 0]).byte() + 1 for x in images]
    masks = masks if isinstance(images, list) else torch.stack(masks)
    return pipeline(images, masks=masks, boxes=torch.tensor([[[3.0, 4, 15, 12]]] * len(images)))


def forms(count, has_new_kernel):
    images = mixed(count, 3, (22, 42))
    yield images[..., :22].contiguous(memory_format=torch.channels_last)
    yield [image[:, row:, : 27 + row] / 255 for row, image in enumerate(images)]
    if has_new_kernel:
        yield (images[:, :1, :, ::2] / 255).half()
        yield list(images[:, :1, 1:])


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_the_back_ends_agree(engine, case):
    name, arguments = case
    arguments = (
        arguments | SMALLER.get(name, {})
        if engine.interpreted or name.startswith("Crop")
        else arguments
    )
    arguments = arguments | {"border_mode": 1} if arguments.get("border_mode") else arguments
    transform = getattr(A, name)(
        **arguments, p=1 if name in ("Normalize", "ToFloat", "ToGray") else 0.8
    )
    if engine.backend == "torch" and engine.device.type == "cpu":  # the others are held to it
        images = (mixed(3, 3, (22, 22)) / 255).requires_grad_()
        found = sum(image.sum() for image in results(transform, "auto", images)[0])
        assert torch.autograd.grad(found, images)[0].shape == images.shape
        return
    has_new_kernel = any(isinstance(step, NEW_KERNELS) for step in steps_in(transform.batched()))
    for images in forms(2 if engine.interpreted else 5, has_new_kernel):
        found = results(transform, engine.backend, images, engine.device)
        expected = results(transform, "torch", images)
        for ours, theirs in zip([*found[0], *found[1]], [*expected[0], *expected[1]], strict=True):
            assert_same(ours, theirs)
        torch.testing.assert_close(found[2], expected[2], check_device=False)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.int16])
def test_filters_take_16_bits_and_any_bands(engine, dtype):
    images = (torch.rand(2, 5, 9, 11) * 30000).to(dtype)
    for transform in (A.Sharpen(p=1), A.Morphological(p=1), A.UnsharpMask(3, p=1), A.Blur(3, p=1)):
        ours, theirs = (
            ua.Compose([transform], seed=0, backend=x) for x in (engine.backend, "torch")
        )
        assert_same(ours(images.to(engine.device)), theirs(images))
    with pytest.raises(ValueError, match="8-bit"):
        A.MedianBlur(p=1).batched()(images)


def test_wild_plans_stay_in_bounds(engine):
    """The interpreter checks each access. A plan on a CPU is refused, so it goes to the passes."""
    from uniaug_gpu.runtime import segments

    images = mixed(3, 3, (12, 14)).to(engine.device)
    transforms = A.MotionBlur(), A.MedianBlur(3), A.CLAHE(2, (2, 2)), A.ImageCompression(), A.Blur()
    for transform in (*transforms, A.Affine(), A.OpticalDistortion()):
        pipeline = ua.Compose([transform._as_step(force=True)])
        plan, text = pipeline.sample(images), steps_in(pipeline)
        wild = torch.tensor([torch.nan, -3e38, torch.inf], device=engine.device)[:, None, None]
        arguments = ua.core.layout.segment_text(text), [step.slots for step in text], engine.backend
        with np.errstate(all="ignore"):
            found = segments.apply(
                [images], plan.ops, plan.values * 0 + wild, None, *arguments, 0, False
            )
        assert found.shape == images.shape


@pytest.mark.parametrize("size", [(5, 5), (8, 16), (17, 9), (33, 47), (70, 130)], ids=str)
def test_jpeg_has_the_bytes_of_a_real_round_trip(size):
    images = mixed(100, 3, size)
    plan = ua.Plan.from_list([[("jpeg", quality)] for quality in range(1, 101)])
    for quality, (image, found) in enumerate(
        zip(images, ua.JPEG(1)(images, plan=plan), strict=True), 1
    ):
        file = io.BytesIO()
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(file, "JPEG", quality=quality)
        assert np.array_equal(found.permute(1, 2, 0), Image.open(file)), quality


def test_a_pipeline_compiles_whole():
    steps = [A.D4(), A.Perspective(), A.OneOf([A.MotionBlur(), A.CLAHE(), A.ImageCompression()])]
    steps += [A.SomeOf([A.GaussNoise(), A.GridDistortion()]), A.PadIfNeeded(40, 40), A.Normalize()]
    eager, traced = (A.Compose(steps, seed=1).batched() for _ in range(2))
    images, traced = mixed(6), torch.compile(traced, fullgraph=True, backend="aot_eager")
    targets = {"masks": images[:, 0].long(), "keypoints": torch.rand(6, 3, 2) * 30}
    torch.testing.assert_close(traced(images, **targets), eager(images, **targets), equal_nan=True)
