"""Each transform beside Albumentations 2.0.8's. The porting guide states these bounds."""

import inspect

import albumentations as original
import numpy as np
import pytest
import torch
from scipy import ndimage, stats

import uniaug_gpu.albumentations as A
from support.albumentations_cases import (
    BOXES,
    DRAWN,
    FIXED,
    KEYPOINTS,
    name_of,
    painted,
    photograph,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
IMAGE = photograph()
FORMS = {"rgb": IMAGE, "float": (IMAGE / 255).astype(np.float32), "grey": IMAGE[..., 1].copy()}
POINTS = {"bboxes": BOXES, "labels": ["cat", "dog"], "keypoints": KEYPOINTS, "parts": [4, 5, 6]}


def pipeline(library, name, arguments, has_points=True, p=1):
    params = library.BboxParams("pascal_voc", ["labels"]), library.KeypointParams("xy", ["parts"])
    transforms = [getattr(library, name)(**arguments, p=p)]
    return library.Compose(transforms, *(params if has_points else ()), seed=1)


@pytest.mark.parametrize("name", [name for name in A.__all__ if name != "BasicTransform"])
def test_the_arguments_and_defaults_are_the_same(name):
    def signature(library):
        thing = getattr(library, name)
        parameters = inspect.signature(
            thing.__init__ if inspect.isclass(thing) else thing
        ).parameters
        return [(each.name, each.default) for each in parameters.values()]

    if name == "Downscale":  # its default is a dict, which a dataclass makes anew
        assert A.Downscale().interpolation_pair == dict(signature(original))["interpolation_pair"]
    elif name != "BaseCompose":
        assert signature(A) == signature(original)


def test_every_transform_has_a_case():
    from uniaug_gpu.albumentations.base import BuiltIn

    built_in = {name for name in A.__all__ if BuiltIn in getattr(getattr(A, name), "__mro__", ())}
    assert built_in - set(map(name_of, FIXED + DRAWN)) == {"FromFloat", "ToTensorV2"}


def away_from_the_edge(case):
    white = np.ones(IMAGE.shape[:2], np.float32)
    shown = getattr(original, case.name)(**case.arguments | {"fill": 0.0}, p=1)(image=white)
    return ndimage.binary_erosion(abs(shown["image"] - 1) < 1e-4)


@pytest.mark.parametrize("case", FIXED, ids=name_of)
def test_fixed_parameters(case):
    has_points = case.points is not None and case.arguments.get("border_mode", 0) < 2
    for form, image in FORMS.items():
        data = {"image": image, "mask": painted(), **(POINTS if has_points else {})}
        found, expected = (pipeline(each, *case[:2], has_points)(**data) for each in (A, original))
        ours, theirs = found["image"], expected["image"]
        assert (ours.shape, ours.dtype, ours.flags.c_contiguous) == (
            theirs.shape,
            theirs.dtype,
            True,
        )
        errors = abs(ours.astype(float) - theirs) * (1 if ours.dtype == np.uint8 else 255)
        errors = errors[away_from_the_edge(case)] if case.edge else errors
        assert errors.max() <= case.most + 1e-3, form
        assert errors.mean() <= case.mean, form
        assert (found["mask"] != expected["mask"]).sum() <= case.edge  # a tie between two pixels
    for name in ("bboxes", "keypoints") if has_points else ():
        np.testing.assert_allclose(found[name], expected[name], atol=case.points, rtol=0)
        assert (found["labels"], found["parts"]) == (expected["labels"], expected["parts"])


def features(result):
    """What a draw may change: the size, the colours, the sharpness, and where the targets lie."""
    image, mask = result["image"].astype(float), result["mask"]
    slopes = [abs(np.diff(image, axis=axis)).mean() for axis in (0, 1)]
    change = abs(image - IMAGE).mean() if image.shape == IMAGE.shape else 0
    centre = ndimage.center_of_mass(mask > 0) if mask.any() else (0, 0)
    colours = *image.mean((0, 1)), image.std(), *slopes, change
    return [
        *colours,
        *image.shape[:2],
        mask.astype(bool).sum(),
        *centre,
        len(result.get("bboxes", ())),
    ]


def are_alike(ours, theirs, slack):
    """By Kolmogorov and Smirnov's test, after each feature's rounding is allowed for."""
    return all(
        min(
            stats.ks_2samp(first + allowed, second, alternative="greater", method="asymp").pvalue,
            stats.ks_2samp(first - allowed, second, alternative="less", method="asymp").pvalue,
        )
        > 1e-4
        for first, second, allowed in zip(
            np.transpose(ours), np.transpose(theirs), slack, strict=True
        )
    )


SLACK = [0.6] * 3 + [0.3, 0.15, 0.15, 0.3, 0, 0, 2, 0.05, 0.05, 0]


@pytest.mark.parametrize("case", DRAWN, ids=name_of)
def test_drawn_parameters(case):
    has_points = "BBox" in case[0] or case[0] in ("Perspective", "CoarseDropout", "RandomCrop")
    data = {"image": IMAGE, "mask": painted(), **(POINTS if has_points else {})}
    both = [pipeline(library, *case, has_points) for library in (A, original)]
    ours, theirs = ([features(each(**data)) for _ in range(300)] for each in both)
    slack = np.array(SLACK)
    if case[0] == "ElasticTransform":  # whose pictures change up to 5% more, by the edges
        slack[6] = 0.05 * np.mean(theirs, 0)[6]
    assert are_alike(ours, theirs, slack)


@pytest.mark.parametrize("arguments", [{"sigma": 50}, {"sigma": 20, "approximate": True}], ids=str)
def test_a_wide_elastic_field_moves_pixels_as_far(arguments):
    """Albumentations' is rougher where its kernel is cut off, and at the image's edges."""
    places = np.indices((128, 128), np.float32).transpose(1, 2, 0).copy()

    def spread(library):
        elastic = pipeline(
            library, "ElasticTransform", arguments | {"alpha": 50, "border_mode": 1}, False
        )
        return np.std([elastic(image=places)["image"] - places for _ in range(150)])

    assert spread(A) == pytest.approx(spread(original), rel=0.15)


def test_the_comparison_notices_another_range():
    data = {"image": IMAGE, "mask": painted()}
    both = (
        pipeline(A, "Rotate", {"limit": 20}, False),
        pipeline(original, "Rotate", {"limit": 30}, False),
    )
    assert not are_alike(*([features(each(**data)) for _ in range(300)] for each in both), SLACK)


def test_a_perspective_moves_pixels_and_points_as_the_original_would(monkeypatch):
    """The original is given the matrix that our keypoints went through."""
    import cv2

    corners = np.array([[30.0, 20], [60, 22], [62, 50], [28, 48]], np.float32)
    data = {"image": IMAGE, "bboxes": [[35.0, 25, 55, 45]], "labels": [1], "parts": [0] * 4}
    found = pipeline(A, "Perspective", {"scale": (0.03, 0.03)})(**data, keypoints=corners)
    matrix = cv2.getPerspectiveTransform(corners, found["keypoints"])
    drawn = {"matrix": matrix, "matrix_bbox": matrix, "max_height": 72, "max_width": 96}
    monkeypatch.setattr(
        original.Perspective, "get_params_dependent_on_data", lambda *_, **__: drawn
    )
    expected = pipeline(original, "Perspective", {})(**data, keypoints=corners)
    assert abs(found["image"].astype(int) - expected["image"])[2:-2, 2:-2].max() <= 1
    np.testing.assert_allclose(found["bboxes"], expected["bboxes"], atol=1e-3)


@pytest.mark.parametrize("arguments", [{}, {"dtype": "uint16"}, {"max_value": 99}], ids=str)
def test_from_float(arguments):
    image = np.random.default_rng(0).uniform(-0.1, 1.1, (9, 11, 3)).astype(np.float32)
    ours, theirs = (each.FromFloat(**arguments)(image=image)["image"] for each in (A, original))
    np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("transposes", [False, True])
def test_tensors(transposes):
    data = {"image": IMAGE, "mask": IMAGE[..., :2] // 99, "masks": np.stack([painted()] * 2)}
    ours, theirs = (
        each.Compose([each.Normalize(), each.ToTensorV2(transposes)])(**data)
        for each in (A, original)
    )
    torch.testing.assert_close(ours, theirs)
    assert ours["image"].is_contiguous()


def containers(library):
    invert, flip = library.InvertImg(p=0.2), library.HorizontalFlip(p=0.6)
    small = library.Resize(30, 40, p=0.4)
    return [
        library.OneOf([invert, flip, library.NoOp(p=0.1)], p=0.7),
        library.OneOf([library.Sequential([invert, flip], p=0.9), small], p=0.7),
        library.SomeOf([invert, library.NoOp(), flip, library.VerticalFlip(p=1)], 2, p=0.8),
        library.SomeOf([small, invert, flip], 2),
        library.OneOrOther(invert, flip, p=0.3),
        library.Compose([invert, library.Sequential([flip, library.VerticalFlip()])], p=0.6),
    ]


@pytest.mark.parametrize("has_points", [False, True], ids=["fused", "one by one"])
@pytest.mark.parametrize("number", range(6))
def test_containers_apply_their_transforms_as_often(number, has_points):
    data = {"image": IMAGE, "mask": painted(), **({"bboxes": BOXES} if has_points else {})}
    both = [
        library.Compose([containers(library)[number]], library.BboxParams("pascal_voc"), seed=2)
        for library in (A, original)
    ]
    assert are_alike(*([features(each(**data)) for _ in range(600)] for each in both), SLACK)


FILTERS = [
    *({}, {"min_area": 400}, {"min_visibility": 0.6}, {"min_width": 20}, {"min_height": 14}),
    *({"max_accept_ratio": 1.6}, {"min_visibility": 0.6, "check_each_transform": False}),
    *({"clip": True}, {"clip": True, "filter_invalid_bboxes": True}),
]


@pytest.mark.parametrize("form", ["pascal_voc", "coco", "yolo", "albumentations"])
@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_boxes_and_labels_through_a_pipeline(form, options):
    random, size = np.random.default_rng(0), IMAGE.shape[:2]
    low = random.uniform(0, 0.6, (40, 2))
    corners = np.hstack(
        [low, low + random.uniform(0.02, 0.6 if "clip" in options else 0.4, (40, 2))]
    )
    boxes = np.column_stack([A.BboxParams(form).in_format(corners, size), np.arange(40)])
    data = {
        "image": IMAGE,
        "bboxes": boxes,
        "names": [f"n{n}" for n in range(40)],
        "ids": np.arange(40),
    }
    data |= {"keypoints": [(y, x, 7) for x, y in low * 100], "parts": list(range(40))}

    def result(library):
        steps = [library.Crop(11, 5, 90, 66), library.Rotate((20, 20), p=1), library.Transpose(p=1)]
        steps += [
            library.Resize(99, 50),
            library.Affine(rotate=-30, scale=1.2, p=1),
            library.Pad(9),
        ]
        params = library.BboxParams(form, ["names", "ids"], **options)
        return library.Compose(steps, params, library.KeypointParams("yx", ["parts"]))(**data)

    ours, theirs = result(A), result(original)
    assert 0 < len(ours["names"]) < 40
    assert (ours["names"], ours["parts"]) == (theirs["names"], theirs["parts"])
    for name in ("bboxes", "ids", "keypoints"):
        assert type(ours[name]) is type(theirs[name])
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-3)
