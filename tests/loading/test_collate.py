"""`collate` leaves each sample its own, whatever the others in its batch hold."""

import numpy as np
import pytest
import torch
from torchvision import tv_tensors

import uniaug_gpu as ua
from support.images import mixed

IMAGE = mixed(1, 3, (8, 10))[0]


@pytest.mark.parametrize("counts", [(1, 2), (2, 2), (0, 0), (0, 3)], ids=str)
@pytest.mark.parametrize(
    "entry", [{"bbox": [1, 2, 3, 4]}, [1, 2, 3, 4], 7, torch.ones(4)], ids=repr
)
def test_lists_of_annotations_stay_with_their_samples(entry, counts):
    lists = [[entry] * count for count in counts]
    assert ua.collate([(IMAGE, each) for each in lists])[1] == lists
    assert ua.collate([{"image": IMAGE, "objects": each} for each in lists])["objects"] == lists


def test_views_and_tuples_are_still_fields():
    views, sizes = ua.collate([([IMAGE, ~IMAGE], (8, 10))] * 3)
    assert torch.equal(views[1][2], ~IMAGE)
    assert [side.tolist() for side in sizes] == [[8] * 3, [10] * 3]


@pytest.mark.parametrize("shape", [(8, 10, 3), (8, 10), (20, 20, 13)], ids=str)
def test_arrays_of_one_size_are_still_images(shape):
    arrays = [np.full(shape, number, np.uint8) for number in range(4)]
    images, masks = ua.collate([(array, np.zeros(shape[:2])) for array in arrays])
    pipeline = ua.Compose([ua.ToImage(), ua.CenterCrop(4)])
    assert torch.equal(pipeline(images), torch.stack([pipeline(array) for array in arrays]))
    assert masks.shape == (4, *shape[:2])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_empty_target_may_have_another_dtype(order, wrapped):
    boxes = [torch.tensor([[1, 2, 5, 7]]), torch.zeros(0, 4)]
    if wrapped:
        boxes = [tv_tensors.BoundingBoxes(b, format="XYXY", canvas_size=(8, 10)) for b in boxes]
    masks = [torch.ones(1, 8, 10).bool(), torch.zeros(0, 8, 10)]
    _, moved_masks, moved = ua.RandomHorizontalFlip(1)(
        [IMAGE] * 2, masks=masks[::order], boxes=ua.collate(boxes[::order])
    )
    assert [each.tolist() for each in moved[::order]] == [[[5, 2, 9, 7]], []]
    assert [each.shape for each in moved_masks[::order]] == [(1, 8, 10), (0, 8, 10)]


def test_an_image_list_makes_only_the_item_that_is_asked_for(monkeypatch):
    images = [IMAGE[:, row:] for row in range(5)]
    packed = ua.ImageList.of(images)
    monkeypatch.setattr(ua.ImageList, "unbind", None)
    for place in (0, 3, -1, torch.tensor(2), slice(1, None, 2)):
        torch.testing.assert_close(packed[place], images[place])
    with pytest.raises(IndexError):
        packed[5]
