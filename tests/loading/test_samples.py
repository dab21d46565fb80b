"""The forms of a sample, and the targets that follow its image."""

import collections

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors

import uniaug_gpu as ua
from support.files import noise, photo, saved, training, turned, upright
from support.training import put

SIZE = 40, 60
PNG = saved(noise(0, SIZE), "PNG")
LABELS = (np.arange(40 * 60).reshape(SIZE) // 7 % 5).astype(np.uint8)
MASK = saved(LABELS, "PNG")
FLIP = ua.RandomHorizontalFlip(1)
FLIPPED, FLIPPED_MASK = upright(PNG).flip(-1), torch.from_numpy(LABELS).flip(-1)


def first(sample, pipeline=FLIP, **options):
    return next(iter(ua.Loader([sample] * 2, pipeline, 2, **options)))


def test_a_file_is_a_path_or_bytes(tmp_path):
    path = put(tmp_path / "no ending", PNG)
    as_tensor = torch.frombuffer(bytearray(PNG), dtype=torch.uint8)
    for file in (path, str(path), PNG, bytearray(PNG), as_tensor, {"bytes": None, "path": path}):
        assert first(file)[1].equal(FLIPPED)
        assert first((file, 3))[0][1].equal(FLIPPED)


def test_decoded_images(tmp_path):
    for image in (Image.open(put(tmp_path / "a.png", PNG)), noise(0, SIZE), upright(PNG)):
        images, labels = first([image, 3])
        assert (images[1].equal(FLIPPED), labels.tolist()) == (True, [3, 3])


def test_a_decoder_of_ones_own(tmp_path):
    np.save(path := tmp_path / "a.npy", bands := np.ones((4, 6, 13), np.uint16))
    assert first(path, decode=np.load).shape == (2, 13, *bands.shape[:2])
    with pytest.raises(ValueError, match=r"cannot read the image .*b\.npy"):
        first(put(tmp_path / "b.npy", b"no array at all"), decode=np.load)


def test_a_batch_has_its_samples_structure(tmp_path):
    path = str(put(tmp_path / "a.png", PNG))
    _, caption, name = first((path, "BMW, a car", path))
    assert (caption, name) == (["BMW, a car"] * 2, [path] * 2)
    row = collections.namedtuple("Row", "picture age")
    assert first(row(path, 2.5)).age.tolist() == [2.5, 2.5]
    batch = first({"file_name": "b.jpg", "id": 7, "image": path, "meta": {"day": 1}})
    assert batch["image"][0].equal(FLIPPED)
    assert (batch["file_name"], batch["meta"]["day"].tolist()) == (["b.jpg"] * 2, [1, 1])


@pytest.mark.parametrize(
    ("sample", "image", "label"),
    [
        ({"label": 2, "pixels": {"bytes": PNG, "path": "a.png"}}, "pixels", "label"),
        (
            {"__key__": "a", "__url__": "b.tar", "cls": b"2\n", "jpg": PNG, "txt": b"7"},
            "jpg",
            "cls",
        ),
        ((PNG, b"2"), 0, 1),
        ((PNG, "a name", np.int64(2)), 0, 2),
    ],
    ids=["Hugging Face", "WebDataset", "its tuples", "labels last"],
)
def test_labels_reach_the_pipeline(sample, image, label):
    batch = first(sample, ua.Compose([training(), ua.CutMix(1.0, 3)]))
    assert batch[image].shape == (2, 3, 8, 8)
    assert batch[label].allclose(torch.tensor([0.0, 0.0, 1.0]))


def test_masks_follow_as_files_and_as_arrays(tmp_path):
    palette = Image.fromarray(LABELS, "L").convert("P")
    palette.putpalette(bytes(range(255, 0, -1)))
    files = MASK, put(tmp_path / "m.png", saved(palette, "PNG")), palette
    for mask in files:
        assert first((PNG, mask, 3))[1][1].equal(FLIPPED_MASK)
    for mask in (*files, LABELS, torch.from_numpy(LABELS), tv_tensors.Mask(LABELS)):
        assert first({"mask": mask, "image": PNG})["mask"][1].equal(FLIPPED_MASK)
    stored = {"bytes": MASK, "path": None}
    assert first({"image": PNG, "annotation": stored})["annotation"][1].equal(FLIPPED_MASK)
    assert first({"jpg": PNG, "seg.png": MASK})["seg.png"][1].equal(FLIPPED_MASK)
    assert first((PNG, {"masks": [MASK] * 3}))[1]["masks"][1].equal(FLIPPED_MASK.expand(3, -1, -1))
    wide = saved(LABELS.astype(np.uint16) * 300, "PNG")
    assert first((PNG, wide))[1][1].int().equal(FLIPPED_MASK.int() * 300)


def test_padded_masks_need_their_label():
    with pytest.raises(ValueError, match="ignore_index"):
        first((PNG, MASK), ua.Pad(1, fill=114))
    assert first((PNG, MASK), ua.Pad(1), ignore_index=255)[1][0][0, 0] == 255
    assert first((PNG, MASK), ua.Pad(1, fill={tv_tensors.Mask: 9, "others": 0}))[1][0][0, 0] == 9


def test_boxes_and_keypoints_follow_and_may_be_missing():
    whole = {"boxes": [[0, 5, 10, 20]], "labels": [4], "keypoints": [[[1, 2], [3, 4]]]}
    samples = [(PNG, whole), (PNG, {"boxes": [], "labels": []}), (PNG, {})]
    _, targets = next(iter(ua.Loader(samples, FLIP, 3, flip_pairs=[(0, 1)])))
    assert [boxes.tolist() for boxes in targets["boxes"]] == [[[50, 5, 60, 20]], [], []]
    assert [each.tolist() for each in targets["keypoints"]] == [[[[57, 4], [59, 2]]], [], []]
    assert [own if own is None else own.tolist() for own in targets["labels"]] == [[4], [], None]


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ((PNG, torch.zeros(2, 4)), "would not follow"),
        ((PNG, [[0, 0, 4, 4]]), "would not follow"),
        ((PNG, LABELS), "would not follow"),
        ({"image": PNG, "objects": {"bbox": [[0, 0, 4, 4]]}}, "would not follow"),
        ({"image": PNG, "depth": LABELS}, "would not follow"),
        ({"jpg": PNG, "png": MASK}, "second image"),
        ((PNG, MASK, MASK), "two places"),
        ((PNG, saved(LABELS.T, "PNG")), r"number 0: it is \(40, 60\) .* its mask \(60, 40\)"),
        ((PNG, MASK[:50]), "the mask of number 0"),
        (saved(noise(0, (2, 16500)), "JPEG"), "Give max_side"),
    ],
    ids=range(10),
)
def test_what_cannot_follow_is_an_error(sample, message):
    with pytest.raises((TypeError, ValueError), match=message):
        first(sample)


