"""torchvision's call, with `tv_tensors`."""

import collections
import math

import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import uniaug_gpu as ua
from support.images import MEAN, STD, mixed
from uniaug_gpu.reference import to_pillow


def sample(size=(30, 44), count=2, form="XYXY", dtype=torch.float32):
    image = tv_tensors.Image(mixed(1, 3, size)[0])
    corners = torch.tensor([[4, 6, 20, 18], [10, 2, 28, 26]], dtype=dtype)[:count]
    boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=size)
    target = {"boxes": v2.ConvertBoundingBoxFormat(form)(boxes), "labels": torch.arange(count)}
    target["masks"] = tv_tensors.Mask((image[:count] > 99).byte())
    return image, target | {"image_id": 7, "name": "a.jpg"}


def assert_equal(found, expected):
    """In structure, class and value."""
    assert type(found) is type(expected)
    if isinstance(found, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(found, (list, tuple)):
        for own, other in zip(found, expected, strict=True):
            assert_equal(own, other)
    elif isinstance(found, torch.Tensor):
        assert vars(found) == vars(expected)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    else:
        assert found == expected


def fixed(T):
    """Steps that draw nothing, and that torchvision's tensors do as Pillow does."""
    fill = {tv_tensors.Image: (1, 2, 3), tv_tensors.Mask: 9}
    steps = T.RandomHorizontalFlip(1), T.Pad((2, 4, 0, 6), fill), T.CenterCrop((24, 32))
    return T.Compose([*steps, T.RandomVerticalFlip(1), T.RandomInvert(1)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize("form", ["XYXY", "XYWH", "CXCYWH"])
def test_a_detection_sample_comes_back_as_from_torchvision(form, dtype):
    given = sample(form=form, dtype=dtype)
    for ours in (fixed(ua), ua.from_torchvision(fixed(v2))):
        assert_equal(ours(*given), fixed(v2)(*given))
    assert_equal(given, sample(form=form, dtype=dtype))


def test_structures_are_kept():
    image, target = sample()
    Pair, mask = collections.namedtuple("Pair", "image mask"), tv_tensors.Mask(image[0] // 64)
    for given in (
        (image,),
        (image, mask),
        (image, 3),
        ((image, 3),),
        ((image.as_subclass(torch.Tensor), 3, "a.jpg"),),
        (image[None], target["boxes"]),
        (tv_tensors.Image(image[None]), target),
        (tv_tensors.Image(image.repeat(2, 1, 1, 1)), target["boxes"]),
        (image.as_subclass(torch.Tensor), mask),
        ((image, mask),),
        (Pair(image, mask),),
        ({"image": image, "more": {"target": target}},),
        (image, [mask, target["boxes"]], "text"),
        (image, tv_tensors.Image(255 - image), mask),
        (tv_tensors.Video(image.repeat(2, 1, 1, 1)), mask),
        (mask,),
        (target["boxes"],),
    ):
        steps = [lambda T: T.RandomHorizontalFlip(1), lambda T: T.CenterCrop((20, 40))]
        ours, theirs = (T.Compose([step(T) for step in steps]) for T in (ua, v2))
        assert_equal(ours(*given), theirs(*given))


def test_an_image_and_its_label_may_come_as_a_pair():
    image, flip = mixed(1)[0], ua.RandomHorizontalFlip(1)
    for label in (3, torch.tensor(3), torch.ones(5)):
        for given in (image, to_pillow(image)):
            assert_equal(flip((given, label)), (image.flip(2), label))
    assert_equal(flip([(image, 3), (image, 4)]), [(image.flip(2), 3), (image.flip(2), 4)])


def test_each_pair_of_images_in_a_batch_shares_one_draw():
    first = tv_tensors.Image(mixed(2)[1].repeat(16, 1, 1, 1))
    second, crop = tv_tensors.Image(255 - first), ua.RandomCrop(8)
    pairs = [tuple(map(tv_tensors.Image, pair)) for pair in zip(first, second, strict=True)]
    stacked = [torch.stack(images) for images in zip(*crop(pairs), strict=True)]
    *found, masks = crop(first, second, tv_tensors.Mask(first[:, 0]))
    assert torch.equal(masks, found[0][:, 0])
    for one, other in (stacked, found):
        assert torch.equal(one, 255 - other)
        assert len(one.unique(dim=0)) > 12
    with pytest.raises(ValueError, match=r"one shape and dtype, got \(3, 32, 32\).* \(3, 9, 32\)"):
        crop([pairs[0], (tv_tensors.Image(first[0, :, :9]),) * 2])


@pytest.mark.parametrize("listed", [False, True])
def test_boxes_are_not_clipped_against_the_callers_word(listed):
    image, target = sample()
    boxes = v2.SetClampingMode(None)(target["boxes"])
    for build in (lambda T: T.CenterCrop(10), lambda T: T.RandomRotation((60, 60), center=(0, 0))):
        found = build(ua)([image], [boxes])[1][0] if listed else build(ua)(image, boxes)[1]
        assert_equal(found, build(v2)(image, boxes)[1])
        assert found.min() < 0


@pytest.mark.parametrize(
    "key",
    [
        "bbox_xyxy",
        "bboxes",
        "gt_bboxes",
        "boxesXYWH",
        "points",
        "landmarks",
        "kpts",
        "gt_semantic_seg",
    ],
)
def test_geometry_under_any_usual_key_is_never_left_behind(key):
    with pytest.raises(TypeError, match=f"{key!r} is a plain"):
        ua.RandomHorizontalFlip()({"image": mixed(2), key: torch.zeros(2, 3, 4)})


def test_warped_boxes_and_keypoints_equal_torchvisions():
    image, target = sample()
    points = tv_tensors.KeyPoints([[12.0, 9], [30, 20]], canvas_size=(30, 44))
    for build in (
        lambda T: T.RandomRotation((20, 20)),
        lambda T: T.RandomAffine((10, 10), None, (0.8, 0.8), (5, 5, 7, 7)),
        lambda T: T.Resize((45, 22)),
    ):
        given = image, target["boxes"], points
        assert_equal(build(ua)(*given)[1:], build(v2)(*given)[1:])


def test_a_mask_is_never_recoloured_or_scaled():
    image, mask = sample()[0], tv_tensors.Mask(torch.randint(21, (30, 44), dtype=torch.uint8))
    colour = ua.ColorJitter((2, 2)), ua.RandomEqualize(1), ua.GaussianBlur(3), ua.RandomErasing(1)
    steps = [*colour, ua.ToDtype(torch.float32, scale=True), ua.Normalize(MEAN, STD)]
    for step in (*steps, ua.Compose(steps)):
        assert_equal(step(image, mask)[1], mask)
        assert_equal(step(mask), mask)
    assert_equal(ua.ColorJitter((2, 2))(to_pillow(image), mask)[1], mask)


def test_torchvisions_segmentation_recipe_is_converted():
    fill, dtypes = {tv_tensors.Mask: 255, "others": 0}, {tv_tensors.Image: torch.float32}
    dtypes |= {tv_tensors.Mask: torch.int64, "others": None}
    crop = v2.RandomResize(10, 20), v2.RandomCrop(32, pad_if_needed=True, fill=fill)
    end = v2.ToDtype(dtypes, scale=True), v2.Normalize(MEAN, STD), v2.ToPureTensor()
    pipeline = ua.from_torchvision(v2.Compose([v2.ToImage(), *crop, *end]))
    image, mask = pipeline(to_pillow(sample()[0]), tv_tensors.Mask(torch.ones(30, 44).byte()))
    assert (type(image), image.shape, image.dtype) == (torch.Tensor, (3, 32, 32), torch.float32)
    assert (type(mask), mask.dtype, mask.unique().tolist()) == (torch.Tensor, torch.int64, [1, 255])


def test_a_batch_of_samples_gets_a_draw_for_each():
    data = [sample((30, 44), 2), sample((50, 36), 0), sample((33, 33), 1, "XYWH")]
    images, targets = next(iter(DataLoader(data, 3, collate_fn=ua.collate)))
    pipeline = ua.Compose([ua.RandomScaledCrop(24), ua.RandomRotation(30)], seed=0)
    plan = pipeline.sample(images)
    for given in ((images, targets), tuple(zip(*data, strict=True))):
        found, moved = pipeline(*given, plan=plan)
        assert found.shape == (3, 3, 24, 24)
        for n, own in enumerate(data):
            one = ua.Plan(plan.ops[n : n + 1], plan.values[n : n + 1], widths=plan.widths)
            image, target = pipeline(*own, plan=one)
            assert torch.equal(found[n], image)
            for key in ("boxes", "masks", "labels"):
                assert_equal(
                    moved[key][n] if isinstance(moved, dict) else moved[n][key], target[key]
                )


def test_stacked_images_and_masks_and_mixed_labels():
    images = tv_tensors.Image(mixed(8, 3, (12, 12)))
    found, masks = ua.RandomRotate90(seed=0)(images, tv_tensors.Mask(images[:, 0]))
    assert (type(found), type(masks)) == (tv_tensors.Image, tv_tensors.Mask)
    assert torch.equal(found[:, 0], masks)
    mixed_up = ua.MixUp(num_classes=8)({"image": images, "label": torch.arange(8)})
    assert mixed_up["label"].shape == (8, 8)


def test_the_labels_of_a_dict_are_mixed_and_all_its_rows_are_gathered():
    rows, index = torch.arange(8), torch.tensor([5, 2])
    given = {"image": mixed(8), "coarse_label": rows // 4, "labels": rows, "id": rows, "split": "a"}
    found = ua.MixUp(num_classes=8)(given, index=index)
    assert found["labels"].shape == (2, 8)
    assert (found["coarse_label"].tolist(), found["id"].tolist(), found["split"]) == (
        [1, 0],
        [5, 2],
        "a",
    )
    with pytest.raises(TypeError, match="only once"):
        ua.MixUp(num_classes=8)(tv_tensors.Image(given["image"]), rows, labels=rows)


IMAGE, TARGET = sample()


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 1, 0)])
def test_samples_that_lack_their_targets_cost_the_others_nothing(order):
    """As torchvision's `CocoDetection` gives an image with no annotations."""
    both = (sample((20, 25))[0], {"image_id": 2}), (IMAGE, TARGET)
    data, flip, at = [both[n] for n in order], ua.RandomHorizontalFlip(1), order.index(1)
    expected = flip(IMAGE, TARGET)[1]
    assert_equal(flip(*zip(*data, strict=True))[1], tuple([both[0][1], expected][n] for n in order))
    moved = flip(*ua.collate(data))[1]
    for key in ("boxes", "masks", "labels"):
        assert_equal(moved[key][at], expected[key])
    assert (moved["boxes"][at - 1].shape, moved["masks"][at - 1].shape) == ((0, 4), (0, 20, 25))


@pytest.mark.parametrize("form", ["XYXY", "XYWH", "CXCYWH"])
def test_whole_boxes_of_odd_sizes_come_back_whole(form):
    rows = (
        [[11, 15, 15, 17], [20, 20, 21, 21]] if form == "XYXY" else [[11, 15, 5, 7], [9, 9, 1, 1]]
    )
    boxes = tv_tensors.BoundingBoxes(rows, format=form, canvas_size=(30, 44))
    for steps in ([ua.ColorJitter(0.1)], [ua.RandomHorizontalFlip(1)] * 2):
        assert_equal(ua.Compose(steps)(IMAGE, boxes)[1], boxes)


def test_our_lambda_takes_no_targets():
    with pytest.raises(ValueError, match="Lambda gets only the images"):
        ua.Lambda(torch.neg, tv_tensors.Mask)


def test_plain_values_that_are_no_geometry_pass_through():
    rest = {"attention_mask": torch.ones(7), "num_keypoints": torch.tensor([3]), "size": [30, 44]}
    rest |= {"bbox_labels": torch.ones(2), "keypoints_visible": torch.ones(2, 17), "endpoint": [1]}
    assert_equal(
        ua.RandomHorizontalFlip(1)(IMAGE, rest | {"mask": "a.png"})[1], rest | {"mask": "a.png"}
    )


def test_arrays_serve_as_targets():
    arrays = [own.permute(1, 2, 0).numpy() for own in (IMAGE, sample((9, 12))[0])]
    images, masks = ua.collate([(own, own[..., 0]) for own in arrays])
    pipeline, boxes = ua.Compose([ua.ToImage(), ua.Pad(1)]), [TARGET["boxes"].numpy() / 8] * 2
    images, masks, boxes = pipeline(images, masks=masks, boxes=boxes, ignore_index=0)
    assert_equal(masks, [own[0] for own in images])
    assert boxes[1][0].tolist() == [1.5, 1.75, 3.5, 3.25]


UNSOUND = tv_tensors.wrap(TARGET["boxes"] * math.nan, like=TARGET["boxes"])


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ((IMAGE, torch.zeros(30, 44)), TypeError, "masks="),
        ((torch.zeros(2, 3, 8, 8), torch.zeros(2, 8, 8)), TypeError, "masks="),
        ((IMAGE, {"boxes": torch.zeros(1, 4)}), TypeError, "'boxes' is a plain tensor"),
        ((IMAGE, {"boxes": [[1, 2, 5, 9]]}), TypeError, "'boxes' is a plain"),
        (([IMAGE] * 2, [{"bbox": [1, 2, 5, 9]}] * 2), TypeError, "'bbox' is a plain"),
        ((IMAGE, {"label": torch.zeros(30, 44)}), TypeError, "'label' is a plain"),
        ((IMAGE, UNSOUND), ValueError, "NaN"),
        ((IMAGE, sample((31, 44))[1]["boxes"]), ValueError, r"canvas_size of \(31, 44\)"),
        ((IMAGE, sample((31, 44))[1]["masks"]), ValueError, "masks must have"),
        (({"name": "a.jpg"},), TypeError, "no image"),
    ],
)
def test_errors_name_their_cause(given, error, message):
    with pytest.raises(error, match=message):
        ua.RandomHorizontalFlip()(*given)
