"""Bad input gets an error that names the cause, before any launch."""

import math

import pytest
import torch
from torchvision.transforms import InterpolationMode

import uniaug_gpu as ua


def zeros(*shape, dtype=torch.uint8):
    return torch.zeros(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (zeros(2, 8, 8, 3), r"images\.permute\(0, 3, 1, 2\)"),
        (zeros(8, 8, 3), r"images\.permute\(2, 0, 1\)"),
        (zeros(2, 8, 8, 3).numpy(), "from_numpy"),
        ([zeros(3, 8, 8), zeros(1, 8, 8)], "agree in channels"),
        (zeros(2, 4, 8, 8), "1 or 3 channels"),
        (zeros(8, 8), r"images\[None\]"),
        (zeros(2, 3, 8, 8, dtype=torch.int64), "int64"),
        (zeros(2, 3, 8, 8, dtype=torch.float64), "float64"),
        (zeros(1, 1, 1, 16385), "16384"),
        (zeros(1, 3, 0, 8), "from 1 to"),
        (torch.linspace(-2, 5, 192).view(1, 3, 8, 8), "normalised"),
        (torch.linspace(0, 255, 192).view(1, 3, 8, 8), "0-255"),
        (torch.linspace(0, 255, 192).view(1, 3, 8, 8).bfloat16(), "0-255"),
        (torch.linspace(-2, 0, 192).view(1, 3, 8, 8).half(), "normalised"),
        (torch.full((1, 3, 8, 8), math.nan), "NaN"),
    ],
)
def test_images(images, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ua.UniformAugment()(images)


def test_no_kernel_runs_on_a_refused_replay(traffic):
    plan = ua.Plan.from_list([[("invert",)]])
    for images in (torch.full((1, 3, 8, 8), 200.0), zeros(2, 3, 8, 8), zeros(1, 8, 8, 3)):
        with pytest.raises(ValueError, match=r"0-255|length|permute"):
            ua.apply(images, plan, backend="triton")
    assert traffic["launches"] == 0


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[("rotat", 1)]], "unknown op 'rotat'. Did you mean 'rotate'"),
        ([[], [("invert",), ("rotate", math.nan)]], "row 1, op 1: .*NaN"),
        ([[("rotate", math.inf)]], "got inf"),
        ([[("posterize", 9)]], "from 0 to 8"),
        ([[("solarize", -1)]], "from 0 to 256"),
        ([[("color", -0.1)]], "at least 0"),
        ([[("cutout", 0.1)]], "takes 3 value"),
        ([[("rotate",)]], "takes 1 value"),
        ([[("rotate", "5")]], "got '5'"),
        ([("rotate", 5)], "must be a list of ops"),
        ([[("invert",)] * 33], "at most 32"),
    ],
)
def test_rows(rows, message):
    with pytest.raises(ValueError, match=message):
        ua.Plan.from_list(rows)


