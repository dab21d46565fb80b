"""Launches, spills, bytes moved and scratch memory. None of this is a timing."""

import re
import shutil
from collections import Counter

import pytest
import torch

import uniaug_gpu as ua
from support.images import MEAN, STD, mixed
from support.process import compiling
from uniaug_gpu.benchmarks.harness.timing import cpu_peak_bytes
from uniaug_gpu.benchmarks.rivals import recipes
from uniaug_gpu.benchmarks.suites.augment import TYPICAL_ROWS, cifar_pipeline
from uniaug_gpu.benchmarks.suites.recipes import deit
from uniaug_gpu.kernels.common import codes


def zeros(size, dtype=torch.uint8, count=16, channels=3):
    return torch.zeros(count, channels, *size, dtype=dtype)


def main_calls():
    policy = ua.UniformAugment(backend="triton")
    pipeline = ua.Compose(cifar_pipeline(), backend="triton")
    yield "32", lambda: policy(zeros((32, 32)))
    yield "224", lambda: policy(zeros((224, 224)))
    yield "pipeline", lambda: pipeline(zeros((32, 32)), index=torch.arange(8))
    yield "odd", lambda: policy(zeros((225, 223)))


def other_calls():
    """Between them, every kernel and every compile-time branch."""
    jitter, last = ua.ColorJitter(0.1, hue=0.1), torch.channels_last
    finish = ua.PCALighting(), ua.Normalize(MEAN, STD, dtype=torch.bfloat16), ua.RandomErasing()
    crop = ua.RandomCrop(20, 2, padding_mode="reflect")
    steps = [ua.RandomResizedCrop(72), ua.RandAugment(1, interpolation="bilinear"), jitter, crop]
    steps += [ua.RandomVerticalFlip(), ua.SubPolicies([[]], interpolation="bilinear"), jitter]
    whole = ua.Compose([*steps, crop, *finish], seed=0, backend="triton")
    listed = [zeros((9, 9), torch.bfloat16)[0]] * 2
    yield "everything", lambda: whole(listed, masks=listed, ignore_index=255)
    policy = ua.Compose([ua.RandomResizedCrop(68), ua.RandAugment(1)], backend="triton")
    yield "channels_last", lambda: policy(zeros((9, 9)).contiguous(memory_format=last))
    fused = ua.Compose([ua.RandAugment(1), ua.Normalize(0, 1), ua.Cutout(2)], backend="triton")
    crop = ua.RandomCrop(72, 3, fill=5, backend="triton")
    cropped = ua.Compose([crop, ua.RandAugment(2), ua.CenterCrop(68)], backend="triton")
    yield "crops", lambda: (cropped(zeros((80, 80))), crop(zeros((80, 80))))
    ranges = {codes.TABLE[op].name: (0, 0) for op in sorted(codes.BY_PIXEL)}
    by_pixel = ua.UniformAugment(ranges=ranges, backend="triton")
    yield "by pixel", lambda: by_pixel(zeros((9, 9)))
    yield "strided grey", lambda: fused(zeros((67, 130), torch.float16, channels=1)[..., ::2])


def compiled(arch, calls):
    from uniaug_gpu.benchmarks.static.offline import capture

    found = {}
    for name, call in globals()[calls]():
        with capture(arch) as launches:
            call()
        found[name] = [
            {
                "name": launch.kernel.name,
                "stack": launch.stack_bytes,
                "registers": launch.registers,
                "fits": launch.fits,
                "fuses": launch.kernel.metadata.enable_fp_fusion,
                "loads": list(launch.widths("LDG")),
                "stores": list(launch.widths("STG")),
                "bf16": "BF16" in launch.sass,
                "float64": re.search(r"\b(DADD|DMUL|DFMA|DSETP)|F64", launch.sass) is not None,
            }
            for launch in launches
        ]
    return found


