"""Statistics of the draws. Seeds are fixed, and a true distribution fails one time in 100,000."""

import collections
import itertools

import numpy as np
import pytest
import torch
from scipy import stats

import uniaug_gpu as ua
from support.draws import alike, blank, even, uniform
from support.images import MEAN, PAPER_OPS, STD
from uniaug_gpu.backends.host.draw import philox
from uniaug_gpu.core.ops import OPS


def test_philox_gives_its_published_test_vector():
    bits = philox(0, np.zeros((4, 1), np.uint64))[:, 0]
    assert bits.tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_uniform_augment_draws_ops_independently_and_applies_half():
    plan = ua.UniformAugment(seed=0).sample(blank(90_000))
    pairs = collections.Counter(map(tuple, plan.ops.tolist()))
    chances = {0: 1 / 2} | {OPS[name].code: 1 / 30 for name in PAPER_OPS}
    cells = list(itertools.product(chances, repeat=2))
    expected = [90_000 * chances[a] * chances[b] for a, b in cells]
    assert stats.chisquare([pairs[cell] for cell in cells], expected).pvalue > 1e-5


@pytest.mark.parametrize("ranges", ["narrow", "default", "wide"])
def test_uniform_augment_magnitudes_are_continuous_and_uniform(ranges):
    drawn = collections.defaultdict(list)
    for name, *values in itertools.chain(
        *ua.UniformAugment(ranges=ranges, seed=1).sample(blank(30_000)).tolist()
    ):
        drawn[name].append(values)
    assert set(drawn) == set(PAPER_OPS)
    for name, ends in ua.RANGES[ranges].items():
        values = np.array(drawn[name])
        assert values.shape[1] == (0 if ends is None else 3 if name == "cutout" else 1)
        if ends:
            uniform(values[:, 0], *ends)
            assert len(np.unique(values[:, 0])) > 0.99 * len(values)
    for centre in np.array(drawn["cutout"]).T[1:]:
        uniform(centre, 0, 1)
    assert abs(np.corrcoef(np.array(drawn["cutout"]).T) - np.eye(3)).max() < 0.1


def test_the_ranges_are_table_5():
    columns = ("shear_x", "translate_y", "rotate", "solarize", "posterize", "color", "cutout")
    assert [[ua.RANGES[n][op] for op in columns] for n in ("narrow", "default", "wide")] == [
        [(-0.15, 0.15), (-0.225, 0.225), (-15, 15), (0, 256), (6, 8), (0.5, 1.5), (0, 0.1)],
        [(-0.3, 0.3), (-0.45, 0.45), (-30, 30), (0, 256), (4, 8), (0.1, 1.9), (0, 0.2)],
        [(-0.9, 0.9), (-1, 1), (-90, 90), (0, 256), (2, 8), (0.01, 2), (0, 0.6)],
    ]


def test_a_table_of_the_users_own():
    policy = ua.UniformAugment(1, ranges={"rotate": (10, 20), "invert": None}, seed=0)
    rows = policy.sample(blank(8000)).tolist()
    even([row[0][0] for row in rows if row], ["rotate", "invert"])
    uniform([row[0][1] for row in rows if row and row[0][0] == "rotate"], 10, 20)


def test_neighbouring_images_and_calls_are_unrelated():
    policy = ua.TrivialAugmentWide(seed=0)
    first, second = (policy.sample(blank(20_000)).ops[:, 0].tolist() for _ in range(2))
    cells = list(itertools.product(set(first), repeat=2))
    even(list(zip(first[::2], first[1::2], strict=True)), cells)
    even(list(zip(first, second, strict=True)), cells)


@pytest.mark.parametrize("policy", [ua.TrivialAugment(seed=0), ua.TrivialAugmentWide(seed=0)])
def test_copies_of_one_image_get_each_of_14_ops_equally_often(policy):
    counts = collections.Counter(row[0][0] for row in policy.sample(blank(14_000)).tolist())
    assert set(counts) == {*PAPER_OPS, "identity"} - {"invert", "cutout"}
    assert all(870 < count < 1130 for count in counts.values())


