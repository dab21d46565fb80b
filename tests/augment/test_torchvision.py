"""The same pictures as torchvision.transforms.v2 gives on Pillow images, as often."""

import collections
import itertools
import math

import numpy as np
import pytest
import torch
from torchvision.transforms import AutoAugmentPolicy, InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import uniaug_gpu as ua
from support.draws import alike, blank, follows
from support.images import MEAN, STD, assert_same, mixed
from uniaug_gpu.reference import from_pillow, to_pillow

SIZE = 30, 44
PICTURE = (
    mixed(1, 3, SIZE)[0] // 4 * 3
    + torch.randint(64, (3, *SIZE), generator=torch.Generator().manual_seed(0))
).byte()
PICTURE[:, :6] = (torch.arange(6 * 44) % 256).view(6, 44)  # every level, to tell thresholds apart


def their_magnitudes(theirs, name, bins, place):
    """What torchvision passes to an op at one bin, for each sign."""
    table, signed = theirs._AUGMENTATION_SPACE[name]
    magnitudes = table(bins, *SIZE)
    magnitude = 0.0 if magnitudes is None else float(magnitudes[place])
    return [magnitude, -magnitude] if signed else [magnitude] * 2


def their_picture(theirs, chain):
    picture = to_pillow(PICTURE)
    for name, magnitude in chain:
        picture = theirs._apply_image_or_video_transform(
            picture, name, magnitude, theirs.interpolation, theirs._fill
        )
    return from_pillow(picture).contiguous().numpy().tobytes()


def our_pictures(ours, count):
    """The picture of each of `count` draws, working out each distinct row once."""
    rows = list(map(tuple, ours.sample(blank(count, SIZE)).tolist()))
    distinct = list(set(rows))
    images = ours(PICTURE.expand(len(distinct), -1, -1, -1), plan=ua.Plan.from_list(distinct))
    pictures = {row: i.numpy().tobytes() for row, i in zip(distinct, images, strict=True)}
    return [pictures[row] for row in rows]


def check_distribution(ours, theirs, chains, count):
    """`chains` is (chance, chain). Each of their pictures must be drawn, and no other."""
    chances = collections.Counter()
    for chance, chain in chains:
        if chance:
            chances[their_picture(theirs, chain)] += chance
    numbers = {picture: number for number, picture in enumerate(chances)}
    pictures, near = our_pictures(ours, count), {}
    if ours._step.bilinear:  # each is within a level of one of theirs
        levels = np.array([np.frombuffer(picture, np.uint8) for picture in numbers], int)
        for picture in set(pictures) - set(numbers):
            [near[picture]] = np.flatnonzero(abs(levels - list(picture)).max(1) <= 1)
    drawn = [numbers.get(picture, near.get(picture)) for picture in pictures]
    assert set(drawn) == set(numbers.values())
    follows(drawn, {numbers[picture]: chance for picture, chance in chances.items()})


def single_ops(theirs, bins, places):
    for name, place in itertools.product(theirs._AUGMENTATION_SPACE, places):
        yield from ((name, m) for m in their_magnitudes(theirs, name, bins, place))


@pytest.mark.parametrize(
    "arguments",
    [(), (10, InterpolationMode.NEAREST, (9, 99, 199)), (7, InterpolationMode.BILINEAR)],
)
def test_trivial_augment_wide_at_every_bin_and_sign(arguments):
    ours, theirs = ua.TrivialAugmentWide(*arguments, seed=0), v2.TrivialAugmentWide(*arguments)
    bins = theirs.num_magnitude_bins
    chains = [(1, [op]) for op in single_ops(theirs, bins, range(bins))]
    check_distribution(ours, theirs, chains, 30_000)


@pytest.mark.parametrize("magnitude", range(31))
def test_rand_augment_at_every_bin_and_sign(magnitude):
    ours, theirs = ua.RandAugment(1, magnitude, seed=magnitude), v2.RandAugment(1, magnitude)
    check_distribution(
        ours, theirs, [(1, [op]) for op in single_ops(theirs, 31, [magnitude])], 2000
    )


def test_rand_augments_pairs():
    ours, theirs = ua.RandAugment(seed=0), v2.RandAugment()
    pairs = itertools.product(single_ops(theirs, 31, [9]), repeat=2)
    check_distribution(ours, theirs, [(1, pair) for pair in pairs], 30_000)


@pytest.mark.parametrize("policy", AutoAugmentPolicy)
def test_auto_augment(policy):
    ours, theirs = ua.AutoAugment(policy, seed=0), v2.AutoAugment(policy)

    def outcomes(name, probability, place):
        magnitudes = their_magnitudes(theirs, name, 10, place)
        return [(1 - probability, [])] + [(probability / 2, [(name, m)]) for m in magnitudes]

    chains = [
        (p * q, first + second)
        for one, other in theirs._policies
        for (p, first), (q, second) in itertools.product(outcomes(*one), outcomes(*other))
    ]
    check_distribution(ours, theirs, chains, 100_000)


