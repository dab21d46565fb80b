"""Detection and segmentation recipes as their authors wrote them, and the steps that they need."""

import copy
import json

import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision import tv_tensors
from torchvision.models.detection import ssdlite320_mobilenet_v3_large
from torchvision.transforms import v2

import uniaug_gpu as ua
from support.distributions import distance
from support.images import MEAN, STD, assert_same, mixed
from support.scenes import as_sample, scene
from uniaug_gpu.benchmarks.rivals.with_targets import preset


def rt_detr():
    steps = [v2.RandomPhotometricDistort(), v2.RandomZoomOut(0)]
    steps += [v2.RandomApply([v2.RandomIoUCrop()], 0.8), v2.SanitizeBoundingBoxes()]
    steps += [v2.RandomHorizontalFlip(), v2.Resize((64, 64)), v2.SanitizeBoundingBoxes()]
    return v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True)])


def segmentation():
    fill = {tv_tensors.Mask: 0, "others": 0}
    steps = [
        v2.RandomResize(26, 104),
        v2.RandomHorizontalFlip(),
        v2.RandomCrop(48, None, True, fill),
    ]
    dtypes = {tv_tensors.Image: torch.float32, "others": None}
    return v2.Compose([*steps, v2.ToDtype(dtypes, scale=True), v2.Normalize(MEAN, STD)])


RECIPES = {name: preset(name, 64) for name in ("hflip", "lsj", "multiscale", "ssd", "ssdlite")}
RECIPES |= {"RT-DETR": rt_detr(), "segmentation": segmentation()}


def facts(image, target):
    boxes = target["boxes"].as_subclass(torch.Tensor)
    sides = (boxes[:, 2:] - boxes[:, :2]).clamp(min=0)
    shown = sides.prod(1) > 0
    corners = boxes[shown].mean(0).nan_to_num()
    return [*image.shape[1:], int(shown.sum()), float(sides.prod(1).sum()), *corners.tolist()]


@pytest.mark.parametrize("name", RECIPES)
def test_recipes_convert_whole_and_give_torchvisions_boxes(name):
    theirs, ours = RECIPES[name], ua.from_torchvision(RECIPES[name], seed=0)
    assert "PerImage" not in repr(ours)
    (image, target), count = as_sample(*(own[0] for own in scene(1, objects=3))), 500
    images, targets = ours([image] * count, [target] * count)
    found = torch.tensor([facts(*own) for own in zip(images, targets, strict=True)])
    expected = torch.tensor([facts(*theirs(image, target)) for _ in range(count)])
    blurred = (own + 0.02 * torch.randn_like(own) for own in (found, expected))
    assert stats.ks_2samp(*blurred).statistic.max() < 2.4 * (2 / count) ** 0.5
    for own in targets:
        assert len(own["labels"]) == len(own["boxes"]) == len(own["masks"])
        is_large = ua.visible(own["boxes"], 4)
        tight = ua.boxes_of(own["masks"])[is_large]
        assert ((tight - own["boxes"][is_large]).abs() < 4).all()


def sized(**options):
    steps = ua.RandomZoomOut(0, (1, 1.5)), ua.RandomApply([ua.RandomIoUCrop()], 0.8)
    ending = ua.RandomShortestSize([12, 16]), ua.RandomHorizontalFlip(), ua.SanitizeBoundingBoxes()
    return ua.Compose([ua.RandomPhotometricDistort(), *steps, *ending], seed=2, **options)


def test_drawn_sizes_have_one_seed_plans_and_an_eval_mode(engine, tmp_path):
    images, boxes, labels, masks = scene(3, sizes=(20, 30))
    given = {"masks": masks, "boxes": boxes, "labels": labels}
    expected = sized(backend="torch")(images, **given)
    placed = given | {"masks": [own.to(engine.device) for own in masks]}
    found = sized(backend=engine.backend)([own.to(engine.device) for own in images], **placed)
    torch.testing.assert_close(found, expected, check_device=False)
    sized().sample(images, boxes=boxes).save(tmp_path / "plan.json")
    replayed = sized()(images, **given, plan=ua.Plan.load(tmp_path / "plan.json"))
    torch.testing.assert_close(replayed, expected)
    torch.testing.assert_close(sized().eval()(images), ua.RandomShortestSize(16)(images))