@pytest.mark.parametrize(
    ("space", "shear", "pixels", "degrees", "factors", "bits"),
    [("standard", 0.3, 10, 30, (0.1, 1.9), 4), ("wide", 0.99, 32, 135, (0.01, 2), 6)],
)
def test_the_spaces_of_trivial_augments_authors(space, shear, pixels, degrees, factors, bits):
    def signed(magnitudes):
        return [sign * magnitude for magnitude in magnitudes for sign in (-1, 1)]

    bins = range(31)
    expected = {
        "shear_y": signed(shear * n / 30 for n in bins),
        "translate_x": signed(pixels * n // 30 / 64 for n in bins),
        "translate_y": signed(pixels * n // 30 / 128 for n in bins),
        "rotate": signed(degrees * n // 30 for n in bins),
        "sharpness": np.linspace(*factors, 31),
        "posterize": [8 - bits * n // 30 for n in bins],
        "solarize": [256 - 256 * n // 30 for n in bins],
    }
    rows = ua.TrivialAugment(space, seed=0).sample(blank(60_000, (128, 64))).tolist()
    for name, values in expected.items():
        drawn = [round(row[0][1], 5) + 0.0 for row in rows if row[0][0] == name]
        even(drawn, [round(float(np.float32(value)), 5) + 0.0 for value in values])


def test_crops_flips_and_cutout_are_uniform_and_independent():
    steps = [ua.RandomCrop(6, padding=(1, 2)), ua.RandomHorizontalFlip(), ua.Cutout(4)]
    rows = ua.Compose(steps, seed=0).sample(blank(30_000, (8, 8))).tolist()
    drawn = [(*crop[0][1:3], len(flip)) for crop, flip, _ in rows]
    even(drawn, list(itertools.product(range(-2, 5), range(-1, 4), (0, 1))))
    even([box[0][1:3] for _, _, box in rows], list(itertools.product(range(-2, 4), repeat=2)))


def test_colour_jitter_takes_every_order():
    rows = ua.ColorJitter(0.4, (0.5, 0.7), 2, 0.1, seed=0).sample(blank(12_000)).tolist()
    ranges = {"brightness": (0.6, 1.4), "contrast": (0.5, 0.7), "color": (0, 3)}
    ranges |= {"adjust_hue": (-0.1, 0.1)}
    even([tuple(name for name, _ in row) for row in rows], list(itertools.permutations(ranges)))
    for name, ends in ranges.items():
        uniform([dict(row)[name] for row in rows], *ends)


def test_lighting_has_the_colours_covariance():
    offsets = ua.PCALighting(seed=0).sample(blank(40_000)).values[:, 0, :3].double().numpy()
    axes = [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
    deviates = np.linalg.solve(np.array(axes) * [0.2175, 0.0188, 0.0045] * 0.1, offsets.T)
    assert abs(np.cov(deviates) - np.eye(3)).max() < 0.03
    for own in deviates:
        alike(own, np.random.default_rng(0).normal(size=40_000))


def every_kind_of_draw(backend):
    chains = [[("rotate", 0.5, 9), ("cutout", 0.9, 3)], [("translate_y", 1, 7)]]
    steps = [ua.RandomResizedCrop(24), ua.RandomVerticalFlip(0.3), ua.UniformAugment()]
    steps += [ua.TrivialAugmentWide(), ua.SubPolicies(chains, magnitudes="bin"), ua.RandAugment()]
    steps += [ua.SubPolicies(chains[::-1] * 2, magnitudes="bin"), ua.AutoAugment()]
    steps += [ua.ColorJitter(0.4, 0.4, hue=0.1), ua.RandomCrop(20, 3), ua.PCALighting()]
    steps += [ua.Normalize(MEAN, STD), ua.Cutout(5), ua.RandomErasing()]
    return ua.Compose(steps, seed=2**63 + 5, backend=backend)


def test_one_seed_gives_one_plan_on_every_back_end(engine):
    device, images = engine.device, blank(100 if engine.interpreted else 100_000, (30, 50))
    on_kernels, on_host = every_kind_of_draw(engine.backend), every_kind_of_draw("torch")
    for _ in range(2):
        found, expected = (
            on_kernels.sample(images[:1].to(device).expand_as(images)),
            on_host.sample(images),
        )
        assert torch.equal(found.ops.cpu(), expected.ops)
        assert torch.equal(found.values.cpu(), expected.values)
