"""Whole pipelines: their call, the user's own transforms, batches, the loader and errors."""

import pickle
import re

import albumentations as original
import numpy as np
import pytest
import torch
from PIL import Image

import uniaug_gpu as ua
import uniaug_gpu.albumentations as A
from support import ported_pipelines
from support.albumentations_cases import BOXES, KEYPOINTS, painted, photograph
from support.images import mixed
from support.process import ROOT, python
from uniaug_gpu.albumentations.pytorch import ToTensorV2

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
IMAGE = photograph()
COCO = [[10, 8, 30, 22], [50, 30, 35, 30]]


@pytest.mark.parametrize("build", ported_pipelines.ALL, ids=lambda build: build.__name__)
def test_a_public_pipeline_runs_with_only_the_import_changed(build):
    data = {"image": IMAGE, "mask": painted(), "after": IMAGE[::-1], "note": "kept"}
    data |= {"bboxes": COCO, "category": [3, 4]} if build is ported_pipelines.detection else {}
    means = []
    for library in (original, A):
        transform = build(library)
        transform.set_random_seed(0)
        results = [transform(**data) for _ in range(150)]
        forms = {
            (name, type(x), getattr(x, "dtype", 0)) for each in results for name, x in each.items()
        }
        means.append((forms, [float(np.asarray(each["image"]).mean()) for each in results]))
    (their_forms, theirs), (our_forms, ours) = means
    assert our_forms == their_forms
    assert abs(np.mean(ours) - np.mean(theirs)) < 0.5 * np.std(theirs)

    images, targets = mixed(4, 3, (72, 72)), {"boxes": torch.tensor([[[9.0, 9, 50, 60]]] * 4)}
    targets = targets if "bboxes" in data else {}
    found, masks, *_ = build(A).batched()(images, masks=images[:, 0] // 128, **targets)
    assert [image.shape[1:] for image in found] == [mask.shape for mask in masks]


def test_it_needs_neither_albumentations_nor_opencv():
    code = "import sys; sys.modules |= dict(cv2=None, albumentations=None); import numpy as np\n"
    code += "import uniaug_gpu.albumentations as A; A.CLAHE(p=1)(image=np.zeros((9, 9, 3), 'u1'))"
    python("-c", code + "; assert 'triton' not in sys.modules")


def test_all_images_and_masks_share_one_draw():
    steps = [A.RandomResizedCrop((40, 50)), A.Rotate(p=1), A.GaussNoise(p=1), A.D4()]
    more = {"twin": "image", "other": "mask", "points": "keypoints"}
    transform = A.Compose(steps, None, A.KeypointParams("xy"), more)
    data = {"image": IMAGE, "twin": IMAGE, "images": np.stack([IMAGE] * 2), "mask": painted()}
    data |= {"other": painted().astype(np.float32)[..., None], "masks": [painted() > 0]}
    for points in ({}, {"keypoints": KEYPOINTS, "points": np.array(KEYPOINTS)}):
        found = transform(**data, **points)
        assert np.array_equal(found["images"], [found["image"], found["twin"]])
        assert np.array_equal(found["other"][..., 0], found["mask"])
        assert np.array_equal(found["masks"][0], found["mask"] > 0)
        assert np.array_equal(
            np.ravel(found.get("points", [])), np.ravel(found.get("keypoints", []))
        )


def test_each_transform_has_its_own_fill_for_masks():
    transform = A.Compose([A.Pad(1, fill_mask=7), A.Pad(1, fill_mask=9), A.HorizontalFlip()])
    assert transform(image=IMAGE, mask=painted())["mask"][:3, 5].tolist() == [9, 7, 0]
    _, masks = transform.batched()(mixed(2), masks=torch.zeros(2, 32, 32, dtype=torch.int64))
    assert masks[1, :3, 5].tolist() == [9, 7, 0]


def test_the_input_stays_and_any_array_will_do():
    frozen = IMAGE[::-1, ::2]
    frozen.flags.writeable = False
    transform = A.Compose([A.InvertImg(p=1), A.CoarseDropout(p=0)])
    for image in (frozen, np.asfortranarray(IMAGE), IMAGE[..., :1], IMAGE[..., 0]):
        for _ in range(2):  # a size that comes again takes another way
            np.testing.assert_array_equal(transform(image=image)["image"], 255 - image, strict=True)
    assert np.array_equal(IMAGE, photograph())


class Pictures(torch.utils.data.Dataset):
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 4

    def __getitem__(self, _):
        return self.transform(image=IMAGE)["image"]


@pytest.mark.parametrize("seed", [None, 5])
def test_seeds_repeat_and_workers_differ(seed):
    def pictures(workers):
        torch.manual_seed(1)
        transform = pickle.loads(
            pickle.dumps(A.Compose([A.GaussNoise(p=1), ToTensorV2()], seed=seed))
        )
        return torch.cat(
            list(torch.utils.data.DataLoader(Pictures(transform), num_workers=workers))
        )

    for workers in (0, 2):
        first = pictures(workers)
        assert torch.equal(first, pictures(workers))
        assert len(first.unique(dim=0)) == 4


def own_transforms(library):
    class Shift(library.DualTransform):
        def get_params_dependent_on_data(self, params, data):
            return {"by": params["shape"][1] // 8 + self.py_random.randint(0, 0)}

        def apply(self, img, by, **params):
            return img[:, by:]

        def apply_to_bboxes(self, bboxes, by, shape, **params):
            moved = bboxes.copy()
            moved[:, [0, 2]] = (bboxes[:, [0, 2]] * shape[1] - by) / (shape[1] - by)
            return moved

        def apply_to_keypoints(self, keypoints, by, **params):
            return keypoints - by * np.eye(keypoints.shape[1])[0]

    class Halve(library.ImageOnlyTransform):
        def apply(self, img, **params):
            return img // 2

    double = library.Lambda(mask=lambda mask, **params: mask * 2)
    return [library.VerticalFlip(p=1), library.OneOf([Shift(p=0.1)], p=1), Halve(p=1), double]


def test_transforms_of_the_users_own():
    data = {"image": IMAGE, "mask": painted(), "bboxes": BOXES, "keypoints": KEYPOINTS}
    ours, theirs = (
        each.Compose(
            own_transforms(each), each.BboxParams("pascal_voc"), each.KeypointParams("xy")
        )(**data)
        for each in (A, original)
    )
    images = torch.from_numpy(IMAGE).permute(2, 0, 1).expand(2, -1, -1, -1)
    image, mask, boxes, keypoints = A.Compose(own_transforms(A)).batched()(
        images,
        masks=torch.from_numpy(painted()).expand(2, -1, -1),
        boxes=torch.tensor([BOXES] * 2),
        keypoints=torch.tensor([KEYPOINTS] * 2) + 0.5,
    )
    batched = image[1].permute(1, 2, 0), mask[1], boxes[1].clamp(min=0), keypoints[1] - 0.5
    for name, in_a_batch in zip(data, batched, strict=True):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4)
        np.testing.assert_allclose(in_a_batch, theirs[name], atol=1e-4)


def test_they_stand_in_our_compose_and_follow_its_mode():
    pipeline = ua.Compose([ua.RandomCrop(20), A.Blur(p=0.9), A.OneOf([A.CLAHE()]), A.ToFloat()])
    images = mixed(5)
    plan = pipeline.sample(images)
    assert torch.equal(
        pipeline(images, plan=plan), pipeline(images, plan=pickle.loads(pickle.dumps(plan)))
    )
    torch.testing.assert_close(pipeline.eval()(images), images[..., 6:26, 6:26] / 255)
    assert "Blur(blur_limit=(3, 7), p=0.9)" in repr(pipeline)


def test_quarter_turns_keep_squares_in_one_batch_and_list_others():
    turn = A.Compose([A.RandomRotate90()], seed=0).batched()
    assert turn(mixed(9)).shape == (9, 3, 32, 32)
    assert {image.shape[1:] for image in turn(mixed(20, 3, (8, 12)))} == {(8, 12), (12, 8)}
    cropped = A.Compose([A.RandomCrop(8, 8), A.Transpose()]).batched()
    assert cropped(mixed(4, 3, (8, 12))).shape == (4, 3, 8, 8)


@pytest.mark.parametrize("position", ["center", "top_left", "bottom_left"])
def test_a_letterbox_gives_one_batch(position):
    steps = [A.LongestMaxSize(30), A.PadIfNeeded(31, 33, position=position, fill=9)]
    arrays = [photograph((20, 45)), photograph((50, 21))]
    found = A.Compose(steps).batched()([torch.from_numpy(x).permute(2, 0, 1) for x in arrays])
    expected = [steps[1](**steps[0](image=array))["image"] for array in arrays]
    assert np.array_equal(found.permute(0, 2, 3, 1), expected)


@pytest.mark.parametrize("is_batched", [False, True])
def test_the_loader_takes_either(tmp_path, is_batched):
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    transform = A.Compose(
        [A.Crop(45, 0, 96, 72), A.HorizontalFlip(p=1)], A.BboxParams("coco", ["names"])
    )
    boxes = [[10, 8, 40, 30], [50, 30, 85, 60]] if is_batched else COCO
    samples = [
        {"image": str(tmp_path / "a.png"), "boxes": boxes, "names": torch.tensor([7, 8])}
    ] * 2
    (batch,) = ua.Loader(samples, transform.batched() if is_batched else transform, 2)
    assert np.array_equal(batch["image"][0].permute(1, 2, 0), IMAGE[:, :44:-1])
    assert batch["boxes"][1].tolist() == [[11, 30, 46, 60] if is_batched else [11, 30, 35, 30]]
    assert batch["names"][1].tolist() == [8]


def test_the_loader_does_not_leave_bboxes_behind(tmp_path):
    samples = [{"image": IMAGE, "bboxes": COCO}]
    with pytest.raises((TypeError, ValueError), match="bboxes"):
        list(ua.Loader(samples, A.Compose([A.HorizontalFlip()], A.BboxParams("coco")), 1))


VOC = A.BboxParams("pascal_voc", ["labels"])
ERRORS = {
    "RandomFog is left out": lambda: A.RandomFog,
    "always_apply": lambda: A.Blur(always_apply=True),
    "crop_border=True is left out": lambda: A.Rotate(crop_border=True),
    "interpolation=3 is left out": lambda: A.Resize(9, 9, 3),
    "border_mode=3 is left out": lambda: A.Affine(border_mode=3),
    "'webp' is left out": lambda: A.ImageCompression("webp"),
    "'inpaint_ns' is left out": lambda: A.CoarseDropout(fill="inpaint_ns"),
    "'xya' is left out": lambda: A.KeypointParams("xya"),
    "replace=True is left out": lambda: A.SomeOf([A.Blur()], replace=True),
    "up to 15 pixels": lambda: A.MedianBlur(17),
    "p must be": lambda: A.Blur(p=2),
    "cannot assign": lambda: setattr(A.Blur(), "p", 1),
    "no transform of": lambda: A.Compose([original.Blur()]),
    "Derive it from": lambda: type("Own", (A.Blur,), {}),
    "by name": lambda: A.Blur()(IMAGE),
    "needs an image": lambda: A.Blur()(mask=painted()),
    "numpy array": lambda: A.Blur()(image=Image.fromarray(IMAGE)),
    "volume is left out": lambda: A.Blur()(image=IMAGE, volume=IMAGE),
    "must come last": lambda: A.Compose([ToTensorV2(), A.Blur(p=1)])(image=IMAGE),
    "one height and width": lambda: A.Compose([])(image=IMAGE, mask=painted()[1:]),
    "does not know ['label']": lambda: A.Compose([], strict=True)(image=IMAGE, label=1),
    "with bbox_params": lambda: A.Compose([])(image=IMAGE, bboxes=BOXES),
    "one label for each": lambda: A.Compose([], VOC)(image=IMAGE, bboxes=BOXES, labels=[1]),
    "Is its format": lambda: A.Compose([], VOC)(image=IMAGE, bboxes=COCO, labels=[1, 2]),
    "reflected border of Pad": lambda: A.Compose([A.Pad(9, border_mode=4)], VOC)(
        image=IMAGE, bboxes=BOXES, labels=[1, 2]
    ),
    "takes 4 to 64 channels": lambda: A.ChannelDropout((1, 3), p=1)(image=IMAGE),
    "by the masks": lambda: A.CropNonEmptyMaskIfExists(9, 9)(image=IMAGE),
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors_name_their_cause(message):
    with pytest.raises((AttributeError, KeyError, TypeError, ValueError), match=re.escape(message)):
        ERRORS[message]()


def test_the_porting_guide_lists_every_name():
    page = (ROOT / "docs" / "guides" / "albumentations.md").read_text("utf-8")
    assert [name for name in A.__all__ if f"`{name}`" not in page] == [
        "BaseCompose",
        "BasicTransform",
    ]
