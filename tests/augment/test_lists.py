"""Lists of images of different sizes, for every step."""

import copy
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import uniaug_gpu as ua
from support.images import MEAN, STD, assert_same, mixed
from support.steps import ALIKE, CASES, bound
from uniaug_gpu.benchmarks.harness.timing import cpu_peak_bytes
from uniaug_gpu.kernels.common.launching import Launch
from uniaug_gpu.reference import from_pillow, pillow_labels, pillow_step, to_pillow

SIZES = (16, 37), (33, 18), (20, 20), (45, 31)


def listed(device="cpu", dtype=torch.uint8, layout="interleaved", sizes=SIZES):
    images = [mixed(2, 3, size, seed=n)[n % 2].to(device) for n, size in enumerate(sizes)]
    images = [x if dtype == torch.uint8 else (x / 255).to(dtype) for x in images]
    last = [x.permute(1, 2, 0).contiguous().permute(2, 0, 1) for x in images]
    mixture = [last[0], *(x[:, :, 1:] for x in images[1:])]
    return {"planar": images, "interleaved": last, "mixed": mixture}[layout]


def assert_each_same(found, expected, within=0):
    assert (type(found), len(found)) == (type(expected), len(expected))
    for own, other in zip(found, expected, strict=True):
        assert_same(own[None], other[None], within=within)


@pytest.mark.parametrize(
    "name", [name for name in CASES if name not in (*ALIKE, "mixup", "cutmix", "quarter turn")]
)
def test_every_step_treats_each_image_as_the_reference_does(engine, name):
    forms = [(torch.uint8, "interleaved"), (torch.float16, "planar"), (torch.float32, "mixed")]
    if engine.interpreted:  # which is slow, so each kind of step takes one form
        forms = [forms[list(CASES).index(name) % 3 if name != "random erasing" else 1]]
    for dtype, layout in forms[name == "random erasing" and not engine.interpreted :]:
        module, images = (
            CASES[name](255 if dtype == torch.uint8 else 1),
            listed(engine.device, dtype, layout),
        )
        module.backend, step, masks = (
            engine.backend,
            module._step,
            [(x[:2] * 99).long() for x in images],
        )
        plan = module.sample(images)
        found, moved = module(images, plan=plan, masks=masks, ignore_index=-3)
        assert isinstance(found, list) == isinstance(moved, list) == (step.out_size is None)
        for n, row in enumerate(plan.tolist()):
            expected = pillow_step(step, images[n], row)
            assert_same(found[n][None], expected[None], [row], bound(step, expected.dtype))
            assert_same(moved[n][None], pillow_labels(step, masks[n], row, -3)[None], [row])


PIPELINES = {
    "policy first": lambda: [
        ua.UniformAugment(3),
        ua.RandomResizedCrop(12),
        ua.Normalize(MEAN, STD),
    ],
    "evaluation": lambda: [
        ua.Resize(14),
        ua.CenterCrop(12),
        ua.ToTensor(),
        ua.Normalize(MEAN, STD),
    ],
    "crop past the edges": lambda: [ua.Resize(9, "nearest"), ua.RandomCrop(14, 3, True, 7)],
    "stays a list": lambda: [
        *(ua.RandomVerticalFlip(), ua.RandAugment(), ua.RandomHorizontalFlip(), ua.Resize(11)),
        *(ua.TrivialAugmentWide(), ua.Resize(None, max_size=30), ua.Cutout(5), ua.GaussianBlur(3)),
        *(ua.Normalize(0, 1, memory_format=torch.channels_last), ua.RandomErasing(value="random")),
    ],
    "crops around a policy": lambda: [ua.RandomCrop(15), ua.RandomEqualize(), ua.Grayscale()],
    "policy, then crop": lambda: [ua.RandomApply([ua.RandAugment()]), ua.RandomCrop(15, 2)],
    "a function": lambda: [
        ua.RandomApply([ua.Lambda(lambda x: 255 - x, moves=False)]),
        ua.RandomHorizontalFlip(),
    ],
}


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_one_seed_gives_the_same_pipeline(device, backend, name):
    results = []
    for own, there in ((backend, device if backend == "triton" else "cpu"), ("torch", "cpu")):
        images, pipeline = listed(there), ua.Compose(PIPELINES[name](), seed=1, backend=own)
        results.append(pipeline(images, masks=[x[0].int() for x in images], ignore_index=255))
    for found, expected in zip(*results, strict=True):
        assert_each_same(found, expected)
        assert [x.stride() for x in found] == [x.stride() for x in expected]


