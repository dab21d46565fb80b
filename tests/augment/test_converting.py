"""torchvision's pipelines, converted or listed in ours, against torchvision itself."""

import random
import re

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps
from torch import nn
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import functional as F
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F2

import uniaug_gpu as ua
from support.distributions import distance
from support.images import MEAN, STD, mixed
from uniaug_gpu.reference import from_pillow, to_pillow

IMAGE = mixed(2, 3, (20, 26))[1]
PICTURE = to_pillow(IMAGE)
CUBIC = v2.InterpolationMode.BICUBIC
# No argument has a symmetry that would hide a swap, and none leaves anything to chance.
LOPSIDED = {
    "crop, padded across": lambda T: T.RandomCrop((20, 42), padding=(8, 0)),
    "crop, four sides": lambda T: T.RandomCrop((29, 30), (1, 2, 3, 7), fill=(9, 99, 199)),
    "crop, reflected": lambda T: T.RandomCrop((29, 30), (1, 2, 3, 7), padding_mode="reflect"),
    "pad": lambda T: T.Pad((1, 2, 3, 7), (9, 99, 199)),
    "pad, two sides": lambda T: T.Pad((1, 5), padding_mode="edge"),
    "centre": lambda T: T.CenterCrop((7, 30)),
    "resize": lambda T: T.Resize((13, 9), CUBIC),
    "resize, limited": lambda T: T.Resize(14, max_size=16),
    "resized crop": lambda T: T.RandomResizedCrop((9, 13), (9, 9), (2, 3)),
    "flip": lambda T: T.RandomHorizontalFlip(1),
    "upside down": lambda T: T.RandomVerticalFlip(1),
    "rotation": lambda T: T.RandomRotation((25, 25), center=(3, 11), fill=(9, 99, 199)),
    "affine": lambda T: T.RandomAffine((25, 25), None, (0.8, 0.8), (5, 5, 17, 17), center=(3, 11)),
    "brightness": lambda T: T.ColorJitter(brightness=(1.3, 1.3)),
    "contrast": lambda T: T.ColorJitter(contrast=(1.3, 1.3)),
    "saturation": lambda T: T.ColorJitter(saturation=(1.3, 1.3)),
    "hue": lambda T: T.ColorJitter(hue=(0.2, 0.2)),
    "grey": lambda T: T.Grayscale(3),
    "posterize": lambda T: T.RandomPosterize(3, 1),
    "solarize": lambda T: T.RandomSolarize(77, 1),
    "sharpen": lambda T: T.RandomAdjustSharpness(1.7, 1),
    "choice": lambda T: T.RandomChoice([T.RandomInvert(1), T.RandomEqualize(1)], [0, 1]),
}


@pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("name", LOPSIDED)
def test_each_conversion_gives_torchvisions_pixels(name, T):
    theirs = LOPSIDED[name](T)
    ours = ua.from_torchvision(theirs)
    assert not slow_steps(ours)
    assert torch.equal(ours(PICTURE), from_pillow(theirs(PICTURE)))


@pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])
def test_a_blur_keeps_its_width_and_height_apart(T):
    theirs = T.GaussianBlur((9, 3), 2.0)
    errors = ua.from_torchvision(theirs)(PICTURE).int() - from_pillow(theirs(PICTURE))
    assert errors.abs().max() <= 1


SLOW_ELASTIC = v2.ElasticTransform(30, 2)
SLOW_ELASTIC.register_forward_hook(lambda *_: None)  # so that it is not converted


class OwnJPEG(v2.JPEG):
    pass


def distinct(images):
    return len({image.numpy().tobytes() for image in images})


def slow_steps(pipeline):
    return [step for step in pipeline.modules() if isinstance(step, ua.PerImage)]


