"""Every step and op, on every back end, dtype and layout, against the reference."""

import copy

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import uniaug_gpu as ua
from support.albumentations_cases import steps_in_cases
from support.images import MEAN, STD, assert_same, mixed
from support.steps import CASES, FORMULAS, LAST, ONE_OP, PLANAR, SIZED, bound
from uniaug_gpu.core import steps
from uniaug_gpu.kernels.common import codes
from uniaug_gpu.reference import pillow_labels, pillow_step
from uniaug_gpu.transforms.base import Transform

OPS = [
    *(("identity",), ("shear_x", 0.3), ("shear_y", -0.2), ("translate_x", 0.2), ("hflip",)),
    *(("translate_y", -0.3), ("rotate", 21.5), ("vflip",), ("invert",), ("solarize", 99.5)),
    *(("posterize", 3), ("autocontrast",), ("equalize",), ("contrast", 1.3), ("color", 0.3)),
    *(("brightness", 1.7), ("sharpness", 1.9), ("cutout", 0.3, 0.4, 0.6), ("adjust_hue", 0.2)),
    ("solarize_add", 99),
]
DTYPES = [torch.uint8, torch.float32, torch.float16, torch.bfloat16]
LAYOUTS = {
    "planar": lambda x: x[..., :20].contiguous(),
    "channels_last": lambda x: x[..., :20].contiguous(memory_format=LAST),
    "strided": lambda x: x[..., ::2],
    "grey": lambda x: x[:, 1:2, :, 3:23],
}


def kinds(kind=steps.Step):
    """The classes of steps that draw for themselves."""
    found = (
        {kind}
        if kind
        not in (steps.Step, steps.Window, steps.Warp, steps.Erase, steps.Sized, steps.Parametric)
        else set()
    )
    inner = {leaf for own in kind.__subclasses__() for leaf in kinds(own)}
    return {own for own in found | inner if not own.__name__.startswith("_")}


def test_every_step_op_and_transform_has_a_case():
    """`Join` and `Tiles` are in test_branches and test_objects. Formulas and Albumentations' steps
    have references of their own."""
    built = [build(255) for build in (CASES | SIZED).values()] + [build() for build in FORMULAS]
    own_steps = [module._step for module in built] + steps_in_cases()
    assert set(map(type, own_steps)) == kinds() - {steps.Join, steps.Tiles}
    public = {
        own for own in vars(ua).values() if isinstance(own, type) and issubclass(own, Transform)
    }
    assert set(map(type, built)) == public
    named = set(ua.Plan.from_list([[op] for op in OPS]).ops.flatten().tolist())
    drawn = {op for step in own_steps for op in step.ops - codes.LEVEL_OPS}
    assert named | drawn == set(codes.TABLE) - {codes.BRANCH, codes.MOSAIC}


def images_of(count, dtype, layout, device):
    images = mixed(count, 3, (16, 40)).to(device)
    return LAYOUTS[layout](images if dtype == torch.uint8 else (images / 255).to(dtype))


def check(module, images, plan):
    step, masks = module._step, (images[:, :1] * 100).long().expand(-1, 4, -1, -1)
    rows = plan.tolist()
    if isinstance(step, steps.Mix):
        found = module(images, plan=plan)
    else:
        found, moved = module(images, plan=plan, masks=masks, ignore_index=-3)
        labels = [pillow_labels(step, *pair, -3) for pair in zip(masks, rows, strict=True)]
        assert_same(moved, torch.stack(labels), rows)
    each = zip(images, rows, images.roll(1, 0), strict=True)
    expected = torch.stack([pillow_step(step, *own) for own in each])
    assert_same(found, expected, rows, within=bound(step, found.dtype))
    last = getattr(step, "channels_last", None)
    last = images.stride(1) == 1 if last is None else last
    assert found.is_contiguous(memory_format=LAST if last else PLANAR)


def forms(path):
    """The interpreter is slow, so it takes each dtype and each layout once."""
    if path.interpreted:
        return list(zip(DTYPES, LAYOUTS, strict=True))
    return [(dtype, layout) for dtype in DTYPES for layout in LAYOUTS]


@pytest.mark.parametrize("name", CASES)
def test_steps(engine, name):
    for dtype, layout in forms(engine)[: 1 if engine.interpreted and name in ONE_OP else None]:
        if (name, layout) != ("lighting", "grey") and (name, dtype) != (
            "random erasing",
            torch.uint8,
        ):
            module = CASES[name](255 if dtype == torch.uint8 else 1)
            module.backend = engine.backend
            images = images_of(2 if engine.interpreted else 10, dtype, layout, engine.device)
            images = images[..., :16] if name == "quarter turn" else images
            check(module, images, module.sample(images))