@pytest.mark.parametrize("name", PIPELINES)
def test_compiled_and_replayed(name):
    torch.compiler.reset()
    eager, images = ua.Compose(PIPELINES[name](), seed=1), listed()
    compiled = torch.compile(copy.deepcopy(eager), fullgraph=True, backend="aot_eager")
    plan = copy.deepcopy(eager).sample(images)
    expected = eager(images)
    assert_each_same(compiled(images), expected)
    assert_each_same(eager(images, plan=ua.Plan.from_list(plan.tolist())), expected)


def test_launches_do_not_grow_with_the_list(device, monkeypatch):
    launches, start = [], Launch.__call__
    monkeypatch.setattr(Launch, "__call__", lambda *a, **k: (launches.append(1), start(*a, **k)))
    counts = []
    for count in (1, 5):
        images = listed(device, sizes=[(8, 9 + n) for n in range(count)])
        ua.Compose(PIPELINES["stays a list"](), backend="triton")(images)
        counts.append(len(launches))
    assert counts[1] == 2 * counts[0]


def one_large_among_small():
    return [*listed(sizes=[(40, 50)] * 255), torch.zeros(3, 4000, 6000, dtype=torch.uint8)]


@pytest.mark.parametrize("name", ["policy first", "evaluation"])
def test_memory_with_one_large_photograph_among_small_ones(name):
    images, pipeline = one_large_among_small(), ua.Compose(PIPELINES[name](), backend="numba")
    torch.set_num_threads(16)
    peak = cpu_peak_bytes(lambda: pipeline(images))
    torch.set_num_threads(1)
    assert 0 < peak <= 4.1 * sum(image.nbytes for image in images)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["policy first", "evaluation"])
def test_gpu_memory_with_one_large_photograph_among_small_ones(cuda, name):
    cuda.runs_kernels = False
    images = [image.cuda() for image in one_large_among_small()]
    pipeline = ua.Compose(PIPELINES[name](), backend="triton")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    pipeline(images)
    peak = torch.cuda.max_memory_allocated() - before
    assert 0 < peak <= 4.1 * sum(image.nbytes for image in images)


def test_gradients_reach_each_image():
    images = [x.requires_grad_() for x in listed(dtype=torch.float32)]
    out = ua.Compose([ua.RandomApply([ua.Resize(9), ua.GaussianBlur(3)], 1), ua.Grayscale()])(
        images
    )
    grads = torch.autograd.grad(sum(x.sum() for x in out), images)
    assert [round(g.sum().item()) for g in grads] == [x.numel() for x in out]


def test_own_ops_run_on_each_image():
    dark = ua.CustomOp("dark", None, lambda images, _: images * 0)
    plan = ua.Plan.from_list([[("dark", 0)], [], [("invert",)], [("dark", 0)]], custom=["dark"])
    images = listed()
    found = ua.UniformAugment(extra_ops=[dark])(images, plan=plan)
    assert_each_same(found, [images[0] * 0, images[1], ~images[2], images[3] * 0])


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(24, None), (24, 30), (None, 41), ((30, 21), None), ([60], None)])
def test_resize_equals_torchvision_on_pillow(size, interpolation):
    sides = np.random.default_rng(0).integers(28, 50, (40, 2))
    pictures = [to_pillow(mixed(2, 3, own)[1]) for own in sides.tolist()]
    theirs = v2.Resize(size[0], v2.InterpolationMode(interpolation), size[1])
    for picture, found in zip(
        pictures, ua.Resize(size[0], interpolation, size[1])(pictures), strict=True
    ):
        assert from_pillow(theirs(picture)).equal(found)


@pytest.mark.parametrize(
    ("module", "error", "text"),
    [
        (ua.RandomCrop(19), ValueError, "larger than the padded image"),
        (ua.Resize(16000), ValueError, "each side must be from 1"),
        (ua.Resize(None, max_size=1), ValueError, "each side must be from 1"),
        (ua.GaussianBlur(35), RuntimeError, r"got \(16, 37\)"),
        (ua.MixUp(), ValueError, "images of one size"),
        (ua.RandomApply([ua.RandomResizedCrop(8)]), ValueError, "the same shape"),
    ],
)
def test_an_image_that_does_not_suit_is_refused(module, error, text):
    with pytest.raises(error, match=text):
        module(listed())


