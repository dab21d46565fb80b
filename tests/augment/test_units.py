"""Numbers that were probably meant in another unit get an error that names it."""

import json
import warnings

import pytest
import torch

import uniaug_gpu as ua
from support.images import MEAN, STD, mixed

LEVELS = [[("TranslateX", 0.9, 0.8), ("Posterize", 0.4, 0.7)], [("Equalize", 0.5, 0.3)]]
BINS = [[("Color", 0.4, 3), ("Rotate", 0.7, 9)], [("Solarize", 0.5, 2)]]
BYTES = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ua.SubPolicies(LEVELS), 'magnitudes="level"'),
        (lambda: ua.SubPolicies([[("invert", 1)] * 2]).set_policy(BINS), 'magnitudes="bin"'),
        (lambda: ua.SubPolicies([[("translate_y", 1, -10)]]), "translate_y=10 .* pixels"),
        (lambda: ua.UniformAugment(ranges={"translate_x": (-10, 10)}), "pixels"),
        (lambda: ua.UniformAugment(ranges={"shear_x": (-15, 15)}), "degrees"),
        (lambda: ua.UniformAugment(ranges={"solarize": (0, 1)}), "share of the range"),
        (lambda: ua.UniformAugment(ranges={"color": (50, 150)}), "percentage"),
        (lambda: ua.Normalize(*BYTES)(mixed(1)), "divide both by 255"),
        (lambda: ua.Normalize(*BYTES)(mixed(1) / 255), "divide both by 255"),
        (lambda: ua.Normalize(0, 255)(mixed(1)), "divide both by 255"),
        (lambda: ua.Compose([ua.RandAugment(), ua.Normalize(*BYTES)])(mixed(1) / 255), "255"),
        (lambda: ua.Normalize(MEAN, STD)(mixed(1).float()), "not scaled"),
        (lambda: ua.Normalize(MEAN, STD)(mixed(1).to(torch.uint16)), "not scaled"),
        (
            lambda: ua.Compose([ua.ToDtype(torch.half), ua.Normalize(MEAN, STD)])(mixed(1)),
            "scale=True",
        ),
        (lambda: ua.Compose([ua.Normalize(MEAN, STD), ua.GaussianNoise()])(mixed(1)), "clip=False"),
        (lambda: ua.GaussianNoise()(torch.tensor([0.5, -900]).view(2, 1, 1, 1)), "clip=False"),
        (lambda: ua.GaussianNoise()([torch.rand(1, 2, 2), 40 * torch.ones(1, 3, 3)]), "clip=False"),
    ],
)
def test_a_likely_unit_is_named(build, message):
    for _ in range(2):  # no cache may swallow it
        with pytest.raises(ValueError, match=message):
            build()


def test_the_right_units_pass():
    with warnings.catch_warnings(action="error"):
        for ranges in ua.RANGES.values():
            ua.UniformAugment(ranges=dict(ranges))
        ua.SubPolicies(LEVELS, magnitudes="level")
        ua.SubPolicies(BINS, magnitudes="bin")
        ua.SubPolicies([[("rotate", 1, 5), ("posterize", 1, 4)], [("color", 1, 0.5)]])
        assert ua.Normalize(MEAN, STD)(mixed(1)).std() > 0.1
        assert ua.Normalize(*BYTES)(mixed(1).float()).std() > 0.1
        assert ua.Normalize(0, 1)(mixed(1)).dtype == torch.float32
        assert ua.Normalize(*BYTES)(torch.eye(4).expand(3, 4, 4)).max() < 0  # a dark 0-255 image
        assert ua.Normalize(0.3, 0.5)(torch.rand(1, 8, 8) * 50).max() > 9  # heavy tails
        ua.SubPolicies([[("rotate", 1, 0.5)]], magnitudes="value")


def test_a_stored_policy_loads_whatever_its_units_look_like():
    stored = {"version": 1, "magnitudes": "value", "policy": [[["translate_x", 1, 10]]]}
    policy = ua.SubPolicies([[("invert", 1)]])
    policy.set_extra_state(json.dumps(stored))
    assert policy.policy == [[("translate_x", 1, 10)]]
