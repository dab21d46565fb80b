"""Steps that join or drop objects keep each one's box, label, mask and keypoints together."""

import copy

import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import uniaug_gpu as ua
from support.images import assert_same, mixed
from support.scenes import as_sample, scene


def mosaic(size=64, p=1.0, **options):
    return ua.Mosaic(size, p, 0, interpolation="nearest", **options)


def shifted():
    return ua.RandomAffine(0, (0.4, 0.4))


PIPELINES = {
    "crop": lambda: [ua.RandomCrop(30), ua.SanitizeBoundingBoxes(3)],
    "mosaic": lambda: [mosaic(p=0.8), ua.SanitizeBoundingBoxes(3)],
    "yolo": lambda: [
        *(mosaic(96, fit=48), shifted(), ua.CenterCrop(48), ua.RandomHorizontalFlip()),
        ua.SanitizeBoundingBoxes(3),
    ],
    "twice": lambda: [
        *(ua.RandomCrop(40), ua.SanitizeBoundingBoxes(3), mosaic(), ua.SanitizeBoundingBoxes(3)),
        *(mosaic(), ua.SanitizeBoundingBoxes(3)),
    ],
    "branches": lambda: [
        ua.RandomChoice([mosaic(), ua.Letterbox(64, 0, interpolation="nearest")]),
        ua.RandomApply([shifted(), ua.SanitizeBoundingBoxes(12)]),
        ua.SanitizeBoundingBoxes(3),
    ],
    "branches of two sizes": lambda: [
        ua.RandomChoice([mosaic(), ua.RandomZoomOut()]),
        ua.SanitizeBoundingBoxes(3),
    ],
    "own step": lambda: [
        *(mosaic(), ua.SanitizeBoundingBoxes(3), ua.RandomApply([Mirror()]), shifted()),
        ua.SanitizeBoundingBoxes(3),
    ],
}


class Mirror(v2.Transform):
    def transform(self, given, params):
        return v2.functional.horizontal_flip(given)


def check_objects(images, masks, boxes, labels, slack=1.5):
    for image, planes, own, classes in zip(images, masks, boxes, labels, strict=True):
        assert len(planes) == len(own) == len(classes)
        torch.testing.assert_close(ua.boxes_of(planes), own, rtol=0, atol=slack)
        for plane, label in zip(planes, classes, strict=True):
            assert (image[0][plane] == label).all()


@pytest.mark.parametrize("name", PIPELINES)
def test_each_object_keeps_its_label_mask_and_keypoints(name):
    images, boxes, labels, masks = scene(12)
    corners = [own.view(-1, 2, 2) for own in boxes]
    pipeline = ua.Compose(PIPELINES[name](), seed=0)
    found = pipeline(images, masks=masks, boxes=boxes, keypoints=corners, labels=labels)
    images, masks, boxes, corners, labels = found
    check_objects(images, masks, boxes, labels)
    assert sum(map(len, labels)) >= 6
    for own, points in zip(boxes, corners, strict=True):  # which are not clipped
        slack = 1.001 if name == "own step" else 1e-3  # torchvision mirrors them a pixel further
        assert not (points.amin(1) > own[:, :2] + slack).any()
        assert not (points.amax(1) < own[:, 2:] - slack).any()
    assert not torch.cat(corners).isnan().all()
    for image, planes in zip(images, masks, strict=True):  # only slivers are left unlabelled
        unlabelled = ((image[0] > 0) & ~planes.any(0)).float()[None]
        side = 14 if name == "branches" else 5
        assert torch.nn.functional.avg_pool2d(unlabelled, side, 1).max() < 1


def test_a_mosaic_is_the_same_on_every_back_end(engine):
    images, boxes, labels, _ = scene(5, sizes=(20, 30))
    for dtype in (torch.uint8, torch.float16):
        given = [image if dtype == torch.uint8 else (image / 255).to(dtype) for image in images]
        results = []
        for backend, device in ((engine.backend, engine.device), ("torch", "cpu")):
            placed = [image.to(device) for image in given]
            step = ua.Mosaic((24, 140), 0.7, fit=24, seed=1, backend=backend)
            maps = [(image[0] > 0).long() for image in placed]
            results.append(step(placed, masks=maps, boxes=boxes, labels=labels, ignore_index=-1))
        torch.testing.assert_close(*results, rtol=0, atol=0, check_device=False)
        canvas, maps = results[1][:2]
        grey = 114 if dtype == torch.uint8 else torch.tensor(114 / 255).to(dtype)
        assert (maps == -1).any()
        assert (canvas[:, 0][maps == -1] == grey).all()