@pytest.mark.parametrize("size", [(10, 700), (700, 10)], ids=str)
def test_a_size_that_is_never_made_may_pass_the_limit(engine, size):
    side = 24 if engine.interpreted else 224
    images = [mixed(2, 3, each)[1] for each in (size, (30, 40))]
    theirs = v2.Compose([v2.Resize(256), v2.CenterCrop(side)])
    expected = torch.stack([from_pillow(theirs(to_pillow(image))) for image in images])
    ours, images = (
        ua.from_torchvision(theirs, backend=engine.backend),
        [x.to(engine.device) for x in images],
    )
    found, masks = ours(images, masks=[image[0] for image in images])
    assert_same(found, expected)
    assert_same(ours(images[0])[None], expected[:1])
    assert_same(
        masks, ua.from_torchvision(theirs, backend="torch")(images, masks=[x[0] for x in images])[1]
    )


def test_pillow_images_of_any_mode():
    picture = to_pillow(mixed(1)[0])
    modes = [picture.convert(mode) for mode in ("RGB", "L", "P", "RGBA", "CMYK", "1")]
    assert_each_same(ua.Identity()(modes), [from_pillow(own.convert("RGB")) for own in modes])
    assert ua.ToTensor()(modes[1]).equal(v2.functional.to_tensor(modes[1]))
    array = np.array(picture)
    assert ua.Compose([ua.ToImage(), ua.CenterCrop(32)])(array).equal(from_pillow(picture))
    _, mask = ua.RandomHorizontalFlip(1)(picture, masks=modes[2])
    assert np.array_equal(mask, np.array(modes[2])[:, ::-1])
    for labels in (ua.PILToTensor()(modes[2]), ua.collate([(picture, modes[2])])[1][0]):
        assert np.array_equal(labels[0], np.array(modes[2]))
    deep = ua.PILToTensor()(Image.new("I;16", (2, 2), 40_000))
    assert (deep.dtype, deep.tolist()) == (torch.uint16, [[[40_000] * 2] * 2])
    assert ua.ToTensor()(picture).is_contiguous()


def test_collate_keeps_sizes_through_workers():
    images = listed(layout="mixed")
    samples = [
        (to_pillow(x), {"tensor": x, "mask": x[0], "class": n, "file": b"a"})
        for n, x in enumerate(images)
    ]
    ((pictures, rest),) = DataLoader(samples, 4, collate_fn=ua.collate, num_workers=1)
    assert (rest["class"].tolist(), rest["file"]) == ([0, 1, 2, 3], [b"a"] * 4)
    for batch in (pictures, rest["tensor"].to("cpu"), pickle.loads(pickle.dumps(pictures))):
        assert_each_same(list(batch), images)
    found, masks, labels = ua.CenterCrop(9)(pictures, rest["class"], masks=rest["mask"])
    assert found.equal(ua.CenterCrop(9)(images))
    assert (masks.equal(found[:, 0]), labels is rest["class"]) == (True, True)


@pytest.mark.gpu
def test_a_loader_pins_a_list(cuda):
    (batch,) = DataLoader(listed(), 4, collate_fn=ua.collate, pin_memory=True)
    assert batch.is_pinned()
    assert_each_same(list(batch.to("cuda", non_blocking=True)), listed())


def test_read_images_gives_upright_rgb(tmp_path):
    picture, turned = to_pillow(mixed(1, 3, (20, 30))[0]), Image.Exif()
    turned[274] = 6
    picture.save(tmp_path / "turned.jpg", exif=turned)
    picture.convert("L").save(tmp_path / "grey.png")
    content = (tmp_path / "grey.png").read_bytes()
    files = [
        tmp_path / "turned.jpg",
        str(tmp_path / "grey.png"),
        content,
        torch.tensor(list(content)).byte(),
    ]
    grey = from_pillow(picture.convert("L").convert("RGB"))
    upright = from_pillow(Image.open(files[0]).rotate(-90, expand=True))
    assert_each_same(ua.read_images(files), [upright, grey, grey, grey])
    with pytest.raises(ValueError, match="number 1: it is empty"):
        ua.read_images([content, b""])
    with pytest.raises(ValueError, match=r"absent\.jpg"):
        ua.read_images([tmp_path / "absent.jpg"])
    with pytest.raises(TypeError, match="must be a list"):
        ua.read_images(tmp_path)