class Preset:
    """As torchvision's training references write theirs."""

    def __init__(self, T):
        first = T.RandomResizedCrop(16, antialias=True), T.RandomHorizontalFlip(), T.RandAugment()
        floats = T.ToDtype(torch.float, scale=True) if T is v2 else T.ConvertImageDtype(torch.float)
        last = T.PILToTensor(), floats, T.Normalize(MEAN, STD), T.RandomErasing(0.1)
        self.transforms = T.Compose([*first, *last])

    def __call__(self, img):
        return self.transforms(img)


class PairPreset(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = v2.RandomHorizontalFlip(1)

    def forward(self, image, target):
        return self.inner(image, target)


@pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("wrap", [ua.from_torchvision, lambda step: ua.Compose([step])])
def test_an_object_that_only_holds_a_pipeline_is_converted(wrap, T):
    ours = wrap(Preset(T))
    assert not slow_steps(ours)
    assert distinct(ours(IMAGE.expand(16, -1, -1, -1))) == 16
    assert torch.equal(wrap(PairPreset())(IMAGE, masks=IMAGE[0])[1], IMAGE[0].flip(1))


class Doubled(Preset):
    def __call__(self, img):
        return self.transforms(img) * 2


class Sometimes(Preset):
    def __call__(self, img):
        return self.transforms(img) if random.random() < 2 else img


class TwoCrops(Preset):
    def __call__(self, img):
        return [self.transforms(img), self.transforms(img)]


@pytest.mark.parametrize("kind", [Doubled, Sometimes, TwoCrops])
def test_an_object_that_does_more_runs_as_it_is(kind):
    theirs = kind(v2)
    expected = theirs(PICTURE)
    torch.manual_seed(0)
    ours = ua.from_torchvision(theirs)
    torch.testing.assert_close(ours(PICTURE), expected)
    assert len(slow_steps(ours)) == 1


def test_steps_after_views_of_ones_own_apply_to_each():
    pipeline = ua.Compose([ua.from_torchvision(TwoCrops(v1)), ua.RandomCrop(8)], seed=0)
    assert [view.shape for view in pipeline([PICTURE] * 3)] == [(3, 3, 8, 8)] * 2
    assert len(pipeline.sample([PICTURE] * 3)) == 3


@pytest.mark.parametrize(
    "add",
    [
        lambda step: ua.Compose([step]),
        lambda step: ua.Compose([nn.Sequential(step)]),
        lambda step: ua.RandomApply([v2.Compose([step])], 1),
        lambda step: (made := ua.Compose([])).transforms.append(step) and made,
        lambda step: (made := ua.Compose([])).transforms.insert(0, step) or made,
        lambda step: (made := ua.Compose([abs])).transforms.__setitem__(0, step) or made,
    ],
)
@pytest.mark.parametrize("step", [v2.ColorJitter(0.5), SLOW_ELASTIC], ids=["ours", "slow"])
def test_a_listed_transform_draws_for_each_image_and_not_in_eval(add, step):
    pipeline, images = add(step), IMAGE.expand(16, -1, -1, -1)
    assert distinct(pipeline(images)) == 16
    assert torch.equal(pipeline.eval()(images), images)


class Blur:
    def __call__(self, picture):
        return picture.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


class Solarize:
    calls = 0

    def __call__(self, picture):
        Solarize.calls += 1
        return ImageOps.solarize(picture)


@pytest.mark.parametrize("T", [v1, v2], ids=["v1", "v2"])
def test_simclr_with_pillows_blur_and_solarize(T):
    colour = T.RandomApply([T.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), T.RandomGrayscale(0.2)
    own = T.RandomApply([Blur()], 0.5), T.RandomApply([Solarize()], 0.2)
    last = [v1.ToTensor()] if T is v1 else [v2.ToImage(), v2.ToDtype(torch.float, scale=True)]
    theirs = T.Compose([T.RandomResizedCrop(16), *colour, *own, *last, T.Normalize(MEAN, STD)])
    ours, photo = ua.from_torchvision(theirs, seed=0), mixed(1, 3, (20, 26))[0]
    assert re.findall(r"PerImage\(.*\)", repr(ours)) == ["PerImage(Blur)", "PerImage(Solarize)"]
    random.seed(0)
    expected = torch.stack([theirs(to_pillow(photo)) for _ in range(600)])
    for given in ([to_pillow(photo)] * 600, photo.expand(600, -1, -1, -1)):
        Solarize.calls = 0
        assert distance(ours(given), expected) < 1
        assert Solarize.calls == pytest.approx(120, abs=40)  # only where it is kept
    assert (
        ua.from_torchvision(T.Compose([*own, Solarize(), *last])).eval()(photo).shape == photo.shape
    )


def hooked(step):
    step.register_forward_hook(lambda module, inputs, out: ImageOps.invert(out))
    return step


def with_policies(step, name):
    setattr(step, name, [(("Invert", 1.0, None), ("Posterize", 1.0, 9))])
    return step


def with_forward(step):
    step.forward = ImageOps.mirror
    return step


class Mirror(v1.CenterCrop):
    def forward(self, picture):
        return ImageOps.mirror(super().forward(picture))


def stacked(crops):
    return torch.stack([F.to_tensor(crop) for crop in crops])


UNUSUAL = {
    "lambda": lambda: [v1.Lambda(lambda x: x.rotate(9)), v1.ToTensor(), v1.Lambda(torch.neg)],
    "v2 lambda": lambda: [v2.Lambda(ImageOps.flip), v2.PILToTensor(), v2.Lambda(lambda x: x.mT)],
    "arrays between": lambda: [np.array, lambda x: x[::-1].copy(), v1.ToTensor()],
    "back to Pillow": lambda: [
        v1.ToTensor(),
        torch.sqrt,
        v1.ToPILImage(),
        ImageOps.flip,
        v1.ToTensor(),
    ],
    "own conversion": lambda: [F.to_tensor, v1.CenterCrop(8), lambda x: x.flip(0)],
    "other bands": lambda: [lambda x: x.convert("HSV"), v1.PILToTensor()],
    "a mode across a resize": lambda: [
        lambda x: x.convert("YCbCr"),
        v1.Resize(9),
        lambda x: x.convert("RGB"),
        v1.ToTensor(),
    ],
    "colour after normalising": lambda: [
        v1.ToTensor(),
        v1.Normalize(MEAN, STD),
        v1.RandomGrayscale(1),
    ],
    "flattened": lambda: [v1.ToTensor(), torch.flatten],
    "five crops": lambda: [v1.FiveCrop(8), v1.Lambda(stacked), v1.Normalize(MEAN, STD)],
    "Lanczos": lambda: [v2.Resize((9, 7), v2.InterpolationMode.LANCZOS), v2.PILToTensor()],
    "expanding": lambda: [v1.RandomRotation((30, 30), expand=True), v1.PILToTensor()],
    "doubles": lambda: [v2.PILToTensor(), v2.ToDtype(torch.float64), v2.CenterCrop(8)],
    "longs": lambda: [v2.PILToTensor(), v2.ToDtype(torch.int64)],
    "a module": lambda: [v1.ToTensor(), v1.Normalize(MEAN, STD), nn.ReLU()],
    "a hook": lambda: [hooked(v2.CenterCrop(9)), v2.PILToTensor()],
    "a hooked container": lambda: [hooked(v2.Compose([v2.CenterCrop(9)])), v2.PILToTensor()],
    "a method": lambda: [with_forward(v1.CenterCrop(9)), v1.PILToTensor()],
    "a subclass": lambda: [Mirror(9), v1.PILToTensor()],
    "v1 policies": lambda: [with_policies(v1.AutoAugment(), "policies"), v1.PILToTensor()],
    "v2 policies": lambda: [with_policies(v2.AutoAugment(), "_policies"), v2.PILToTensor()],
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_any_pipeline_that_torchvision_runs_gives_its_result(name):
    theirs = v1.Compose(UNUSUAL[name]())
    ours, expected = ua.from_torchvision(theirs), theirs(PICTURE)
    torch.testing.assert_close(ours(PICTURE), expected)
    torch.testing.assert_close(list(ours([PICTURE] * 2)), [expected] * 2)
    if name not in (
        "own conversion",
        "five crops",
    ):  # nothing shows that they were written for Pillow
        torch.testing.assert_close(list(ours(IMAGE[None])), [expected])


def test_code_gets_the_class_of_image_that_the_call_had():
    seen = []
    ours = ua.from_torchvision(v1.Compose([v1.CenterCrop(8), lambda x: seen.append(type(x)) or x]))
    for given in (PICTURE, ua.collate([PICTURE]), IMAGE):
        ours(given)
    ua.from_torchvision(lambda x: seen.append(type(x)) or x)(np.array(PICTURE))
    assert seen == [Image.Image, Image.Image, torch.Tensor, np.ndarray]
    with pytest.raises(AttributeError, match="filter") as caught:
        ua.from_torchvision(Blur())(IMAGE)
    assert "pillow=True" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    "given", [IMAGE, IMAGE / 255.3, np.array(PICTURE)], ids=["uint8", "float", "array"]
)
def test_a_leading_conversion_to_pillow_is_a_built_in_step(given):
    theirs = v1.Compose([v1.ToPILImage(), v1.RandomInvert(1), v1.PILToTensor()])
    ours = ua.from_torchvision(theirs)
    assert not slow_steps(ours)
    assert torch.equal(ours(given), theirs(given))


@pytest.mark.parametrize("branch", [v2.CenterCrop(8), v2.Lambda(lambda x: x[..., 6:14, 9:17])])
def test_torchvisions_branches_may_give_different_sizes(branch):
    ours = ua.from_torchvision(v2.RandomApply([branch]), seed=0)
    images, masks = ours(IMAGE.expand(20, -1, -1, -1), masks=IMAGE[0].expand(20, -1, -1))
    assert {image.shape[1:] for image in images} == {(8, 8), (20, 26)}
    assert all(torch.equal(image[0], mask) for image, mask in zip(images, masks, strict=True))
    assert {ours(IMAGE).shape[1:] for _ in range(20)} == {(8, 8), (20, 26)}
    resized = ua.Compose([v2.RandomApply([branch]), ua.RandomResizedCrop(5)])
    assert resized([IMAGE] * 9, plan=resized.sample([IMAGE] * 9)).shape == (9, 3, 5, 5)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("first", [v2.Identity(), v2.ToImage(), v2.PILToTensor()], ids=repr)
def test_a_dict_of_fills_is_read_by_the_class_of_the_image(first, order):
    fills = dict([(Image.Image, 200), (tv_tensors.Image, 10), ("others", 77)][::order])
    theirs = v2.Compose([first, v2.Pad(1, fills)])
    for given in (PICTURE, tv_tensors.Image(IMAGE), IMAGE):
        expected = F2.to_image(theirs(given))
        assert torch.equal(ua.from_torchvision(theirs)(given), expected)


def test_a_dtype_may_be_named_for_targets_alone():
    theirs = v2.ToDtype(
        {tv_tensors.Mask: torch.int64, tv_tensors.BoundingBoxes: torch.float32, "others": None}
    )
    boxes = tv_tensors.BoundingBoxes([[1, 2, 5, 9]], format="XYXY", canvas_size=(20, 26))
    given = tv_tensors.Image(IMAGE), tv_tensors.Mask(IMAGE[0]), boxes
    ours = ua.from_torchvision(theirs)
    assert not slow_steps(ours)
    torch.testing.assert_close(ours(*given), theirs(*given))


class Transpose(v2.Transform):
    def transform(self, given, params):
        if isinstance(given, (tv_tensors.BoundingBoxes, tv_tensors.KeyPoints)):
            swapped = given.as_subclass(torch.Tensor).unflatten(-1, (-1, 2)).flip(-1).flatten(-2)
            return tv_tensors.wrap(swapped, like=given, canvas_size=given.canvas_size[::-1])
        return tv_tensors.wrap(given.mT, like=given)


@pytest.mark.parametrize("form", ["single", "batch", "list"])
def test_a_transform_of_ones_own_gets_each_images_targets(form):
    def shaped(tensor):
        return {"single": tensor, "batch": torch.stack([tensor] * 2), "list": [tensor] * 2}[form]

    box, point = torch.tensor([[1.0, 2, 5, 9]]), torch.tensor([[[3.0, 7]]])
    pipeline = ua.Compose([ua.RandomHorizontalFlip(1), Transpose(), ua.RandomVerticalFlip(1)])
    given = {"masks": IMAGE[0].long(), "boxes": box, "keypoints": point}
    found = pipeline(shaped(IMAGE), **{kind: shaped(target) for kind, target in given.items()})
    expected = IMAGE.mT, IMAGE[0].long().T, box[:, [1, 0, 3, 2]], point.flip(-1)
    torch.testing.assert_close(found, tuple(map(shaped, expected)))


class ZoomOut(v2.RandomZoomOut):
    """A subclass is not converted."""


def test_torchvisions_steps_that_we_lack_move_a_samples_targets():
    boxes = tv_tensors.BoundingBoxes([[1.0, 2, 5, 9]], format="XYXY", canvas_size=(20, 26))
    target = {"boxes": boxes, "mask": tv_tensors.Mask(IMAGE[0]), "labels": torch.tensor([3])}
    theirs = v2.Compose([ZoomOut(9, p=1), v2.ConvertBoundingBoxFormat("XYWH")])
    expected = theirs(tv_tensors.Image(IMAGE), target)
    torch.manual_seed(0)
    found = ua.from_torchvision(theirs)(tv_tensors.Image(IMAGE), target)
    torch.testing.assert_close(found, expected)
    assert vars(found[1]["boxes"]) == vars(expected[1]["boxes"])


def test_such_a_step_pads_named_masks_as_ours_do():
    zoom, mask = ua.Compose([ZoomOut(9, (2, 2), 1)]), torch.ones(20, 26).long()
    assert zoom(IMAGE, masks=mask, ignore_index=-1)[1].unique().tolist() == [-1, 1]
    assert zoom(IMAGE, masks=mask.float())[1].unique().tolist() == [0, 1]
    with pytest.raises(ValueError, match="ignore_index"):
        zoom(IMAGE, masks=mask)
    with pytest.raises(ValueError, match="flip_pairs"):
        ua.Compose([Transpose()])(IMAGE, keypoints=torch.zeros(2, 2), flip_pairs=[(0, 1)])


def test_only_what_targets_could_not_follow_is_refused():
    with pytest.raises(ValueError, match="moves=False"):
        ua.from_torchvision(v1.Compose([ImageOps.mirror]))(PICTURE, masks=IMAGE[0])
    with pytest.raises(ValueError, match="labels_getter"):
        ua.from_torchvision(v2.MixUp(labels_getter=lambda batch: batch[1]))
    declared = ua.from_torchvision(v1.Compose([ua.PerImage(Blur(), pillow=True, moves=False)]))
    assert torch.equal(declared(PICTURE, masks=IMAGE[0])[1], IMAGE[0])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "I;16", "F"])
