"""torchvision's pipelines, converted or listed in ours, against torchvision itself."""

import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

import uniaug_gpu as ua
from support.images import mixed
from uniaug_gpu.reference import from_pillow, to_pillow

PICTURE = to_pillow(mixed(2, 3, (20, 26))[1])
CUBIC = v2.InterpolationMode.BICUBIC
# No argument has a symmetry that would hide a swap, and none leaves anything to chance.
LOPSIDED = {
    "crop, padded across": lambda T: T.RandomCrop((20, 42), padding=(8, 0)),
    "crop, four sides": lambda T: T.RandomCrop((29, 30), (1, 2, 3, 7), fill=(9, 99, 199)),
    "crop, reflected": lambda T: T.RandomCrop((29, 30), (1, 2, 3, 7), padding_mode="reflect"),
    "pad": lambda T: T.Pad((1, 2, 3, 7), (9, 99, 199)),
    "pad, two sides": lambda T: T.Pad((1, 5), padding_mode="edge"),
    "centre": lambda T: T.CenterCrop((7, 30)),
    "resize": lambda T: T.Resize((13, 9), CUBIC),
    "resize, limited": lambda T: T.Resize(14, max_size=16),
    "resized crop": lambda T: T.RandomResizedCrop((9, 13), (9, 9), (2, 3)),
    "flip": lambda T: T.RandomHorizontalFlip(1),
    "upside down": lambda T: T.RandomVerticalFlip(1),
    "rotation": lambda T: T.RandomRotation((25, 25), center=(3, 11), fill=(9, 99, 199)),
    "affine": lambda T: T.RandomAffine((25, 25), None, (0.8, 0.8), (5, 5, 17, 17), center=(3, 11)),
    "brightness": lambda T: T.ColorJitter(brightness=(1.3, 1.3)),
    "contrast": lambda T: T.ColorJitter(contrast=(1.3, 1.3)),
    "saturation": lambda T: T.ColorJitter(saturation=(1.3, 1.3)),
    "hue": lambda T: T.ColorJitter(hue=(0.2, 0.2)),
    "grey": lambda T: T.Grayscale(3),
    "posterize": lambda T: T.RandomPosterize(3, 1),
    "solarize": lambda T: T.RandomSolarize(77, 1),
    "sharpen": lambda T: T.RandomAdjustSharpness(1.7, 1),
    "choice": lambda T: T.RandomChoice([T.RandomInvert(1), T.RandomEqualize(1)], [0, 1]),
}


@pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("name", LOPSIDED)
def test_each_conversion_gives_torchvisions_pixels(name, T):
    theirs = LOPSIDED[name](T)
    assert torch.equal(ua.from_torchvision(theirs)(PICTURE), from_pillow(theirs(PICTURE)))


@pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])
def test_a_blur_keeps_its_width_and_height_apart(T):
    theirs = T.GaussianBlur((9, 3), 2.0)
    errors = ua.from_torchvision(theirs)(PICTURE).int() - from_pillow(theirs(PICTURE))
    assert errors.abs().max() <= 1