@pytest.mark.parametrize("arch", [75, 80, 90])
def test_launches_spills_and_access_widths(arch):
    found = compiling(compiled, arch, "main_calls")
    # torch adds one launch to each, for the seed.
    assert [len(found[name]) + 1 for name in ("32", "224", "pipeline")] == [3, 6, 3]
    for launch in (launch for launches in found.values() for launch in launches):
        assert (launch["stack"], launch["fits"], launch["fuses"]) == (0, True, False), launch
        assert launch["registers"] <= 128, launch
    assert 128 in found["224"][2]["loads"]
    assert 128 in found["224"][2]["stores"]
    assert min(found["32"][1]["stores"]) >= 32


def test_every_variant_fits_a_t4():
    found = compiling(compiled, 75, "other_calls")
    assert len(found["channels_last"]) == len(["draw", "weights", "resize", "schedule", 1, 2])
    assert len(found["crops"]) == len(["draw", "schedule", 1, 2, 3, "draw", "view"])
    launches = [launch for own in found.values() for launch in own]
    assert len({launch["name"] for launch in launches}) == 9
    for launch in launches:
        assert launch["stack"] == 0, launch
        assert (launch["fits"], launch["fuses"], launch["bf16"]) == (True, False, False), launch


def recipe_calls():
    """With the sizes and the layout that decoders give."""
    images = [
        zeros((375 + n, 500), count=1).contiguous(memory_format=torch.channels_last)[0]
        for n in range(2)
    ]

    def on_list(*steps):
        return lambda: ua.Compose(steps, backend="triton")(images, torch.arange(2))

    yield "evaluation", on_list(recipes.evaluation(ua))
    yield "DeiT", on_list(deit())
    yield "SimCLR", on_list(recipes.simclr(ua)[0])
    yield "lists", on_list(ua.UniformAugment(), ua.Resize(99, "nearest"), ua.GaussianNoise())
    yield (
        "small",
        lambda: ua.RandAugment(interpolation="bicubic", backend="triton")(zeros((32, 32))),
    )


def test_recipes_keep_their_launches_and_spill_nothing():
    found = compiling(compiled, 75, "recipe_calls")
    assert (len(found["evaluation"]), len(found["DeiT"])) == (3, 9)
    for launch in (launch for launches in found.values() for launch in launches):
        assert (launch["stack"], launch["fits"], launch["fuses"]) == (0, True, False), launch


def detection_calls():
    images, boxes = zeros((640, 640), count=4), torch.tensor([[[1.0, 1, 9, 9]]] * 4)
    steps = ua.RandomAffine(9, interpolation="bilinear"), ua.RandomHorizontalFlip(), ua.ToTensor()
    pipeline, points = (
        ua.Compose(steps, backend="triton"),
        {"boxes": boxes, "keypoints": boxes[..., 2:]},
    )
    yield "alone", lambda: pipeline(images)
    yield "points", lambda: ua.Compose(steps, backend="triton")(images, **points)
    yield "mosaic", lambda: ua.Mosaic(640, backend="triton")(images)


def test_points_add_two_launches_and_no_spills():
    found = compiling(compiled, 75, "detection_calls")
    assert len(found["points"]) == len(found["alone"]) + 2
    assert {launch["stack"] for launches in found.values() for launch in launches} == {0}


def evaluation_call():
    yield next(recipe_calls())


@pytest.mark.parametrize("arch", [86, 89, 100, 120])
def test_a_recipe_compiles_for_the_cards_that_most_people_own(arch):
    launches = compiling(compiled, arch, "evaluation_call")["evaluation"]
    assert [(launch["fits"], launch["fuses"]) for launch in launches] == [(True, False)] * 3


def tiled_call():
    yield "224", dict(main_calls())["224"]


def test_the_tiled_kernels_compile_for_blackwell():
    assert [launch["fits"] for launch in compiling(compiled, 120, "tiled_call")["224"]] == [
        True
    ] * 5


def executed():
    """For each recipe: a thread's instructions for each value, a warp's float64 ones, and its
    bytes over those that it must move."""
    from support.emulator import counting
    from uniaug_gpu.benchmarks.static import estimates

    launches, found = counting.install(75), []
    for recipe in (lambda: recipes.evaluation(ua), deit):
        launches.clear()
        ran = estimates._following(recipe, 6)
        counts = estimates._by_unit(sum((own.opcodes for own in launches), Counter()))
        moved = sum(own.bytes_moved for own in launches) / ran.floor
        found.append([32 * counts.total() / ran.values, 32 * counts["float64"] / ran.values, moved])
    return found


