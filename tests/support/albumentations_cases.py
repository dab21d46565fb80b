"""Arguments for each transform of `uniaug_gpu.albumentations`, and data to try them on."""

from typing import NamedTuple

import numpy as np

import uniaug_gpu.albumentations as A
from uniaug_gpu.core.layout import read_steps
from uniaug_gpu.pictures import photo_crops
from uniaug_gpu.runtime.declarations import Declaration


class Fixed(NamedTuple):
    """Arguments that leave nothing to draw, and how far we may be from Albumentations' levels."""

    name: str
    arguments: dict
    most: float = 0
    mean: float = 1
    edge: bool = False  # OpenCV blends an image's edge with the fill, so that is not compared
    points: float = 1e-3  # pixels


def warp(name, most=1, **more):
    bounds = {key: more.pop(key) for key in ("mean", "points") if key in more}
    return Fixed(name, more, most, edge=more.get("border_mode", 0) == 0, **bounds)


def same(value):
    return value, value


SKEWED = {"scale": {"x": 1.2, "y": 0.8}, "rotate": 21, "shear": {"x": 9, "y": -4}}
HSV = {"hue_shift_limit": same(-13.4), "sat_shift_limit": same(21.7), "val_shift_limit": same(-9.6)}
STRAIGHT = {"allow_shifted": False, "angle_range": same(33), "direction_range": same(-0.3)}
UNCHANGED = {"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}
FIXED = [
    *(Fixed(name, {}) for name in ("NoOp", "HorizontalFlip", "VerticalFlip", "Transpose")),
    warp("Rotate", limit=same(33), fill=9.0, fill_mask=7),
    warp("Rotate", limit=same(-100), border_mode=4),
    warp("Rotate", 14, limit=same(33), interpolation=2),
    warp("Affine", **SKEWED, translate_percent={"x": -0.11, "y": 0.2}),
    warp("Affine", scale=0.7, keep_ratio=True, translate_px={"x": -5, "y": 3}, border_mode=1),
    warp("ShiftScaleRotate", shift_limit=same(0.1), scale_limit=same(0.2), rotate_limit=same(-9)),
    warp("GridDistortion", distort_limit=same(0.2), num_steps=4, points=4),
    warp("GridDistortion", distort_limit=same(-0.2), normalized=False, points=4),
    warp("OpticalDistortion", distort_limit=same(0.4), points=4),
    warp("OpticalDistortion", distort_limit=same(-0.3), mode="fisheye", points=4),
    Fixed("Resize", {"height": 41, "width": 150}, 1),
    Fixed("Resize", {"height": 99, "width": 50, "interpolation": 0}),
    Fixed("Resize", {"height": 99, "width": 50, "interpolation": 2}, 4),
    Fixed("LongestMaxSize", {"max_size": 57}, 1, points=0.5),
    Fixed("LongestMaxSize", {"max_size_hw": (None, 144)}, 1),
    Fixed("SmallestMaxSize", {"max_size": 36}, 1),
    Fixed("RandomScale", {"scale_limit": same(0.25)}, 1),
    Fixed("Pad", {"padding": (1, 2, 3, 4), "fill": 0.5, "fill_mask": 3}),
    Fixed("Pad", {"padding": (9, 2), "border_mode": 2}),
    Fixed("PadIfNeeded", {"min_height": 91, "min_width": 50}),
    Fixed("PadIfNeeded", {"min_height": 91, "min_width": 101, "position": "top_right"}),
    Fixed("PadIfNeeded", {"min_height": None, "min_width": 99, "pad_height_divisor": 25}),
    Fixed("Crop", {"x_min": 9, "y_min": 4, "x_max": 50, "y_max": 61}),
    Fixed("CenterCrop", {"height": 41, "width": 33}),
    Fixed("CenterCrop", {"height": 81, "width": 61, "pad_if_needed": True}),
    Fixed("RandomResizedCrop", {"size": (50, 60), "scale": same(1), "ratio": same(4 / 3)}, 1),
    Fixed(
        "RandomBrightnessContrast", {"brightness_limit": same(0.13), "contrast_limit": same(-0.27)}
    ),
    Fixed(
        "RandomBrightnessContrast",
        {"brightness_limit": same(0.3), "contrast_limit": 0, "brightness_by_max": False},
    ),
    Fixed(
        "RandomBrightnessContrast",
        {"brightness_limit": same(0.13), "contrast_limit": same(0.5), "ensure_safe_range": True},
        1,
    ),
    Fixed("RandomGamma", {"gamma_limit": same(73)}),
    Fixed("HueSaturationValue", HSV, 1),
    Fixed(
        "RGBShift",
        {"r_shift_limit": same(9.5), "g_shift_limit": same(-0.1), "b_shift_limit": same(-20)},
        1,
    ),
    Fixed("ColorJitter", UNCHANGED | {"brightness": same(1.3)}, 1),
    Fixed("ColorJitter", UNCHANGED | {"contrast": same(0.6)}, 1),
    Fixed("ColorJitter", UNCHANGED | {"saturation": same(1.5)}, 1),
    Fixed("ColorJitter", UNCHANGED | {"hue": same(0.2)}, 9),
    Fixed("CLAHE", {"clip_limit": same(3)}, 7, 0.2),
    Fixed("CLAHE", {"clip_limit": same(2), "tile_grid_size": (5, 3)}, 7, 0.2),
    Fixed("Equalize", {}),
    Fixed("Equalize", {"by_channels": False}, 1),
    Fixed("Equalize", {"mode": "pil"}, 30, 13),
    Fixed("Solarize", {}),
    Fixed("Posterize", {"num_bits": 3}),
    Fixed("InvertImg", {}),
    *(
        Fixed("ToGray", {"method": way}, 1)
        for way in ("weighted_average", "from_lab", "desaturation")
    ),
    Fixed("ToGray", {"method": "average", "num_output_channels": 1}, 1),
    Fixed("ToGray", {"method": "max"}),
    Fixed("ToSepia", {}, 1),
    Fixed("RandomToneCurve", {"scale": 0}, 1),
    Fixed("Blur", {"blur_limit": same(5)}, 1),
    Fixed("GaussianBlur", {"sigma_limit": same(1.7)}, 1),
    Fixed("GaussianBlur", {"sigma_limit": same(3), "blur_limit": same(4)}, 1),
    Fixed("MotionBlur", {"blur_limit": same(9), **STRAIGHT}, 1),
    *(Fixed("MedianBlur", {"blur_limit": same(side)}) for side in (3, 7)),
    *(
        Fixed("Defocus", {"radius": same(radius), "alias_blur": same(0.45)}, 1)
        for radius in (3, 8, 9)
    ),
    Fixed("Sharpen", {"alpha": same(0.3), "lightness": same(0.7)}, 1),
    Fixed("Emboss", {"alpha": same(0.3), "strength": same(0.7)}, 1),
    Fixed("UnsharpMask", {"blur_limit": same(7), "alpha": same(0.5)}, 1),
    Fixed("UnsharpMask", {"blur_limit": same(11), "alpha": same(0.9), "threshold": 3}, 1),
    Fixed("Morphological", {}, points=None),
    Fixed("Morphological", {"scale": (7, 4), "operation": "erosion"}, points=None),
    Fixed("Downscale", {"scale_range": same(0.37)}),
    *(Fixed("ImageCompression", {"quality_range": same(quality)}) for quality in (4, 60, 100)),
    Fixed("GaussNoise", {"std_range": same(0), "mean_range": same(0.1)}),
    Fixed("MultiplicativeNoise", {"multiplier": same(1.13)}, 1),
    Fixed(
        "GridDropout",
        {"random_offset": False, "holes_number_xy": (3, 4), "shift_xy": (2, 5), "fill_mask": 9},
        points=1.001,
    ),
    Fixed("Normalize", {"mean": 0.4, "std": 0.2, "max_pixel_value": 200}),
    Fixed("ToFloat", {}),
    Fixed("ToFloat", {"max_value": 100}),
]
DRAWN = [
    *((name, {}) for name in ("RandomRotate90", "D4", "Rotate", "ShiftScaleRotate", "Perspective")),
    (
        "Affine",
        {"scale": (0.3, 1.2), "balanced_scale": True, "translate_px": (-4, 9), "shear": (-9, 9)},
    ),
    ("Affine", {"scale": (0.5, 2), "balanced_scale": True, "keep_ratio": True}),
    ("ElasticTransform", {"alpha": 200, "sigma": 3, "border_mode": 4}),
    (
        "ElasticTransform",
        {
            "alpha": 90,
            "sigma": 3,
            "noise_distribution": "uniform",
            "same_dxdy": True,
            "border_mode": 4,
        },
    ),
    ("GridDistortion", {}),
    ("OpticalDistortion", {"distort_limit": 0.5}),
    ("LongestMaxSize", {"max_size": [40, 50, 90]}),
    ("RandomScale", {"scale_limit": 0.5}),
    ("PadIfNeeded", {"min_height": 99, "min_width": 120, "position": "random"}),
    ("RandomCrop", {"height": 40, "width": 110, "pad_if_needed": True}),
    ("RandomResizedCrop", {"size": (40, 50)}),
    ("RandomSizedCrop", {"min_max_height": (20, 60), "size": (40, 50), "w2h_ratio": 1.3}),
    ("BBoxSafeRandomCrop", {"erosion_rate": 0.3}),
    ("RandomSizedBBoxSafeCrop", {"height": 40, "width": 50}),
    ("CropNonEmptyMaskIfExists", {"height": 20, "width": 30, "ignore_values": [2]}),
    *((name, {}) for name in ("RandomBrightnessContrast", "RandomGamma", "HueSaturationValue")),
    *((name, {}) for name in ("RGBShift", "ColorJitter", "CLAHE", "ChannelShuffle")),
    ("Solarize", {"threshold_range": (0.2, 0.9)}),
    ("Posterize", {"num_bits": [(1, 3), (5, 5), (2, 7)]}),
    ("ChannelDropout", {"channel_drop_range": (1, 2)}),
    ("RandomToneCurve", {"scale": 0.3, "per_channel": True}),
    *((name, {}) for name in ("Blur", "GaussianBlur", "MotionBlur", "MedianBlur", "Defocus")),
    *((name, {}) for name in ("Sharpen", "Emboss", "UnsharpMask")),
    ("Downscale", {"scale_range": (0.2, 0.8)}),
    ("ImageCompression", {"quality_range": (5, 60)}),
    ("GaussNoise", {}),
    ("GaussNoise", {"per_channel": False, "noise_scale_factor": 0.3, "mean_range": (-0.1, 0.2)}),
    ("ISONoise", {"intensity": (0.1, 1.5)}),
    ("MultiplicativeNoise", {"per_channel": True}),
    ("MultiplicativeNoise", {"elementwise": True, "multiplier": (0.5, 1.5)}),
    ("CoarseDropout", {"num_holes_range": (1, 5), "fill_mask": 0}),
    (
        "CoarseDropout",
        {"hole_height_range": (5, 30), "hole_width_range": (9, 20), "fill": "random"},
    ),
    ("CoarseDropout", {"fill": "random_uniform"}),
    ("GridDropout", {"unit_size_range": (8, 30), "fill": (1, 200, 3)}),
    ("PixelDropout", {"dropout_prob": 0.1, "drop_value": None}),
    ("PixelDropout", {"per_channel": True}),
]
BOXES = [[10.0, 8.0, 40.0, 30.0], [50.5, 30.25, 85.0, 60.0]]
KEYPOINTS = [[20.0, 15.0], [60.0, 40.0], [45.0, 55.0]]


def photograph(size=(72, 96), seed=3):
    return photo_crops(1, 3, size, seed)[0].permute(1, 2, 0).contiguous().numpy()


def painted(size=(72, 96)):
    """A mask with a label for each of the boxes."""
    mask = np.zeros(size, np.uint8)
    for label, box in enumerate(BOXES, 1):
        left, top, right, bottom = map(int, box)
        mask[top:bottom, left:right] = label
    return mask


def name_of(case):
    return case[0]


def ours(case):
    return getattr(A, case[0])(**case[1], p=1)


def steps_in(module):
    text = Declaration.of(module._declared).step
    own = read_steps(text) if text else ()
    return [*own, *(step for child in module._steps() for step in steps_in(child))]


def steps_in_cases():
    return [step for case in FIXED + DRAWN for step in steps_in(ours(case).batched())]