def test_a_mosaic_shows_four_images_and_in_eval_is_a_letterbox():
    images = torch.arange(1, 9).byte().view(8, 1, 1, 1).expand(-1, 3, 40, 40)
    step = ua.Mosaic(40, seed=0)
    corners = step(images)[:, 0, ::39, ::39].flatten(1)
    assert corners.tolist() == [[(row - 2 * n) % 8 + 1 for n in range(4)] for row in range(8)]
    photos = [mixed(1, 3, size)[0] for size in ((30, 51), (47, 20))]
    assert_same(step.eval()(photos), ua.Letterbox(40)(photos))
    assert_same(ua.Mosaic(40, 0)(photos), ua.Letterbox(40)(photos))
    floats = (images / 255).requires_grad_()
    assert torch.autograd.grad(step.train()(floats).sum(), floats)[0].sum() == floats.numel()


def test_a_letterbox_centres_the_whole_picture():
    image = mixed(1, 3, (30, 60))
    found, boxes = ua.Letterbox(40)(image, boxes=torch.tensor([[[0.0, 0, 60, 30]]]))
    assert boxes.tolist() == [[[0, 10, 40, 30]]]
    assert_same(found, ua.Pad((0, 10), 114)(ua.Resize((20, 40))(image)))
    assert ua.Letterbox(40)(image / 255)[0, 0, 0, 0] == pytest.approx(114 / 255)
    assert ua.Letterbox(40, 0.5)(image / 255)[0, 0, 0, 0] == 0.5


@pytest.mark.parametrize("dense", [False, True])
def test_mixup_joins_the_objects_of_its_two_images(dense):
    images, boxes, labels, masks = scene(8, sizes=(40, 40), objects=2 if dense else None)
    given = [torch.stack(field) if dense else field for field in (masks, boxes, labels)]
    pipeline = ua.Compose([ua.RandomApply([ua.MixUp(8)]), ua.RandomVerticalFlip(0)], seed=1)
    plan = copy.deepcopy(pipeline).sample(images)
    _, *found = pipeline(torch.stack(images), masks=given[0], boxes=given[1], labels=given[2])
    assert all(isinstance(field, torch.Tensor) == dense for field in found)
    assert 0 < plan.ops[:, 0].count_nonzero() < 8
    for row, (planes, own, classes) in enumerate(zip(*found, strict=True)):
        is_mixed = plan.ops[row, 0] != 0
        assert classes.equal(torch.cat([labels[row], labels[row - 1]]))
        assert own.equal(torch.cat([boxes[row], boxes[row - 1] * is_mixed]))
        assert planes.equal(torch.cat([masks[row], masks[row - 1] & is_mixed]))


def test_cutmix_takes_masks_along_and_still_mixes_class_labels():
    images = mixed(9, 3, (20, 31))
    steps = ua.RandomHorizontalFlip(), ua.RandomApply([ua.CutMix(num_classes=9)], 0.8), ua.Pad(1)
    pipeline, labels = ua.Compose(steps, seed=0), torch.arange(9)
    expected = copy.deepcopy(pipeline)(images, labels)
    found, masks, soft = pipeline(images, masks=images[:, 0], labels=labels, ignore_index=0)
    torch.testing.assert_close((found, masks, soft), (expected[0], expected[0][:, 0], expected[1]))


def test_joined_objects_compile_whole():
    images, boxes, labels, masks = scene(4, sizes=(30, 30), objects=2)
    eager = ua.Compose([mosaic(32), shifted(), ua.MixUp()], seed=0)
    compiled = torch.compile(copy.deepcopy(eager), fullgraph=True, backend="aot_eager")
    for form in (torch.stack, list):
        given = {"masks": form(masks), "boxes": form(boxes), "labels": form(labels)}
        torch.testing.assert_close(compiled(form(images), **given), eager(form(images), **given))