def test_drawn_sizes_take_one_image_a_batch_an_index_and_torch_compile():
    images, boxes, *_ = scene(3, sizes=(24, 24), objects=2)
    expected = sized()(images, boxes=boxes)
    torch.testing.assert_close(sized()(images[0], boxes=boxes[0]), [own[0] for own in expected])
    dense, rows = torch.stack(images[::-1]), torch.tensor([2, 1, 0])
    torch.testing.assert_close(sized()(dense, boxes=torch.stack(boxes[::-1]), index=rows), expected)
    torch.testing.assert_close(
        torch.compile(sized(), backend="eager")(images, boxes=boxes), expected
    )
    assert len(sized()(dense[:0], boxes=[])[0]) == 0


@pytest.mark.gpu
def test_with_boxes_on_the_cpu_no_recipe_waits_for_a_gpu(cuda):
    cuda.runs_kernels = False
    images, boxes, labels, masks = scene(4, sizes=(20, 30))
    images, labels, masks = ([own.cuda() for own in field] for field in (images, labels, masks))
    for pipeline in (sized(), ua.Compose([ua.Mosaic(24), ua.MixUp()], seed=0)):
        pipeline(images, masks=masks, boxes=boxes, labels=labels)
        torch.cuda.set_sync_debug_mode("error")
        try:
            assert pipeline(images, masks=masks, boxes=boxes, labels=labels)[2][0].is_cuda
        finally:
            torch.cuda.set_sync_debug_mode("default")


def test_a_random_resize_and_its_crop_fuse_across_a_flip():
    images = mixed(4, 3, (30, 40))
    steps = ua.ScaleJitter((32, 32)), ua.RandomHorizontalFlip(), ua.RandomCrop(24, None, True, 7)
    fused = [ua.RandomScaledCrop(24, (0.1, 2), fill=7, fit=32), ua.RandomHorizontalFlip()]
    pipeline = ua.Compose(steps, seed=0)
    compiled = torch.compile(copy.deepcopy(pipeline), fullgraph=True, backend="aot_eager")
    expected = ua.Compose(fused, seed=0)(images)
    assert_same(compiled(images), expected)
    assert_same(pipeline(images, plan=pipeline.sample(images)), expected)


@pytest.mark.parametrize(
    "theirs",
    [
        v2.RandomPhotometricDistort(),
        v2.RandomChannelPermutation(),
        v2.RandomOrder([v2.RandomInvert(1), v2.RandomSolarize(90, 1), v2.RandomPosterize(2, 1)]),
        v2.RandomOrder([v2.Pad(2), v2.CenterCrop(8), v2.RandomInvert(1)]),
    ],
    ids=["photometric", "permutation", "order", "order of sizes"],
)
def test_pictures_have_torchvisions_distribution(theirs):
    ours, images = ua.from_torchvision(theirs, seed=0), mixed(1, 3, (12, 12)).repeat(800, 1, 1, 1)
    assert "PerImage" not in repr(ours)
    picture = v2.functional.to_pil_image(images[0])
    expected = [v2.functional.pil_to_tensor(theirs(picture)) for _ in images]
    found, expected = (ua.CenterCrop(12)(list(own)) for own in (ours(images), expected))
    assert distance(found, expected) < 1


def test_random_order_keeps_the_listed_order_in_eval():
    images = mixed(6, 3, (12, 12))
    for steps in ([ua.RandomInvert(1), ua.RandomSolarize(90, 1)], [ua.Pad(2), ua.RandomInvert(1)]):
        assert_same(ua.RandomOrder(steps).eval()(images), ua.Compose(steps)(images))


def test_many_channels_are_permuted_evenly():
    bands = torch.arange(13).to(torch.uint16).view(1, 13, 1, 1).repeat(2600, 1, 2, 2)
    found = ua.RandomChannelPermutation(seed=0)(bands)[:, :, 0, 0].long()
    assert found.sort(1).values.equal(torch.arange(13).expand(2600, -1))
    assert stats.chisquare((found + 13 * torch.arange(13)).flatten().bincount()).pvalue > 1e-4


