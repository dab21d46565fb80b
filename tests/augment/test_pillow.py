"""Every back end and kernel path gives Pillow's bytes."""

import io
import itertools
import os
import pathlib

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import uniaug_gpu as ua
from support.images import PAPER_OPS, assert_same, entry, mixed, random_rows
from uniaug_gpu.pictures import photo_crops, read_picture
from uniaug_gpu.reference import from_pillow, pillow_batch

GEOMETRY = ("shear_x", "shear_y", "translate_x", "translate_y", "rotate")
# Three ops an image cover all 15 in five images, and put each kind before and after others.
CHAINS = [PAPER_OPS[start::5] for start in range(5)]


def check(path, images, rows, *, bilinear=False, fill=None):
    plan = rows if isinstance(rows, ua.Plan) else ua.Plan.from_list(rows)
    sampling = "bilinear" if bilinear else "nearest"
    found = path.apply(images, plan, interpolation=sampling, fill=fill)
    expected = pillow_batch(images, plan.tolist(), bilinear=bilinear, fill=fill)
    assert_same(found, expected, plan.tolist(), within=int(bilinear))


def test_all_ordered_pairs(path):
    rows = random_rows(itertools.product(PAPER_OPS, repeat=2))
    assert len(rows) == 225
    images = mixed(229)[torch.randperm(229)[:225]]
    check(path, images, rows)


def test_range_ends(path):
    rows = {entry(n, end, ranges) for n in PAPER_OPS for end in (0, 1) for ranges in ua.RANGES}
    rows |= {("posterize", 0), ("posterize", 0.9), ("solarize", 255), ("solarize", 255.5)}
    rows |= {("rotate", angle) for angle in (0, 180, -180, 270, 360, 45, 135, 725.5)}
    rows |= {("cutout", 1, 0.5, 0.5), ("cutout", 1e-6, 1, 1), ("brightness", 0), ("color", 50)}
    rows |= {("translate_x", 1 / 64), ("translate_y", -1 / 64), ("translate_x", 7), ("identity",)}
    rows |= {("shear_x", 5), ("shear_y", -0.5), ("hflip",), ("vflip",)}
    check(path, mixed(2 * len(rows))[1::2], [[op] for op in sorted(rows)])


@pytest.mark.parametrize("name", ["contrast", "color", "brightness", "sharpness"])
def test_round_factors_which_reveal_fused_multiply_adds(path, name):
    factors = [0.3, 1.3, 1.7] if path.interpreted else [n / 10 for n in range(21)]
    images = torch.randint(256, (len(factors), 3, 32, 32), dtype=torch.uint8)
    check(path, images, [[(name, factor)] for factor in factors])


def test_autocontrast_tables_need_float64(path):
    """Every level between each pair of ends. For some, Pillow's highest becomes 254."""
    ends = torch.combinations(torch.arange(256))
    ends = ends[torch.randperm(len(ends))[: 24 if path.interpreted else None]]
    images = torch.arange(256).clamp(ends[:, :1], ends[:, 1:]).byte().view(-1, 3, 16, 16)
    check(path, images, [[("autocontrast",)]] * len(images))


@pytest.mark.parametrize("level", [0, 77, 255])
def test_flat_images(path, level):
    rows = random_rows([("equalize", "autocontrast", "contrast", "sharpness", "color")])
    check(path, torch.full((1, 3, 32, 32), level, dtype=torch.uint8), rows)


@pytest.mark.parametrize(
    ("channels", "size"),
    [(3, (1, 1)), (1, (1, 7)), (3, (9, 1)), (3, (2, 3)), (1, (3, 3)), (3, (17, 19)), (1, (24, 10))],
)
def test_tiny_and_odd_sizes(path, channels, size):
    check(path, mixed(5, channels, size), random_rows(CHAINS, sum(size), "default"))


@pytest.mark.parametrize("size", [(64, 64), (61, 67), (65, 64), (80, 80), (2, 2100)])
def test_sizes_around_the_change_of_path(engine, size):
    check(engine, mixed(5, 3, size), random_rows(CHAINS, sum(size), "default"))


@pytest.mark.parametrize("size", [(16384, 1), (1, 16384)])
def test_the_longest_sides(engine, size):
    rows = [[("shear_x", 0.9)], [("shear_y", -0.9)], [("rotate", 0.001), ("translate_y", 0.3)]]
    check(engine, mixed(3, 1, size), rows)


def test_thirty_two_ops(path):
    gentle = [name for name in PAPER_OPS if name not in ("solarize", "posterize")]
    check(path, mixed(1), random_rows([(gentle * 3)[:32]], ranges="narrow"))


def test_statistics_in_a_row_reuse_their_tables(path):
    chain = ("equalize", "brightness", "autocontrast", "contrast", "equalize", "rotate", "equalize")
    check(path, mixed(2), random_rows([chain, chain[::-1]], ranges="default"))