@pytest.mark.parametrize("kind", ["JPEG", "CMYK", "PNG"])
@pytest.mark.parametrize(("size", "orientation"), [((333, 515), 1), ((400, 301), 6), ((30, 40), 8)])
def test_max_side_is_near_a_resize_of_the_whole_image(kind, size, orientation):
    image = photo(*size).convert("CMYK" if kind == "CMYK" else "RGB")
    file = saved(image, "PNG" if kind == "PNG" else "JPEG", exif=turned(orientation), quality=95)
    found, whole = first(file, None, max_side=48)[0], upright(file)
    scale = min(1, 48 / max(size))
    assert list(found.shape[1:]) == [round(side * scale) for side in whole.shape[1:]]
    error = (found.float() - ua.Resize(found.shape[1:])(whole)).abs().mean()
    assert error < (3 if kind != "PNG" else 0.5)


def test_targets_follow_max_side():
    canvas = {"canvas_size": SIZE}
    sample = {
        "image": PNG,
        "mask": MASK,
        "boxes": [[6, 4, 30, 20]],
        "keypoints": np.array([[30.0, 10.0]]),
        "theirs": tv_tensors.BoundingBoxes([[6, 4, 24, 16]], format="XYWH", **canvas),
        "their mask": tv_tensors.Mask(LABELS),
    }
    batch = first(sample, max_side=30)
    assert batch["image"].shape == (2, 3, 20, 30)
    expected = torch.from_numpy(np.array(Image.fromarray(LABELS).resize((30, 20), 0))).flip(-1)
    assert batch["mask"][0].equal(expected)
    assert batch["their mask"][0].equal(expected)
    assert batch["boxes"][0].tolist() == [[15, 2, 27, 10]]
    assert batch["keypoints"][0].tolist() == [[15, 5]]
    assert (batch["theirs"][0].tolist(), batch["theirs"][0].canvas_size) == (
        [[15, 2, 12, 8]],
        (20, 30),
    )
    assert sample["keypoints"].tolist() == [[30, 10]]


def test_deep_files_keep_their_depth_or_take_bits():
    file = saved(np.full(SIZE, 4000, np.uint16), "PNG")
    assert first(file, bits=12).unique().tolist() == [250]
    kept = first(file, mode="unchanged", max_side=30)
    assert (kept.shape, kept.dtype, kept.int().unique().tolist()) == (
        (2, 1, 20, 30),
        torch.uint16,
        [4000],
    )
