"""A palette image is a mask of labels or a picture, by the pipeline and never by its neighbours."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1

import uniaug_gpu as ua
from support.images import MEAN, STD, mixed
from uniaug_gpu.reference import to_pillow

PICTURE = to_pillow(mixed(1, 3, (24, 30))[0])
LABELS = (mixed(2, 1, (24, 30))[1, 0] > 127).byte() * 15
MASK = Image.fromarray(LABELS.numpy())
MASK.putpalette(list(range(255, 0, -1)) * 3)
BITS = Image.fromarray(LABELS.numpy() > 0)


def gif(**options):
    file = io.BytesIO()
    PICTURE.save(file, "GIF", **options)
    return Image.open(file)


@pytest.mark.parametrize(
    "step",
    [
        v1.Resize((40, 50)),
        v1.RandomRotation((20, 20), v1.InterpolationMode.BICUBIC),
        v1.RandomChoice([v1.CenterCrop(9), v1.Resize((9, 9))], [0, 1]),
    ],
    ids=["resize", "rotation", "fork"],
)
@pytest.mark.parametrize("mask", [MASK, BITS], ids=["palette", "1 bit"])
def test_geometry_alone_keeps_the_labels_as_torchvision_does(step, mask):
    theirs = v1.Compose([step, v1.ToTensor()])
    ours, expected = ua.from_torchvision(theirs), theirs(mask)
    assert torch.equal(ours(mask), expected)
    assert torch.equal(ours(ua.collate([mask, mask]))[1], expected)


@pytest.mark.parametrize("batched", [list, ua.collate])
@pytest.mark.parametrize("neighbour", [None, "RGB", "L", "1", "P"])
def test_a_step_on_colours_gets_the_colours(neighbour, batched):
    pipeline = ua.Compose([ua.Resize((12, 12)), ua.Normalize(MEAN, STD)])
    images = [gif(), *([PICTURE.convert(neighbour)] if neighbour else [])]
    expected = pipeline([image.convert("RGB") for image in images])
    assert torch.equal(pipeline(batched(images)), expected)
    assert torch.equal(pipeline(images[0]), expected[0])


def test_a_transparent_colour_is_white_alone_too():
    image, invert = gif(transparency=3), ua.RandomInvert(1)
    assert torch.equal(invert(image), invert([image, PICTURE])[0])


@pytest.mark.parametrize("neighbour", [MASK, BITS, MASK.convert("1").convert("L")])
def test_collated_masks_keep_their_labels_beside_any_other(neighbour):
    images, masks = ua.collate([(PICTURE, mask) for mask in (MASK, BITS, neighbour)])
    for found in (masks, ua.CenterCrop((24, 30))(images, masks=masks)[1]):
        assert torch.equal(found[0][0], LABELS)
        assert torch.equal(found[1][0], LABELS // 15)


def test_the_users_code_gets_the_palette_with_the_indices():
    theirs = v1.Compose(
        [v1.CenterCrop(9), lambda image: image.convert("RGB"), np.array, v1.ToTensor()]
    )
    assert torch.equal(ua.from_torchvision(theirs)(MASK), theirs(MASK))
