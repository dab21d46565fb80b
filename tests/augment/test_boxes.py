"""What is visible of a box, and rotated boxes."""

import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import uniaug_gpu as ua
from support.scenes import scene

BLANK = torch.zeros(1, 1, 100, 100, dtype=torch.uint8)


def test_a_box_whose_object_left_is_not_visible_although_its_hull_reaches_in():
    pole = torch.tensor([[[0.0, 5, 100, 15], [0, 45, 100, 55]]])
    turned = ua.Compose([ua.RandomRotation((45, 45)), ua.CenterCrop(40)])
    assert ua.visible(turned(BLANK, boxes=pole)[1], 0).tolist() == [[False, True]]


def test_the_visible_fraction_is_that_of_the_pixels(engine):
    images, boxes, _, masks = scene(3 if engine.interpreted else 40, 1, (120, 120), objects=4)
    images, boxes, masks = map(torch.stack, (images, boxes, masks))
    steps = ua.RandomAffine(180, (0.2, 0.2)), ua.RandomCrop(90), ua.RandomRotation(90)
    plan = ua.Compose(steps, seed=0).sample(images)
    left = ua.Compose(steps)(images, masks=masks, plan=plan)[1].sum((2, 3)) / masks.sum((2, 3))
    pipeline, tiny = ua.Compose(steps, backend=engine.backend), images[:, :1].to(engine.device)
    for least in (0.6,) if engine.interpreted else (0.0, 0.3, 0.6, 0.9):
        found = pipeline(tiny, boxes=boxes, plan=plan, min_visibility=least)[1].cpu()
        is_clear = (left - least).abs() > 0.03
        assert ua.visible(found, 0)[is_clear].equal((left > least)[is_clear])


def test_tight_boxes_from_masks():
    _, boxes, _, masks = scene(5)
    torch.testing.assert_close(ua.boxes_of(masks), boxes, rtol=0, atol=0)
    assert ua.boxes_of(torch.zeros(2, 3, 4, 5)).equal(torch.zeros(2, 3, 4))


def corners_of(boxes):
    corners = v2.functional.convert_bounding_box_format(boxes, new_format="XYXYXYXY")
    return corners.as_subclass(torch.Tensor).view(-1, 4, 2)


@pytest.mark.parametrize("form", ["XYWHR", "CXCYWHR", "XYXYXYXY"])
@pytest.mark.parametrize("mode", ["soft", "hard", None])
def test_rotated_boxes_equal_torchvisions(form, mode):
    numbers = torch.tensor([[50.0, 40, 30, 12, 25], [30, 60, 10, 24, -70], [80, 50, 30, 16, 10]])
    boxes = tv_tensors.BoundingBoxes(
        numbers, format="CXCYWHR", canvas_size=(100, 100), clamping_mode=mode
    )
    boxes = v2.ConvertBoundingBoxFormat(form)(boxes)
    steps = v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1), v2.Resize(50), v2.Pad((3, 9))
    for step in (*steps, v2.Resize((80, 120)), v2.RandomRotation((30, 30)), v2.CenterCrop(76)):
        expected, found = step(BLANK[0], boxes)[1], ua.from_torchvision(step)(BLANK[0], boxes)[1]
        assert (found.format, found.canvas_size) == (expected.format, expected.canvas_size)
        apart = torch.cdist(corners_of(found), corners_of(expected))
        assert max(apart.amin(1).max(), apart.amin(2).max()) < 0.02, step


def test_plain_corners_are_rotated_boxes(engine):
    corners = torch.tensor([[[40.0, 45, 60, 45, 60, 55, 40, 55], [1, 1, 9, 1, 9, 5, 1, 5]]])
    steps = ua.RandomRotation((90, 90)), ua.CenterCrop(60)
    pipeline = ua.Compose(steps, backend=engine.backend)
    found = pipeline(BLANK.to(engine.device), boxes=corners)[1].cpu()
    assert ua.visible(found).tolist() == [[True, False]]
    points = {tuple(point) for point in found[0, 0].view(4, 2).round().tolist()}
    assert points == {(25, 20), (35, 20), (35, 40), (25, 40)}
    assert len(ua.Compose([*steps, ua.SanitizeBoundingBoxes()])(BLANK, boxes=corners)[1][0]) == 1