def test_sanitising_equals_torchvisions_for_a_sample_and_for_a_batch():
    steps = [
        v2.CenterCrop(30),
        v2.SanitizeBoundingBoxes(6, 90),
        v2.ConvertBoundingBoxFormat("CXCYWH"),
    ]
    theirs, samples = v2.Compose(steps), [as_sample(*own) for own in zip(*scene(8), strict=True)]
    ours, expected = ua.from_torchvision(theirs), [theirs(*sample) for sample in samples]
    assert 0 < sum(len(target["labels"]) for _, target in expected) < 12
    torch.testing.assert_close([ours(*sample) for sample in samples], expected)
    _, targets = ours(*map(list, zip(*samples, strict=True)))
    torch.testing.assert_close(targets, [target for _, target in expected])
    assert {target["boxes"].format.name for target in targets} == {"CXCYWH"}


def test_other_fields_follow_by_their_keys_or_by_a_getter():
    images, boxes, labels, masks = scene(1, objects=4)
    image, target = as_sample(images[0], boxes[0], labels[0], masks[0])
    target |= {"iscrowd": labels[0], "depth": labels[0], "size": labels[0]}
    for getter in (lambda sample: (sample[1]["labels"], sample[1].get("depth")), ["depth"]):
        crop = ua.Pad((0, 0, 0, -image.shape[1] // 2))
        _, found = ua.Compose([crop, ua.SanitizeBoundingBoxes(3, labels_getter=getter)])(
            image, target
        )
        assert len(found["labels"]) == 2
        assert found["iscrowd"].equal(found["labels"])
        assert found["depth"].equal(found["labels"])
        assert found["size"] is labels[0]


def test_an_image_without_annotations_gains_its_partners():
    samples = [as_sample(*own) for own in zip(*scene(4, objects=4), strict=True)]
    targets = [{"image_id": 0}, *(target | {"image_id": 1} for _, target in samples[1:])]
    pipeline = ua.Compose([mosaic(), ua.SanitizeBoundingBoxes(3)], seed=0)
    images, found = pipeline([image for image, _ in samples], targets)
    assert len(found[0]["labels"]) > 0
    fields = ([target[key] for target in found] for key in ("masks", "boxes", "labels"))
    check_objects(images, *fields)


def test_keypoints_are_sanitised_and_clamped_as_in_torchvision():
    points = tv_tensors.KeyPoints(torch.rand(9, 2, 2) * 40, canvas_size=(40, 40))
    sample = {"image": mixed(1, 3, (40, 40))[0], "points": points, "labels": torch.arange(9)}
    for last in (v2.SanitizeKeyPoints("default"), v2.ClampKeyPoints()):
        theirs = v2.Compose([v2.CenterCrop(30), last])
        torch.testing.assert_close(ua.from_torchvision(theirs)(sample), theirs(sample))


def test_clamping_can_be_put_off_and_done_later():
    image, boxes = mixed(1, 3, (40, 40)), torch.tensor([[[0.0, 0, 20, 20]]])
    there, back, off = ua.CenterCrop(20), ua.Pad(10), ua.SetClampingMode(None)
    assert ua.Compose([off, there, back])(image, boxes=boxes)[1].equal(boxes)
    for steps in ([there, off, back], [off, there, ua.ClampBoundingBoxes("hard"), back]):
        assert ua.Compose(steps)(image, boxes=boxes)[1].tolist() == [[[10, 10, 20, 20]]]


IMAGES, BOXES, LABELS, MASKS = scene(2, objects=2)
SANITISE = ua.SanitizeBoundingBoxes()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SANITISE(IMAGES, boxes=BOXES, labels=[LABELS[0][:1]] * 2), r"and \[1, 1\] labels"),
        (lambda: SANITISE(IMAGES, boxes=BOXES, labels=[[1, 2], [3, 4]]), "must be a tensor"),
        (lambda: mosaic()(IMAGES, labels=torch.arange(2)), "those of their boxes"),
        (lambda: mosaic()(IMAGES, masks=[MASKS[0], MASKS[1][:1]]), "a box for each instance mask"),
        (lambda: mosaic()(IMAGES[0]), "needs a batch"),
        (lambda: mosaic()(IMAGES, masks=[own[0].long() for own in MASKS]), "ignore_index"),
        (lambda: ua.Mosaic(64, fit=65), "at most the size"),
        (lambda: ua.ConvertBoundingBoxFormat("XYWHR")(IMAGES, boxes=BOXES), "cannot be given as"),
        (lambda: ua.SanitizeBoundingBoxes(labels_getter=lambda s: s[1] + 1), "only look"),
        (lambda: ua.RandomIoUCrop()(IMAGES), "the call has none"),
        (lambda: ua.RandomZoomOut(0, (900, 900), 1)(IMAGES), "each side must be from 1 to"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