@pytest.mark.skipif(
    not shutil.which("cc") or torch.cuda.is_available(), reason="needs the emulator"
)
def test_recipes_keep_their_instructions_and_use_no_float64_for_each_pixel():
    (evaluation, first, _), (_, second, moved) = compiling(executed)
    assert evaluation <= 55
    assert moved <= 2.2  # DeiT writes its floats once
    assert max(first, second) < 1  # the resize's weights and each image's matrix


def warps_executed():
    """Each launch's name, spills, bytes and float64 instructions."""
    from support.emulator import counting
    from uniaug_gpu.benchmarks.static import estimates
    from uniaug_gpu.benchmarks.static.offline import capture

    launches, found = counting.install(75), {}
    for sampling in ("nearest", "bilinear", "bicubic"):
        module = ua.Compose(estimates.warped(sampling), seed=0, backend="triton")
        launches.clear()
        out = module(mixed(2, 3, (256, 256)))
        with capture(75) as made:
            ua.Compose(estimates.warped(sampling), backend="triton")(zeros((256, 256), count=2))
        found[sampling] = {
            "names": [own.kernel.name for own in made],
            "stack": max(own.stack_bytes for own in made),
            "bytes": sum(own.bytes_moved for own in launches) / (1.5 * out.nbytes),
            "instructions": 32 * sum(own.opcodes.total() for own in launches) / out.numel(),
            "float64": estimates._by_unit(launches[-1].opcodes)["float64"],
        }
    return found


@pytest.mark.skipif(
    not shutil.which("cc") or torch.cuda.is_available(), reason="needs the emulator"
)
def test_an_affine_warp_with_a_flip_and_normalising_is_one_pass_without_float64():
    found = compiling(warps_executed)
    assert found["bilinear"]["instructions"] <= 60
    for own in found.values():
        del own["instructions"]
        assert own.pop("bytes") <= 1.02  # of one read and one write
        names = ["draw_kernel", "matrix_kernel", "view_kernel"]
        assert own == {"names": names, "stack": 0, "float64": 0}


def warp_calls():
    def on(images, *steps):
        masks = [own[0] for own in images] if isinstance(images, list) else images[:, 0]
        return lambda: ua.Compose(steps, backend="triton")(images, masks=masks, ignore_index=255)

    steps = ua.RandomScaledCrop(99), ua.RandomPerspective(interpolation="bicubic")
    yield "perspective", on(zeros((80, 90), count=2), *steps)
    bands = list(zeros((80, 90), torch.uint16, 2, 13))
    yield "bands", on(bands, ua.RandomRotation(9, "bilinear"), ua.Pad(3), ua.Normalize(9, 99))


def test_warps_and_deep_images_spill_nothing():
    for launch in (x for own in compiling(compiled, 75, "warp_calls").values() for x in own):
        assert (launch["stack"], launch["fits"], launch["fuses"]) == (0, True, False), launch


def binaries():
    from uniaug_gpu.benchmarks.static.offline import capture

    with capture(90) as launches:
        for size in ((32, 32), (224, 224)):
            for count, num_ops in ((1, 1), (16, 2), (37, 5)):
                images = zeros(size, count=count)
                ua.UniformAugment(num_ops, backend="triton")(images)
                ua.RandAugment(num_ops, backend="triton")(images)
    return len({launch.kernel.hash for launch in launches})


def test_new_draws_batch_sizes_and_policies_compile_nothing():
    assert compiling(binaries) == len(["draw", "one program", "schedule", "first", "later"])


def resize_binaries():
    from uniaug_gpu.benchmarks.static.offline import capture

    with capture(90) as launches:
        for source, size in (((375, 500), 224), ((3000, 4000), 224), ((17, 33), (96, 75))):
            ua.RandomResizedCrop(size, backend="triton")(zeros(source, count=1))
    return len({launch.kernel.hash for launch in launches})