def test_plans_that_do_not_fit():
    images, plan = zeros(2, 3, 8, 8), ua.Plan.from_list([[("rotate", 5)]] * 2)
    with pytest.raises(ValueError, match="length is 2, and the batch has 1"):
        ua.apply(images[:1], plan)
    with pytest.raises(TypeError, match=r"Plan\.from_list"):
        ua.apply(images, plan.tolist())
    with pytest.raises(ValueError, match="too large for images"):
        ua.apply(images, ua.Plan.from_list([[("shear_x", 1e4)]] * 2))
    with pytest.raises(ValueError, match="only the module that drew it"):
        ua.apply(images, ua.RandomCrop(4).sample(images))
    with pytest.raises(ValueError, match="not of step 0's size"):
        ua.RandomCrop(5)(images, plan=ua.RandomCrop(4).sample(images))
    with pytest.raises(ValueError, match="is for one step"):
        ua.Compose([ua.RandAugment(), ua.Cutout(2)])(images, plan=plan)
    plan.values[1, 0, 0] = math.nan
    with pytest.raises(ValueError, match="NaN"):
        ua.apply(images, plan)
    plan.ops[0, 0] = 50
    with pytest.raises(ValueError, match=r"unknown op 50|NaN"):
        ua.apply(images, plan)
    plan.values = plan.values[:, :, :2]
    with pytest.raises(ValueError, match="values"):
        ua.apply(images, plan)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ua.UniformAugment(33), "num_ops must be from 0 to 32"),
        (lambda: ua.UniformAugment(1.5), "num_ops must be an integer"),
        (lambda: ua.UniformAugment(ranges="huge"), "'narrow', 'default', 'wide'"),
        (lambda: ua.UniformAugment(ranges={"blur": (0, 1)}), "unknown op 'blur'"),
        (lambda: ua.UniformAugment(ranges={"rotate": (5, math.nan)}), "NaN"),
        (lambda: ua.UniformAugment(ranges={"rotate": (5, 1)}), "low <= high"),
        (lambda: ua.UniformAugment(ranges={"rotate": None}), "a pair"),
        (lambda: ua.UniformAugment(ranges={}), "empty"),
        (lambda: ua.UniformAugment(backend="cuda"), "backend='cuda'"),
        (lambda: ua.UniformAugment(seed=1.5), "seed"),
        (lambda: ua.UniformAugment(fill=()), "fill"),
        (lambda: ua.RandAugment(interpolation=InterpolationMode.LANCZOS), "'lanczos'"),
        (lambda: ua.RandAugment(2, 31), "magnitude must be from 0 to 30"),
        (lambda: ua.RandAugment(fill={torch.Tensor: "grey"}), "fill=.* not supported"),
        (lambda: ua.AutoAugment("mnist"), "policy='mnist'"),
        (lambda: ua.RandomErasing(value="noise"), "value='noise' is not supported"),
        (lambda: ua.RandomErasing(inplace=True), "inplace=True"),
        (lambda: ua.RandomCrop(8, padding_mode="wrap"), "padding_mode='wrap'"),
        (lambda: ua.RandomHorizontalFlip(2), "p must be"),
        (lambda: ua.ColorJitter(hue=0.6), "hue must be"),
        (lambda: ua.Normalize(0, 0), "std must not be zero"),
        (lambda: ua.Normalize(0, 1, dtype=torch.uint8), "dtype"),
        (lambda: ua.Compose([ua.RandAugment(seed=1)]), "step 0, RandAugment, has a seed"),
        (lambda: ua.Compose([ua.RandAugment(backend="torch")]), "backend of its own"),
        (lambda: ua.Compose([ua.RandAugment]), "step 0 must be a module"),
        (lambda: ua.Compose([ua.Normalize(0.5, 1), ua.RandAugment()]), "before Normalize"),
    ],
)
def test_arguments(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize(
    ("module", "keywords", "message"),
    [
        (ua.RandomCrop(9), {}, "larger than the padded image"),
        (ua.RandAugment(fill=300), {}, "0 to 255"),
        (ua.UniformAugment(fill=(1, 2)), {}, "fill has 2 values"),
        (ua.Normalize((0, 0, 0), 1), {}, "3 values, and the images have 1 channel"),
        (ua.PCALighting(), {}, "3 channels"),
        (ua.RandAugment(), {"index": torch.tensor([0, 2])}, "index 2 is out of range"),
        (ua.RandAugment(), {"index": torch.tensor([-1])}, "index -1 is out of range"),
        (ua.RandAugment(), {"index": torch.tensor([True, False])}, "int32 or int64"),
        (ua.RandAugment(), {"masks": zeros(2, 4, 4)}, "masks must have"),
        (ua.RandAugment(), {"masks": zeros(2, 8, 8), "ignore_index": -1}, "ignore_index=-1"),
    ],
)
def test_calls(module, keywords, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        module(zeros(2, 1, 8, 8), **keywords)


def test_a_back_end_with_no_gradient_says_so():
    with pytest.raises(RuntimeError, match='backend="kornia"'):
        ua.UniformAugment(backend="torch")(torch.rand(1, 3, 4, 4, requires_grad=True))


def test_changing_a_setting_is_refused_since_it_would_do_nothing():
    with pytest.raises(AttributeError, match="make a new one"):
        ua.RandAugment().magnitude = 3


def test_too_many_bands_are_not_taken_for_channels_that_come_last():
    with pytest.raises(ValueError, match=r"1 to 64 channels .* \(200, 32, 32\)$"):
        ua.RandomHorizontalFlip()(zeros(200, 32, 32))


@pytest.mark.parametrize(
    "step",
    [
        ua.RandomCrop(8),
        ua.CenterCrop(8),
        ua.RandomResizedCrop(8),
        ua.Resize(8),
        ua.RandomScaledCrop(8),
        ua.RandomErasing(1),
        ua.RandomPerspective(p=1),
        ua.RandomAffine(0, (0.5, 0.5)),
    ],
    ids=lambda step: type(step).__name__,
)
@pytest.mark.parametrize("form", [torch.clone, list])
def test_a_plan_for_another_size_is_refused(step, form):
    plan = step.sample(zeros(8, 3, 200, 300))
    with pytest.raises(ValueError, match=r"another size: image . is \(20, 20\)"):
        step(form(zeros(8, 3, 20, 20)), plan=plan)