@pytest.mark.parametrize(("channels", "fill"), [(3, (10, 128, 255)), (1, 200)])
@pytest.mark.parametrize("bilinear", [False, True])
def test_fill_and_bilinear_sampling(path, channels, fill, bilinear):
    rows = random_rows([[name] for name in GEOMETRY], ranges="default")
    rows += [[("rotate", 90)], [("translate_x", 0.25)], [("invert",), ("shear_x", 0.5)]]
    check(path, mixed(len(rows), channels, (20, 28)), rows, bilinear=bilinear, fill=fill)


@pytest.mark.parametrize("size", [(15, 17), (16, 16), (1, 9)])
def test_bilinear_edges_agree_with_pillow_and_between_back_ends(path, size):
    """These maps put pixels' centres exactly on the image's edge."""
    rows = [[("rotate", angle)] for angle in (30, -30, 60, 180)] + [[("shear_y", 1.0)]]
    rows += [[("translate_x", 0.5 / size[1])], [("translate_y", -2.5 / size[0])]]
    images, plan = mixed(len(rows), 3, size), ua.Plan.from_list(rows)
    check(path, images, plan, bilinear=True, fill=255)
    expected = ua.apply(images, plan, interpolation="bilinear", backend="torch")
    assert_same(path.apply(images, plan, interpolation="bilinear"), expected, rows)


def test_later_ops_see_the_fill(path):
    rows = random_rows([("rotate", n) for n in ("equalize", "contrast", "invert", "sharpness")])
    check(path, mixed(4, 3, (20, 28)), rows, fill=(10, 128, 255))


def test_hue(path):
    turns = [-0.5, -0.1, 0.0, 0.3] * (1 if path.interpreted else 256)
    images = torch.randint(256, (len(turns), 3, 32, 32), dtype=torch.uint8)
    check(path, images, [[("adjust_hue", turn)] for turn in turns])


@pytest.mark.parametrize("every", [1021, pytest.param(1, marks=pytest.mark.gpu)])
def test_hue_on_every_colour_in_the_kernels(device, every):
    plan = ua.Plan.from_list([[("adjust_hue", 0.13)]])
    count, side = (16, 1024) if every == 1 else (1, 128)
    for colours in every * torch.arange(count * side**2, dtype=torch.int32).view(-1, side, side):
        images = torch.stack([colours >> 16, colours >> 8 & 255, colours & 255]).byte()[None]
        found = ua.apply(images.to(device), plan, backend="triton")
        assert torch.equal(found.cpu(), pillow_batch(images, plan.tolist()))


@pytest.mark.parametrize(("side", "count"), [(32, 2048), (224, 256)])
def test_sampled_plans_on_a_photograph(engine, side, count):
    images = photo_crops(count // 128 if engine.interpreted else count, 3, (side, side))
    check(engine, images, ua.UniformAugment(3, seed=side).sample(images))


@pytest.mark.skipif("UNIAUG_TEST_DATA" not in os.environ, reason="UNIAUG_TEST_DATA is not set")
def test_sampled_plans_on_cifar_10_and_photographs(engine):
    """The folder holds cifar10/test*.parquet, from Hugging Face, and any pictures in photos/."""
    from pyarrow import parquet

    root = pathlib.Path(os.environ["UNIAUG_TEST_DATA"])
    files = parquet.read_table(next(root.glob("cifar10/test*.parquet")))["img"].to_pylist()
    files = files[: 300 if engine.interpreted else None]
    images = torch.stack([from_pillow(Image.open(io.BytesIO(file["bytes"]))) for file in files])
    check(engine, images.contiguous(), ua.UniformAugment(ranges="wide", seed=0).sample(images))
    for seed, file in enumerate(sorted(root.glob("photos/*"))):
        picture = read_picture(file)
        if engine.interpreted:
            picture.thumbnail((100, 100))
        images = from_pillow(picture).repeat(2 if engine.interpreted else 32, 1, 1, 1)
        check(engine, images, ua.UniformAugment(3, seed=seed).sample(images))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    channels=st.sampled_from([1, 3]),
    ops=st.lists(st.tuples(st.sampled_from(PAPER_OPS), st.floats(0, 1)), max_size=5),
)
def test_any_size_and_chain_on_the_cpu(size, channels, ops):
    images, plan = mixed(5, channels, size), ua.Plan.from_list([[entry(*op) for op in ops]] * 5)
    for backend in ("numba", "torch"):
        found = ua.apply(images, plan, backend=backend)
        assert_same(found, pillow_batch(images, plan.tolist()), plan.tolist())


def test_large_images():
    images, plan = mixed(5, 3, (400, 300)), ua.Plan.from_list(random_rows(CHAINS, 0, "default"))
    assert_same(ua.apply(images, plan), pillow_batch(images, plan.tolist()))