@pytest.mark.parametrize("name", SIZED)
def test_steps_that_draw_sizes(engine, name):
    for dtype, layout in forms(engine)[:: 3 if engine.interpreted else 1]:
        module = SIZED[name](255 if dtype == torch.uint8 else 1)
        module.backend, step = engine.backend, module._step
        images = images_of(2 if engine.interpreted else 6, dtype, layout, engine.device)
        masks = (images[:, :1] * 100).long().expand(-1, 2, -1, -1)
        boxes = torch.tensor([[[3.0, 2, 15, 12]]]).repeat(len(images), 1, 1)
        plan = module.sample(images, boxes=boxes)
        found, moved = module(images, plan=plan, masks=masks, ignore_index=-3)
        for number, row in enumerate(plan.tolist()):
            expected = pillow_step(step, images[number], row)
            assert_same(found[number], expected, within=bound(step, dtype))
            assert_same(moved[number], pillow_labels(step, masks[number], row, -3))


def test_ops(path):
    plan = ua.Plan.from_list([[op] for op in OPS])
    ranges = {name: (0, 0) if values else None for name, *values in OPS}
    module = ua.UniformAugment(ranges=ranges, backend=path.backend)
    for dtype, layout in forms(path):
        check(module, images_of(len(OPS), dtype, layout, path.device), plan)


@pytest.mark.parametrize("channels", [1, 3])
def test_ops_on_kornia(channels):
    """Its floats are within 1.5 levels of Pillow. Pillow's 8-bit hue has steps of 6 levels."""
    images = mixed(1, channels, (16, 20))
    for op in OPS:
        found = ua.apply(images / 255, ua.Plan.from_list([[op]]), backend="kornia") * 255
        expected = pillow_step(steps.LevelOps(), images[0], [op])[None].float()
        assert_same(found, expected, [op], within=7 if op[0] == "adjust_hue" else 1.5)


@pytest.mark.parametrize("name", [name for name in CASES if name != "bytes"])
def test_steps_on_kornia(name):
    module, images = CASES[name](1), images_of(4, torch.float32, "channels_last", "cpu")
    images = images[..., :16] if name == "quarter turn" else images
    plan = module.sample(images)
    expected, module.backend = module(images, plan=plan), "kornia"
    found = module(images.requires_grad_(), plan=plan)
    assert (found.shape, found.dtype, found.stride()) == (
        expected.shape,
        expected.dtype,
        expected.stride(),
    )
    assert (found - expected).abs().mean() < 0.02
    assert torch.autograd.grad(found.sum(), images)[0].isfinite().all()


ENDINGS = [
    lambda: ua.Normalize(MEAN, STD),
    lambda: ua.Normalize(0.5, 2, dtype=torch.float16, memory_format=LAST),
    *(ua.RandomHorizontalFlip, ua.PCALighting, lambda: ua.Cutout(3, fill=1)),
    *(lambda: ua.RandomResizedCrop(9), lambda: ua.RandomCrop(8, 2, True)),
    *(lambda: ua.GaussianBlur(5), lambda: ua.RandomApply([ua.GaussianNoise(clip=False)])),
    *FORMULAS,
]
# These end a pipeline, or need more than the one grey channel and few pixels that others may leave.
LATE = "normalize", "to half", "lighting", "one grey", "free noise", "random erasing", "unscaled"
UNFIT = "blur", "mixup", "cutmix", "bytes", "quarter turn"
BEFORE = [name for name in CASES if name not in (*LATE, *UNFIT)]
PIPELINES = {
    "names": st.lists(st.sampled_from(BEFORE), max_size=5),
    "ending": st.lists(st.sampled_from(ENDINGS), max_size=4),
    "dtype": st.sampled_from(DTYPES),
    "layout": st.sampled_from(["planar", "channels_last", "strided"]),
}
SEEDED = {"derandomize": True, "deadline": None, "database": None}
SEEDED |= {"suppress_health_check": [HealthCheck.function_scoped_fixture]}


def agree(backend, device, count, names, ending, dtype, layout):
    own = [CASES[name](1) for name in names] + [build() for build in ending]
    images, index = images_of(3, dtype, layout, "cpu"), torch.tensor([2, 0, 2, 1] * count)[:count]
    results = []
    for name, there in ((backend, images.to(device)), ("torch", images)):
        pipeline = ua.Compose(copy.deepcopy(own), seed=3, backend=name)
        results.append(pipeline(there, masks=there[:, 0] > 0.5, index=index))
    for found, expected in zip(*results, strict=True):
        assert_same(found, expected)
        assert found.stride() == expected.stride()


@settings(max_examples=250, **SEEDED)
@given(**PIPELINES)
def test_random_pipelines_agree_on_numba(**pipeline):
    agree("numba", "cpu", 8, **pipeline)


@settings(max_examples=20, **SEEDED)
@given(**PIPELINES)
def test_random_pipelines_agree_on_triton(kernels, **pipeline):
    agree("triton", kernels.device, 2, **pipeline)