def test_new_sizes_compile_no_other_resize():
    assert compiling(resize_binaries) == len(["draw", "weights", "resize"])


@pytest.mark.parametrize(("side", "most"), [(32, 1.05), (96, 1.4)])
def test_bytes_over_one_read_and_one_write(interpreter, side, most):
    from uniaug_gpu.benchmarks.static.interpreter import checked

    images, plan = mixed(len(TYPICAL_ROWS), 3, (side, side)), ua.Plan.from_list(TYPICAL_ROWS)
    with checked() as counts:
        ua.apply(images, plan, backend="triton")
    assert 2 * images.nbytes <= counts["distinct"] <= most * 2 * images.nbytes


def test_bytes_of_the_cifar_pipeline(interpreter):
    from uniaug_gpu.benchmarks.static.interpreter import checked

    pipeline = ua.Compose(cifar_pipeline(), backend="triton")
    with checked() as counts:
        out = pipeline(mixed(100), index=torch.randperm(100)[:16])
    assert counts["distinct"] <= 1.1 * 1.5 * out.nbytes


BATCHES = [(2560, 32, 32), (64, 224, 224)]


def batch_and_policy(shape, backend):
    images = mixed(min(shape[0], 64), 3, shape[1:]).repeat(-(-shape[0] // 64), 1, 1, 1)
    return images, ua.UniformAugment(12 if shape[0] == 1 else 2, seed=0, backend=backend)


@pytest.mark.parametrize("shape", BATCHES)
@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_scratch_is_at_most_one_batch_and_tables(backend, shape):
    images, policy = batch_and_policy(shape, backend)
    peak = cpu_peak_bytes(lambda: policy(images))
    assert images.nbytes <= peak <= 2.1 * images.nbytes  # the first batch is the output


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [*BATCHES, (1, 2048, 2048)])
def test_gpu_scratch_is_at_most_one_batch_and_tables(cuda, shape):
    cuda.runs_kernels = False
    images, policy = batch_and_policy(shape, "triton")
    images = images.cuda()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    policy(images)
    peak = torch.cuda.max_memory_allocated() - before
    assert images.nbytes <= peak <= 2.1 * images.nbytes  # the first batch is the output


def formula_calls():
    from support.steps import FORMULAS

    images = zeros((224, 224), count=2)
    for name, steps in (("values", FORMULAS[:2] * 2), ("distorted", [FORMULAS[3], *FORMULAS[:2]])):
        steps = [ua.RandomHorizontalFlip(), *(build() for build in steps), ua.Normalize(MEAN, STD)]
        yield name, lambda steps=steps: ua.Compose(steps, backend="triton")(images)


def test_formulas_with_a_flip_and_normalising_are_one_pass_without_spills_or_float64():
    for launches in compiling(compiled, 75, "formula_calls").values():
        assert [launch["name"] for launch in launches] == ["draw_kernel", "view_kernel"]
        assert (launches[1]["stack"], launches[1]["float64"], launches[1]["fuses"]) == (
            0,
            False,
            False,
        )


def ported_calls():
    import uniaug_gpu.albumentations as A

    steps = [A.MotionBlur(), A.MedianBlur(), A.CLAHE(), A.ImageCompression(), A.Morphological()]
    steps += [A.Perspective(), A.Affine(), A.GaussNoise(), A.Defocus(), A.Normalize()]
    yield "all", lambda: ua.Compose(steps, backend="triton")(zeros((80, 90), count=2))
    listed = list(zeros((80, 90), torch.float16, count=2))
    yield "list", lambda: ua.Compose(steps[:4], backend="triton")(listed)


def test_the_kernels_of_filters_clahe_and_jpeg_have_no_spills():
    launches = [x for own in compiling(compiled, 75, "ported_calls").values() for x in own]
    assert {"taps_kernel", "tables_kernel", "blocks_kernel"} <= {x["name"] for x in launches}
    for launch in launches:
        assert (launch["stack"], launch["fits"], launch["fuses"]) == (0, True, False), launch
