"""Published recipes against their originals: the same tensors, or the same distribution."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
import timm.data
import torch
from scipy import stats
from torchvision import models
from torchvision import transforms as v1
from torchvision.transforms import v2

import uniaug_gpu as ua
from support.distributions import distance
from support.images import mixed
from uniaug_gpu.benchmarks.rivals import recipes
from uniaug_gpu.pictures import photo_crops
from uniaug_gpu.reference import from_pillow, to_pillow

SIZES = (375, 500), (500, 333), (240, 241), (120, 160), (611, 800)
PHOTOS = [to_pillow(photo_crops(1, 3, size, seed=size[0])[0]) for size in SIZES]
SMALL = [photo.resize((photo.width // 6 + 20, photo.height // 6 + 20)) for photo in PHOTOS[:2]]


def each(transform, pictures):
    random.seed(0)
    np.random.seed(0)
    return torch.stack([transform(picture) for picture in pictures])


def assert_alike(ours, theirs, pictures=SMALL * 500):
    assert distance(ours(pictures), each(theirs, pictures)) < 1


def test_the_comparison_sees_a_wrong_setting():
    theirs = each(
        v2.Compose([v2.RandomResizedCrop(24), v2.RandomGrayscale(0.2), v2.ToImage()]), SMALL * 500
    )
    assert (
        distance(
            ua.Compose([ua.RandomResizedCrop(24), ua.RandomGrayscale(0.4)])(SMALL * 500), theirs
        )
        > 1
    )


def test_the_evaluation_preset():
    expected, weights = each(recipes.evaluation(v2), PHOTOS), models.ResNet18_Weights.DEFAULT
    for ours in (
        recipes.evaluation(ua),
        *map(ua.from_torchvision, (recipes.evaluation(v2), weights.transforms())),
    ):
        torch.testing.assert_close(ours(PHOTOS), expected, atol=1e-6, rtol=0)
    ours, theirs = (T.Compose(list(recipes.evaluation(T).transforms)[:4]) for T in (ua, v2))
    assert ours(PHOTOS).equal(each(theirs, PHOTOS))


def test_the_training_preset():
    assert_alike(recipes.training(ua, 32), recipes.training(v2, 32))


@pytest.mark.parametrize(
    ("views", "pictures"),
    [
        (lambda T: recipes.simclr(T, 40)[:1], SMALL),
        (lambda T: recipes.dino(T, (40, 20), 1), SMALL),
        (recipes.fixmatch, [photo.resize((32, 32)) for photo in SMALL]),
    ],
    ids=["SimCLR", "DINO", "FixMatch"],
)
def test_views(views, pictures):
    for found, theirs in zip(ua.MultiView(views(ua))(pictures * 400), views(v2), strict=True):
        assert distance(found, each(theirs, pictures * 400)) < 1


@pytest.mark.parametrize(
    "options",
    [
        recipes.DEIT,
        {"auto_augment": "rand-m7-mstd0.5-inc1", "interpolation": "random"},  # ResNet's A2
        {"auto_augment": "rand-m12-n3-p0.9-mstd101-mmax15", "vflip": 0.5},
        {"auto_augment": "3a", "color_jitter": 0.3},
        {"color_jitter_prob": 0.5, "grayscale_prob": 0.3, "gaussian_blur_prob": 0.5},
        {"re_prob": 0.8, "re_mode": "rand", "re_count": 3, "color_jitter": None},
        {"re_prob": 0.8, "scale": (0.5, 1), "ratio": (1, 2), "color_jitter": (0.1, 0, 0.5, 0.1)},
    ],
    ids=["DeiT", "ResNet", "rand", "3a", "colour", "boxes", "plain"],
)
def test_timm_training(options):
    ours, theirs = (
        own.create_transform(32, **options | {"is_training": True}) for own in (ua, timm.data)
    )
    assert_alike(ours, theirs)


def test_timm_mixup_and_cutmix():
    """timm pairs an image with its mirror in the batch. Here both partners are the other kind."""
    images, labels = mixed(2, 3, (24, 24)).repeat(1000, 1, 1, 1) / 255, torch.arange(2000) % 2
    found, shares = recipes.mixing(ua, 3, label_smoothing=0.1)(images, labels)
    np.random.seed(0)
    expected, theirs = timm.data.Mixup(0.8, 1.0, mode="elem", num_classes=3)(images.clone(), labels)
    assert distance(found, expected) < 1
    assert stats.ks_2samp(shares[::2, 0], theirs[::2, 0]).pvalue > 1e-3
    torch.testing.assert_close(shares[:, 2], theirs[:, 2])


@pytest.mark.parametrize(
    "options",
    [
        {"input_size": (3, 224, 224), "interpolation": "bicubic", "crop_pct": 0.95},
        {"input_size": 160, "interpolation": "nearest"},
        {"input_size": 160, "crop_mode": "border", "crop_pct": 1.0},
        {"input_size": (3, 96, 128), "normalize": False},
        {"input_size": (3, 300, 100), "crop_mode": "squash"},
        {"input_size": 224, "crop_mode": "squash", "interpolation": "bicubic"},
        {"input_size": 384, "crop_mode": "squash", "crop_pct": 1.0},
        {"input_size": 100, "is_training": True, "no_aug": True, "use_prefetcher": True},
    ],
    ids=str,
)
def test_timm_evaluation(options):
    expected = each(timm.data.create_transform(**options), PHOTOS)
    torch.testing.assert_close(ua.create_transform(**options)(PHOTOS), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("options", [{}, {"normalize": False}], ids=str)
def test_timms_own_evaluation_transform_converts(options):
    theirs = timm.data.create_transform(160, **options)
    found = ua.from_torchvision(theirs)(PHOTOS)
    torch.testing.assert_close(found, each(theirs, PHOTOS), atol=1e-5, rtol=0)


def test_timms_training_objects_run_on_each_image_and_its_mixup_is_refused():
    theirs = timm.data.create_transform(32, is_training=True, auto_augment="rand-m9", re_prob=0.5)
    assert_alike(ua.from_torchvision(theirs), theirs, SMALL * 200)
    with pytest.raises(ValueError, match="our MixUp and CutMix"):
        ua.from_torchvision(timm.data.Mixup())


@pytest.mark.parametrize("backend", ["numba", "torch", "triton"])
@pytest.mark.parametrize(
    "options",
    [
        {"is_training": True, "auto_augment": "rand-m9-p1-n3", "interpolation": "nearest"},
        {"crop_mode": "border", "crop_pct": 1.0, "interpolation": "nearest"},
    ],
    ids=["policy", "border"],
)
def test_timms_fill_is_the_same_colour_on_floats(options, backend, device):
    images = torch.zeros(8, 3, 12, 20).byte().to(device if backend == "triton" else "cpu")
    whole, floats = (
        ua.create_transform(16, normalize=False, seed=0, backend=backend, **options)(own)
        for own in (images, images / 255)
    )
    assert (whole.movedim(1, -1).cpu() == torch.tensor([124, 116, 104])).all(-1).any()
    torch.testing.assert_close(floats, whole / 255)


def test_a_pretrained_model_gives_the_same_logits():
    try:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except (OSError, RuntimeError) as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    config = timm.data.resolve_data_config({}, model=model)
    found, expected = (
        ua.create_transform(**config)(PHOTOS),
        each(timm.data.create_transform(**config), PHOTOS),
    )
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(model(found), model(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        *({"auto_augment": own} for own in ("v0", "augmix-m5", "rand-m9-tweights")),
        *({name: 2} for name in ("naflex", "separate", "crop_border_pixels", "re_num_splits")),
        *({"train_crop_mode": "rkrc"}, {"interpolation": "lanczos"}, {"re_mode": "other"}),
    ],
    ids=str,
)
def test_what_timm_has_and_we_lack_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ua.create_transform(is_training=True, re_prob=0.5, **options)


def one_of_each(T):
    return [
        *(T.RandomCrop(30, 3, fill=9), T.RandomVerticalFlip(0.3), T.RandomInvert(), T.AugMix(5)),
        *(T.RandomSolarize(99), T.RandomPosterize(2), T.RandomEqualize(), T.RandomAutocontrast()),
        *(
            T.RandomAdjustSharpness(3),
            T.GaussianBlur((3, 9), (0.5, 3)),
            T.Grayscale(),
            T.RandAugment(1),
        ),
        T.AutoAugment(T.AutoAugmentPolicy.SVHN),
        T.RandomChoice([T.ColorJitter(0.5), T.RandomApply([T.Grayscale(3)], 0.7)], [0.3, 0.7]),
        T.Compose(
            [
                T.PILToTensor(),
                T.ConvertImageDtype(torch.float32),
                T.RandomErasing(0.9, ratio=(2, 4), value="random"),
            ]
        ),
    ]


@pytest.mark.parametrize(
    "number", range(len(one_of_each(v2))), ids=lambda n: type(one_of_each(v2)[n]).__name__
)
def test_each_transform_converts_and_draws_alike(number):
    theirs, pictures = one_of_each(v2)[number], [photo.resize((36, 32)) for photo in SMALL] * 300
    pasted, *converted = (
        ua.Compose([one_of_each(ua)[number]], seed=0),
        *(ua.from_torchvision(one_of_each(T)[number], seed=0) for T in (v1, v2)),
    )
    images = torch.stack(list(map(from_pillow, pictures)))
    found = pasted(images)
    assert all(found.equal(own(images)) for own in converted)
    # torchvision's AugMix truncates its sum, and ours rounds.
    expected = each(v2.Compose([theirs, v2.ToImage()]), pictures) + 0.4 * isinstance(
        theirs, v2.AugMix
    )
    assert distance(found.float(), expected) < 1


def test_erased_boxes_are_as_tall_as_torchvision_makes_them():
    boxes = ua.RandomErasing(1, (0.1, 0.1), (4, 4)).sample(torch.empty(9, 3, 100, 100)).values[:, 0]
    assert boxes[:, 2:].unique(dim=0).tolist() == [[63, 16]]


def test_noise_is_normal_and_independent():
    clips = ua.GaussianNoise(0.25, 2, clip=False, seed=0)(torch.zeros(4, 2, 3, 128, 128))
    assert stats.kstest(clips.flatten(), stats.norm(0.25, 2).cdf).pvalue > 1e-3
    for axis in range(5):
        pair = torch.stack([clips.flatten(), clips.roll(1, axis).flatten()])
        assert torch.corrcoef(pair)[0, 1].abs() < 0.01
    grey = torch.full((300, 3, 8, 8), 240, dtype=torch.uint8)
    assert distance(ua.GaussianNoise()(grey), v2.GaussianNoise()(grey)) < 1


def test_blur_and_conversions_equal_torchvision():
    images = mixed(5)
    for given, within in ((images, 1), (images / 255, 1e-6)):
        found, expected = (T.GaussianBlur((23, 5), 1.7).eval()(given) for T in (ua, v2))
        torch.testing.assert_close(found, expected, atol=within, rtol=0)
    for given in (images, torch.rand(2, 3, 64, 64)):
        for dtype in (torch.uint8, torch.float32, torch.float16, torch.bfloat16):
            assert ua.ToDtype(dtype, True)(given).equal(v2.ToDtype(dtype, True)(given))


def test_statistics_may_be_tensors():
    theirs, images = (
        v2.Normalize(torch.tensor([0.5, 0.4, 0.3]), torch.full((3,), 0.2)),
        mixed(2) / 255,
    )
    torch.testing.assert_close(ua.from_torchvision(theirs)(images), theirs(images))


def test_the_manual_lists_every_transform_of_torchvision():
    text = (Path(__file__).parents[2] / "docs/reference/torchvision.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?) \| (Yes|No)\b", text, re.MULTILINE)
    listed = {
        name: answer == "Yes" for names, answer in rows for name in re.findall(r"`(\w+)`", names)
    }
    names = [
        name
        for name, own in vars(v2).items()
        if isinstance(own, type) and issubclass(own, v2.Transform)
    ]
    assert {name: listed.get(name) for name in names} == {name: hasattr(ua, name) for name in names}