@pytest.mark.parametrize("side", [32, 224, 331, 662, 993])
def test_translations_are_their_whole_pixels(side):
    table, _ = v2.RandAugment._AUGMENTATION_SPACE["TranslateX"]
    for magnitude, pixels in enumerate(table(31, side, side).tolist()):
        rows = ua.RandAugment(1, magnitude, seed=0).sample(blank(300, (side, side))).tolist()
        drawn = {round(abs(row[0][1]) * side) for row in rows if row[0][0] == "translate_x"}
        assert drawn == {int(pixels)}


@pytest.mark.parametrize("size", [(32, 32), (20, 200), (375, 500)])
def test_resized_crop_boxes(size):
    ours = ua.RandomResizedCrop(8, seed=0).sample(blank(20_000, size)).values[:, 0]
    transform = v2.RandomResizedCrop(8)
    theirs = [transform.make_params([blank(1, size)]) for _ in range(2000)]
    for column, name in enumerate(("top", "left", "height", "width")):
        alike(ours[:, column], [box[name] for box in theirs])


def test_erased_boxes():
    plan = ua.RandomErasing(0.7, seed=0).sample(blank(20_000, SIZE))
    follows((plan.ops[:, 0] > 0).tolist(), {True: 0.7, False: 0.3})
    transform = v2.RandomErasing()
    theirs = [transform.make_params([blank(1, SIZE)]) for _ in range(3000)]
    for column, name in enumerate("ijhw"):
        alike(plan.values[plan.ops > 0][:, column], [box[name] for box in theirs])


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": (4, 5), "padding": 1, "fill": 7},
        {"size": 5, "padding": (2, 0, 1, 3), "padding_mode": "reflect"},
        {"size": 6, "padding": (2, 1), "padding_mode": "symmetric"},
        {"size": 6, "padding": 2, "padding_mode": "edge"},
        {"size": (7, 8), "pad_if_needed": True, "fill": (1, 2, 3)},
    ],
)
def test_random_crops(engine, arguments):
    image = torch.randperm(90).byte().view(3, 5, 6)
    theirs = v2.RandomCrop(**arguments)
    windows = {theirs(image).numpy().tobytes() for _ in range(600)}
    count = 12 if engine.interpreted else 3000
    ours = ua.RandomCrop(**arguments, seed=0, backend=engine.backend)
    found = ours(image.to(engine.device).expand(count, -1, -1, -1)).cpu()
    drawn = [window.numpy().tobytes() for window in found]
    assert set(drawn) <= windows
    if not engine.interpreted:
        follows(drawn, dict.fromkeys(windows, 1))


@pytest.mark.parametrize("size", [(4, 4), (5, 7), (9, 10), (12, 3), (13, 14)])
def test_centre_crops(engine, size):
    images = mixed(2, 3, (9, 10))
    found = ua.CenterCrop(size, backend=engine.backend)(images.to(engine.device))
    assert_same(found, F.center_crop(images, list(size)))


def test_colour_jitter(engine):
    images, jitter = mixed(4), ua.ColorJitter(0.4, 0.4, 0.4, 0.3, backend=engine.backend)
    plan = jitter.sample(images.to(engine.device))
    for image, found, row in zip(
        images, jitter(images.to(engine.device), plan=plan), plan.tolist(), strict=True
    ):
        picture = to_pillow(image)
        for name, value in row:
            name = {"color": "saturation", "adjust_hue": "hue"}.get(name, name)
            picture = getattr(F, f"adjust_{name}")(picture, value)
        assert torch.equal(found.cpu(), from_pillow(picture))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_normalize_takes_uint8(engine, dtype, layout):
    images = mixed(2)
    ours = ua.Normalize(MEAN, STD, dtype=dtype, memory_format=layout, backend=engine.backend)
    found = ours(images.to(engine.device))
    assert found.is_contiguous(memory_format=layout)
    expected = F.normalize(images.double() / 255, list(MEAN), list(STD))
    rounding = torch.finfo(dtype).eps * 2 ** math.floor(math.log2(expected.abs().max())) / 2
    assert_same(found.double(), expected, within=rounding + 4e-7)  # and two roundings in float32
    assert found.dtype == dtype


@pytest.mark.parametrize("mode", ["reflect", "symmetric"])
@pytest.mark.parametrize("size", [(7, 13), (1, 2)])
def test_padding_wider_than_the_image_is_numpys(engine, mode, size):
    images = mixed(2, 3, size)
    crop = ua.RandomCrop((23, 40), pad_if_needed=True, padding_mode=mode, backend=engine.backend)
    plan = crop.sample(images.to(engine.device))
    padded = torch.from_numpy(np.pad(images.numpy(), [(0, 0), (0, 0), (50, 50), (50, 50)], mode))
    corners = (50 + plan.values[:, 0, :2].int()).tolist()
    expected = [own[:, y : y + 23, x : x + 40] for own, (y, x) in zip(padded, corners, strict=True)]
    assert_same(crop(images.to(engine.device), plan=plan), torch.stack(expected))
