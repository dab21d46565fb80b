"""Small inputs that other libraries got wrong, with the values that are right."""

import pytest
import torch

LEVELS = [[0, 127, 128, 255]]


@pytest.mark.parametrize(
    ("image", "op", "expected"),
    [
        (LEVELS, ("posterize", 8), LEVELS),
        (LEVELS, ("posterize", 4), [[0, 112, 128, 240]]),
        (LEVELS, ("solarize", 256), LEVELS),
        (LEVELS, ("solarize", 128), [[0, 127, 127, 0]]),
        (LEVELS, ("solarize", 0), [[255, 128, 127, 0]]),
        ([[10, 20], [30, 40]], ("equalize",), [[10, 20], [30, 40]]),
        ([[100, 200]], ("contrast", 0.5), [[125, 175]]),
        ([[100, 200]], ("brightness", 0.5), [[50, 100]]),
        (
            torch.arange(1, 17).view(4, 4).tolist(),
            ("shear_x", 0.5),
            [[1, 2, 3, 4], [6, 7, 8, 0], [10, 11, 12, 0], [15, 16, 0, 0]],
        ),
    ],
)
def test_grey_values(path, image, op, expected):
    assert path.apply(torch.tensor([image], dtype=torch.uint8), [[op]]).tolist() == [expected]


def test_autocontrast_leaves_a_flat_channel(path):
    image = torch.tensor([[[77, 77]], [[10, 20]], [[0, 0]]], dtype=torch.uint8)
    assert path.apply(image, [[("autocontrast",)]]).tolist() == [[[77, 77]], [[0, 255]], [[0, 0]]]


def test_translation_is_a_share_of_its_own_side(path):
    images = torch.zeros(2, 1, 8, 16, dtype=torch.uint8)
    images[:, 0, 5, 9] = 1
    moved = path.apply(images, [[("translate_x", 0.25)], [("translate_y", 0.25)]])
    assert moved[:, 0].nonzero().tolist() == [[0, 5, 5], [1, 3, 9]]