def test_a_first_step_gets_the_callers_own_pillow_image(mode):
    picture = PICTURE.convert("L").convert(mode)
    picture.getexif()[274] = 6  # a quarter turn
    picture.info["exif"] = picture.getexif().tobytes()
    theirs = v1.Compose([ImageOps.exif_transpose, lambda x: x.convert("RGB"), v1.PILToTensor()])
    assert theirs(picture).shape == (3, 26, 20)
    assert torch.equal(ua.from_torchvision(theirs)(picture), theirs(picture))


def test_code_for_tensors_runs_before_a_conversion_and_in_our_own_list():
    halved = v2.Lambda(lambda image: image // 2)
    for ours in (
        ua.from_torchvision(v2.Compose([halved, v2.ToImage()])),
        ua.Compose([halved, ua.ToImage()]),
    ):
        assert torch.equal(ours(torch.stack([IMAGE] * 2))[1], IMAGE // 2)
    assert torch.equal(ua.Compose([halved])(PICTURE), IMAGE // 2)


def test_pretrained_weights_keep_their_antialiasing():
    theirs = models.ResNet18_Weights.DEFAULT.transforms(crop_size=6, resize_size=7, antialias=False)
    torch.testing.assert_close(ua.from_torchvision(theirs)(IMAGE), theirs(IMAGE))


@pytest.mark.parametrize(
    "slow",
    [v2.RandomErasing(1, value=255, inplace=True), v2.RandomZoomOut(side_range=(2, 2), p=1)],
    ids=["unconverted", "zoom out"],
)
@pytest.mark.parametrize("form", [torch.stack, list])
def test_points_follow_a_slow_step_in_a_branch(slow, form):
    image = torch.zeros(3, 20, 26, dtype=torch.uint8)
    image[:, 8:16, 8:16] = 255
    points = torch.tensor([[12.0, 12], [torch.nan, torch.nan]])
    targets = {
        "boxes": form([torch.tensor([[8.0, 8, 16, 16]])] * 12),
        "keypoints": form([points] * 12),
    }
    pipeline = ua.from_torchvision(v2.RandomApply([slow]))
    for moved, box, point in zip(
        *pipeline(form([image] * 12), **targets, flip_pairs=[(0, 1)]), strict=True
    ):
        x1, y1, x2, y2 = box[0].int().tolist()
        assert moved[:, y1:y2, x1:x2].min() > 200
        assert point[0].tolist() == [x1 + 4, y1 + 4]
        assert point[1].isnan().all()


def test_an_unconverted_container_gets_the_masks_fill_and_keeps_its_size_in_eval():
    padding = ua.from_torchvision(v2.RandomOrder([v2.Pad(2), v2.ColorJitter(0.1)]))
    for mode in (True, False):
        _, masks = padding.train(mode)(IMAGE, masks=torch.ones(20, 26).long(), ignore_index=255)
        assert (masks.shape, masks.unique().tolist()) == ((24, 30), [1, 255])
    colours = ua.from_torchvision(v2.RandomOrder([SLOW_ELASTIC, v2.ColorJitter(0.5)]))
    assert torch.equal(colours.eval()(IMAGE), IMAGE)
    assert torch.equal(ua.from_torchvision(v2.JPEG(9)).eval()(IMAGE), v2.JPEG(9)(IMAGE))


def test_steps_that_draw_nothing_and_take_a_batch_get_it_whole():
    frames, subsample = mixed(6), v2.UniformTemporalSubsample(2)
    assert torch.equal(ua.Compose([subsample])(frames), subsample(frames))


def test_a_step_of_ones_own_may_neither_drop_boxes_nor_change_the_format_of_plain_ones():
    for kind, given, message in (
        (v2.ConvertBoundingBoxFormat, "XYWH", "always x1, y1, x2, y2"),
        (v2.SanitizeBoundingBoxes, 1, "labels cannot follow"),
    ):
        step = type(f"{kind.__name__}Too", (kind,), {})(given)
        with pytest.raises(ValueError, match=message):
            ua.Compose([step])(IMAGE, boxes=torch.ones(1, 4))


@pytest.mark.parametrize(
    "theirs",
    [
        TwoCrops(v1),
        v1.Compose([Blur(), v1.Resize((9, 9))]),
        v2.Compose([v2.RandomZoomOut(p=1), v2.RandomResizedCrop(9)]),
    ],
    ids=["views", "Pillow", "sizes"],
)
def test_a_contact_sheet_shows_what_is_not_converted(theirs):
    views = 2 if isinstance(theirs, TwoCrops) else 1
    plain = ua.contact_sheet(ua.Resize((9, 9)), [PICTURE] * 2, draws=2 * views)
    assert (
        ua.contact_sheet(ua.from_torchvision(theirs), [PICTURE] * 2, draws=2).width == plain.width
    )
