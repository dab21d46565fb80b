"""Pipelines in the manner of seven public ones, for Albumentations or for our port of it."""


def segmentation(A):
    return A.Compose(
        [
            A.HorizontalFlip(p=0.5),
            A.ShiftScaleRotate(
                scale_limit=0.5, rotate_limit=0, shift_limit=0.1, p=1, border_mode=0
            ),
            A.PadIfNeeded(min_height=80, min_width=80),
            A.RandomCrop(height=80, width=80),
            A.GaussNoise(p=0.2),
            A.Perspective(p=0.5),
            A.OneOf([A.CLAHE(p=1), A.RandomBrightnessContrast(p=1), A.RandomGamma(p=1)], p=0.9),
            A.OneOf([A.Sharpen(p=1), A.Blur(blur_limit=3, p=1), A.MotionBlur(3, p=1)], p=0.9),
            A.OneOf([A.RandomBrightnessContrast(p=1), A.HueSaturationValue(p=1)], p=0.9),
        ]
    )


def melanoma(A):
    from uniaug_gpu.benchmarks.rivals.ported import melanoma

    return melanoma(A, 64)


def kidneys(A):
    holes = {"hole_height_range": (4, 12), "hole_width_range": (4, 12)}
    return A.Compose(
        [
            A.RandomRotate90(p=1),
            A.VerticalFlip(),
            A.ShiftScaleRotate(0, (-0.2, 0.2), (-30, 30), interpolation=1, border_mode=0),
            A.GaussNoise(std_range=(0, 0.03)),
            A.GaussianBlur(blur_limit=(3, 7)),
            A.RandomBrightnessContrast(0.35, 0.5, brightness_by_max=True),
            A.HueSaturationValue(30, 30, 0),
            A.CoarseDropout((1, 2), **holes, fill=0, fill_mask=0),
            A.Resize(64, 64),
            A.Normalize(),
            A.ToTensorV2(),
        ]
    )


def buildings(A):
    return A.Compose(
        [
            A.CropNonEmptyMaskIfExists(48, 48),
            A.D4(),
            A.Rotate(limit=10, border_mode=4),
            A.OneOf([A.RGBShift(), A.RandomGamma(), A.RandomBrightnessContrast()]),
            A.GaussNoise((0.01, 0.05)),
        ],
        additional_targets={"after": "image"},
    )


def deepfakes(A):
    return A.Compose(
        [
            A.ImageCompression(quality_range=(60, 100)),
            A.GaussNoise(p=0.1),
            A.GaussianBlur(blur_limit=3, p=0.05),
            A.HorizontalFlip(),
            A.OneOf([A.LongestMaxSize(64, interpolation=way) for way in (1, 2)], p=1),
            A.PadIfNeeded(64, 64, border_mode=0),
            A.OneOf([A.RandomBrightnessContrast(), A.HueSaturationValue()], p=0.7),
            A.ToGray(p=0.2),
            A.ShiftScaleRotate(0.1, 0.2, 10, border_mode=0),
        ]
    )


def documents(A):
    white = (255, 255, 255)
    ink = [A.Morphological((2, 3), "erosion"), A.Morphological((2, 3), "dilation")]
    return A.Compose(
        [
            A.OneOf(ink, p=0.2),
            A.Affine(shear={"x": (0, 3), "y": (-3, 0)}, fill=white, p=0.3),
            A.ShiftScaleRotate(
                shift_limit_x=(0, 0.04), rotate_limit=2, interpolation=2, fill=white
            ),
            A.GridDistortion(distort_limit=0.05, border_mode=0, interpolation=2, fill=white),
            A.Compose(
                [
                    A.Affine(translate_px=(0, 5), fill=white, p=1),
                    A.ElasticTransform(alpha=50, sigma=12, border_mode=0, fill=white, p=1),
                ],
                p=0.4,
            ),
            A.RandomBrightnessContrast(0.1, 0.1, True),
            A.ImageCompression(quality_range=(95, 100)),
            A.GaussNoise((0.01, 0.02)),
            A.GaussianBlur((3, 3)),
            A.Normalize(),
            A.ToTensorV2(),
        ]
    )


def detection(A):
    blurs = [
        A.Blur(blur_limit=7),
        A.MotionBlur(blur_limit=7),
        A.Defocus((1, 5), (0.1, 0.25), p=0.1),
    ]
    return A.Compose(
        [
            A.Compose(
                [A.SmallestMaxSize(64, p=1.0), A.RandomSizedBBoxSafeCrop(64, 64, p=1.0)], p=0.2
            ),
            A.OneOf(blurs, p=0.1),
            A.Perspective(p=0.1),
            A.HorizontalFlip(p=0.5),
            A.RandomBrightnessContrast(p=0.5),
            A.HueSaturationValue(p=0.1),
        ],
        bbox_params=A.BboxParams(format="coco", label_fields=["category"], clip=True, min_area=25),
    )


ALL = segmentation, melanoma, kidneys, buildings, deepfakes, documents, detection