@pytest.mark.parametrize("theirs", [v2.FiveCrop((7, 8)), v2.TenCrop(7), v2.TenCrop(6, True)])
def test_five_and_ten_crops_equal_torchvisions(theirs):
    images, ours = mixed(2, 3, (12, 15)), ua.from_torchvision(theirs)
    assert "PerImage" not in repr(ours)
    torch.testing.assert_close(ours.eval()(images), list(theirs(images)), rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric"])
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_a_warps_border_is_that_of_a_padded_image(engine, mode, interpolation):
    images, pad = mixed(2, 3, (12, 15)), ua.Pad(60, padding_mode=mode)
    warp = ua.RandomAffine(180, (0.5, 0.5), (0.5, 1), 10, interpolation, seed=0)
    padded = ua.Compose([pad, ua.RandomAffine(0, None, None, None, interpolation), ua.Pad(-60)])
    plan, masks = warp.sample(images), images[:, 0].long()
    rows = [[[("pad", -60, -60)], row, [("pad", 60, 60)]] for row in plan.tolist()]
    expected = padded(images, masks=masks, plan=ua.Plan.from_list(rows), ignore_index=-1)
    ours = ua.RandomAffine(
        0, interpolation=interpolation, padding_mode=mode, backend=engine.backend
    )
    found = ours(images.to(engine.device), masks=masks.to(engine.device), plan=plan)
    for own, other in zip(
        found, expected, strict=True
    ):  # positions are rounded from another origin
        assert ((own.cpu().int() - other).abs() > 1).float().mean() < 0.01


def test_a_perspectives_border_is_the_same_on_every_back_end(engine):
    images = mixed(2, 3, (12, 15))
    for interpolation in ("nearest", "bilinear"):
        step = ua.RandomPerspective(0.6, 1, interpolation, padding_mode="reflect")
        found, expected = (
            ua.Compose([step], seed=0, backend=backend)(there, masks=there[:, 0])
            for backend, there in ((engine.backend, images.to(engine.device)), ("torch", images))
        )
        torch.testing.assert_close(found, expected, rtol=0, atol=0, check_device=False)


def coco_folder(folder):
    listed, annotations = [], []
    for number, (image, boxes, labels, _) in enumerate(zip(*scene(8), strict=True)):
        Image.fromarray(image.permute(1, 2, 0).numpy() * 20).save(folder / f"{number}.jpg")
        listed.append({"id": number, "file_name": f"{number}.jpg"})
        for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels.tolist(), strict=True):
            box = [x1, y1, x2 - x1, y2 - y1]
            annotations.append({"image_id": number, "bbox": box, "category_id": label % 2 + 1})
    (folder / "train.json").write_text(json.dumps({"images": listed, "annotations": annotations}))


def test_a_detector_trains_from_the_loader(tmp_path):
    coco_folder(tmp_path)
    coco = json.loads((tmp_path / "train.json").read_text())
    samples = {
        image["id"]: {"image": tmp_path / image["file_name"], "boxes": [], "labels": []}
        for image in coco["images"]
    }
    for annotation in coco["annotations"]:
        x, y, width, height = annotation["bbox"]
        samples[annotation["image_id"]]["boxes"].append([x, y, x + width, y + height])
        samples[annotation["image_id"]]["labels"].append(annotation["category_id"])
    pipeline = ua.Compose([ua.Mosaic(96, 0.5), *ua.from_torchvision(preset("ssd")).transforms])
    loader = ua.Loader(list(samples.values()), pipeline, 4, shuffle=True, seed=0)
    model = ssdlite320_mobilenet_v3_large(num_classes=3, weights_backbone=None)
    model.transform.fixed_size = 96, 96
    optimiser, losses = torch.optim.Adam(model.parameters(), 1e-3), []
    for _ in range(4):
        for batch in loader:
            pairs = zip(batch["boxes"], batch["labels"], strict=True)
            targets = [{"boxes": boxes, "labels": labels} for boxes, labels in pairs]
            loss = sum(model(list(batch["image"]), targets).values())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
    assert torch.tensor(losses).isfinite().all()
    assert sum(losses[-2:]) < sum(losses[:2])
