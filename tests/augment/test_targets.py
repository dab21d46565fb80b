"""Boxes, keypoints and instance masks are found where the pixels went."""

import copy
import math
import random

import pytest
import torch
from torchvision.ops import masks_to_boxes

import uniaug_gpu as ua
from support.images import assert_same, mixed

MOVES = [("rotate", 1, 25)], [("shear_x", 1, 0.3), ("translate_y", 1, -0.2)], [("vflip", 1)]
MOVES += [("shear_y", 1, -0.25)], [("translate_x", 1, 0.31), ("hflip", 1)]
# Each with the most by which it enlarges, and whether it keeps rectangles upright.
STEPS = [
    (ua.RandomHorizontalFlip, 1, True),
    (ua.RandomVerticalFlip, 1, True),
    (lambda: ua.RandomCrop((70, 90), 9, True), 1, True),
    (lambda: ua.CenterCrop((81, 64)), 1, True),
    (lambda: ua.Pad((3, 10, -6, 0)), 1, True),
    (lambda: ua.Resize((75, 100), "nearest"), 1.6, True),
    (lambda: ua.Resize(70), 1.2, True),
    (lambda: ua.RandomResizedCrop((72, 80), (0.5, 1)), 1.8, True),
    (lambda: ua.RandomScaledCrop((80, 96), (0.7, 1.5)), 1.5, True),
    (lambda: ua.Compose([ua.CenterCrop(80), ua.RandomRotate90()]), 1, True),
    (lambda: ua.RandomAffine(0, (0.3, 0.3), (0.8, 1.3)), 1.3, True),
    (lambda: ua.RandomApply([ua.RandomRotation(180, "bilinear")]), 1, False),
    (
        lambda: ua.RandomAffine(30, (0.2, 0.2), (0.8, 1.3), (-9, 9, -9, 9), center=(30, 20)),
        1.5,
        False,
    ),
    (lambda: ua.RandomPerspective(0.4, 0.8), 1.3, False),
    (lambda: ua.SubPolicies(MOVES), 1.3, False),
    (lambda: ua.SubPolicies(MOVES, interpolation="bilinear"), 1.3, False),
    (lambda: ua.RandomChoice([ua.RandomRotation(50), ua.RandomVerticalFlip(1)]), 1, False),
    (lambda: ua.RandomZoomOut(0, (1, 1.5)), 1, True),
    (lambda: ua.RandomShortestSize([64, 90], 120), 1.4, True),
    (lambda: ua.RandomApply([ua.RandomResize(60, 90)]), 1.4, True),
    (lambda: ua.Letterbox((80, 96), 0), 1.5, True),
    (lambda: ua.RandomRotation(180, expand=True), 1, False),
    (lambda: ua.RandomOrder([ua.RandomVerticalFlip(), ua.Pad((9, 0, 0, 3))]), 1, True),
]


def painted(size, count, chance):
    """Rectangles in the red channel, each also a mask, and a dot in each of the others."""
    image, boxes = torch.zeros(3, *size, dtype=torch.uint8), []
    masks, dots = torch.zeros(count, *size, dtype=torch.bool), []
    for mask in masks:
        (y1, y2), (x1, x2) = (
            (low := chance.randrange(side - 12), chance.randint(low + 12, side)) for side in size
        )
        mask[y1:y2, x1:x2], image[0, y1:y2, x1:x2] = True, 255
        boxes.append([x1, y1, x2, y2])
    for channel in image[1:]:
        y, x = (chance.randrange(3, side - 3) for side in size)
        channel[y - 2 : y + 3, x - 2 : x + 3] = 255
        dots.append([x + 0.5, y + 0.5])
    return image, masks, torch.tensor(boxes).float().view(-1, 4), torch.tensor(dots)


def middle(plane):
    weights = plane.double() / plane.sum()
    axes = weights.sum(0), weights.sum(1)
    return torch.stack([own @ (torch.arange(len(own)).double() + 0.5) for own in axes]).float()


@pytest.mark.parametrize("seed", range(12))
def test_targets_are_where_the_pixels_went(seed):
    chance, seen = random.Random(seed), {"dots": 0, "boxes": 0, "gone": 0}
    for turn in range(15):
        chosen = chance.choices(STEPS, k=chance.randint(1, 3))
        pipeline = ua.Compose([build() for build, _, _ in chosen], seed=turn)
        slack = 0.75 * len(chosen) * math.prod(most for _, most, _ in chosen) + 0.5
        sizes = [(chance.randint(64, 110), chance.randint(64, 110)) for _ in range(5)]
        scene = [painted(sizes[n * (turn % 2)], n % 4, chance) for n in range(5)]
        images, masks, boxes, dots = map(list, zip(*scene, strict=True))
        images = images if turn % 2 else torch.stack(images)
        found = pipeline(images, masks=masks, boxes=boxes, keypoints=torch.stack(dots))
        for number, (image, planes, own, points) in enumerate(zip(*found, strict=True)):
            frame, note = torch.tensor(image.shape[:0:-1]), (pipeline, turn, number)
            assert (planes.shape, planes.dtype) == ((number % 4, *image.shape[1:]), torch.bool)
            assert own.shape == (number % 4, 4)
            assert (
                (own >= 0) & (own <= frame.repeat(2)) & (own[:, 2:] >= own[:, :2]).repeat(1, 2)
            ).all()

            either = torch.nn.functional.max_pool2d(image[None, :1].float(), 7, 1, 3)[0, 0] > 0
            assert not (planes.any(0) & ~either).any(), note
            assert ((image[0] > 127) != planes.any(0)).float().mean() < 0.06, note
            for plane, box in zip(planes, own, strict=True):
                if not plane.any():
                    seen["gone"] += 1
                    if all(upright for *_, upright in chosen):
                        assert not ua.visible(box, 2 * slack), note
                    continue
                tight = masks_to_boxes(plane[None])[0] + torch.tensor([0, 0, 1, 1])
                margins = (tight - box) * torch.tensor([1, 1, -1, -1])
                assert margins.min() >= -slack, note
                if all(upright for *_, upright in chosen):
                    assert margins.max() <= slack, note
                    seen["boxes"] += 1
            for plane, point in zip(image[1:], points, strict=True):
                if plane.any():  # a dot that a frame cut has lost up to half of itself
                    assert (middle(plane) - point).abs().max() <= 4 * slack, note
                    seen["dots"] += bool((middle(plane) - point).abs().max() <= 0.6)
    assert seen["dots"] > 75
    assert seen["boxes"] > 10


def test_interpolated_dots_are_within_a_tenth_of_a_pixel():
    """Half a pixel of error in any convention would show."""
    image = torch.zeros(8, 1, 90, 120)
    image[..., 40:45, 55:60] = 1
    turns = (
        ua.RandomAffine(180, (0.1, 0.1), (0.8, 1.5), 10, "bilinear"),
        ua.RandomPerspective(0.3, 1),
    )
    sizes = ua.RandomResizedCrop(100, (0.8, 1)), ua.RandomScaledCrop(110, (0.8, 1.2)), ua.Resize(50)
    for step in (*turns, *sizes, ua.SubPolicies(MOVES, interpolation="bilinear")):
        found, points = step(image, keypoints=torch.tensor([[57.5, 42.5]] * 8))
        assert (torch.stack([middle(own[0]) for own in found]) - points).abs().max() < 0.1, step


BOX = torch.tensor([[[40.0, 45, 60, 55]]])
BLANK = torch.zeros(1, 1, 100, 100, dtype=torch.uint8)


def test_a_box_does_not_swell_from_warp_to_warp():
    there, back = ua.RandomRotation((45, 45)), ua.RandomRotation((-45, -45))
    for between in ([], [ua.RandomInvert()], [ua.Lambda(torch.clone, moves=False)]):
        torch.testing.assert_close(ua.Compose([there, *between, back])(BLANK, boxes=BOX)[1], BOX)
    reach = 15 / math.sqrt(2)
    expected = torch.tensor([[[50 - reach, 50 - reach, 50 + reach, 50 + reach]]])
    torch.testing.assert_close(there(BLANK, boxes=BOX)[1], expected)


def test_what_left_the_frame_stays_gone_and_keeps_its_row():
    boxes = torch.tensor([[[0.0, 0, 20, 20], [20, 40, 60, 55], [0, 0, 0, 0]]])
    steps = ua.CenterCrop(40), ua.Pad(30), ua.RandomRotation((90, 90))
    found = ua.Compose(steps)(BLANK, boxes=boxes)[1]
    assert ua.visible(found).tolist() == [[False, True, False]]
    torch.testing.assert_close(found[0, 1], torch.tensor([40.0, 40, 55, 70]))
    turned = ua.Compose([*steps, ua.RandomRotation((30, 30))])(BLANK, boxes=boxes)[1]
    assert ua.visible(turned, 0).tolist() == [[False, True, False]]
    assert [own.tolist() for own in ua.visible([found[0], found[0, :0]], 20)] == [[False] * 3, []]


def test_keypoints_are_not_clipped_and_swap_sides_in_a_mirror():
    points = torch.tensor([[[50.0, 5], [10, 50], [90, 50], [math.nan, math.nan]]]).repeat(40, 1, 1)
    mirrors = ua.RandomHorizontalFlip(), ua.SubPolicies([[("hflip", 0.5)]]), ua.CenterCrop(60)
    pipeline = ua.Compose(mirrors, seed=0)
    found = pipeline(BLANK.expand(40, -1, -1, -1), keypoints=points, flip_pairs=[(1, 2)])[1]
    torch.testing.assert_close(found, points - 20, equal_nan=True)
    half_turn = ua.Compose([ua.RandomHorizontalFlip(1), ua.RandomVerticalFlip(1)])
    found = half_turn(BLANK, keypoints=[points[:2]], flip_pairs=[(1, 2)])[1]
    torch.testing.assert_close(found, [100 - points[:2]], equal_nan=True)


def scene(device="cpu"):
    images = mixed(3, 3, (20, 26)).to(device)
    boxes = torch.tensor([[2.0, 3, 15, 12], [9, 1, 26, 20]], device=device).repeat(3, 1, 1)
    return images, {"masks": images[:, 0] > 99, "boxes": boxes, "keypoints": boxes.view(3, 2, 2, 2)}


def detection(**options):
    warps = ua.RandomAffine(20, (0.1, 0.1), interpolation="bilinear"), ua.RandomPerspective()
    steps = ua.RandomScaledCrop(16), ua.RandomHorizontalFlip(), *warps, ua.Pad(1), ua.RandAugment(1)
    return ua.Compose([*steps, ua.RandomRotate90(), ua.Normalize(0.5, 0.2)], seed=5, **options)


def test_one_seed_gives_one_result_on_every_back_end(engine):
    images, targets = scene(engine.device)
    found = detection(backend=engine.backend)(images, **targets, labels=torch.arange(3))
    images, targets = scene()
    expected = detection(backend="torch")(images, **targets, labels=torch.arange(3))
    for own, other in zip(found[:2], expected, strict=False):
        assert_same(own, other)
    torch.testing.assert_close(found[2:], expected[2:], check_device=False)


def test_lists_plans_indices_clips_and_single_images_agree_with_a_batch():
    (images, targets), pipeline = scene(), detection()
    plan = copy.deepcopy(pipeline).sample(images)
    expected = pipeline(images, **targets)
    listed = pipeline(list(images), plan=plan, **{k: list(v) for k, v in targets.items()})
    torch.testing.assert_close([torch.stack(list(own)) for own in listed], expected)
    order = torch.tensor([2, 0, 1])
    shuffled = {kind: own[order] for kind, own in targets.items()}
    found = pipeline(images[order], plan=plan, index=order.argsort(), **shuffled)
    torch.testing.assert_close(found, expected)
    clips = {kind: own[:, None] for kind, own in targets.items()}
    found = pipeline(images[:, None], plan=plan, **clips)
    torch.testing.assert_close([own[:, 0] for own in found], expected)
    found = detection()(images[0], **{kind: own[0] for kind, own in targets.items()})
    torch.testing.assert_close(found, [own[0] for own in expected])


def test_apply_moves_targets_as_the_policy_does():
    (images, targets), policy = scene(), ua.SubPolicies(MOVES, seed=0)
    plan, targets["flip_pairs"] = policy.sample(images), [(0, 1)]
    found = ua.apply(images, plan, **targets)
    torch.testing.assert_close(found, policy(images, plan=plan, **targets), rtol=0, atol=0)
    assert not found[2].equal(targets["boxes"])


def test_empty_batches_and_images_without_boxes():
    images, targets = scene()
    found = detection()(images[:0], **{kind: own[:0] for kind, own in targets.items()})
    assert [own.shape for own in found] == [(0, 3, 18, 18), (0, 18, 18), (0, 2, 4), (0, 2, 2, 2)]
    assert detection()(images[:0], masks=[], boxes=[], keypoints=[])[1:] == ([], [], [])
    nothing = {"masks": [torch.zeros(0, 20, 26)] * 3, "boxes": [torch.tensor([])] * 3}
    _, masks, boxes = detection()(images, **nothing)
    assert ([own.shape for own in masks], [own.shape for own in boxes]) == (
        [(0, 18, 18)] * 3,
        [(0, 4)] * 3,
    )
    assert detection()(images, boxes=torch.zeros(3, 0, 4))[1].shape == (3, 0, 4)


def test_inputs_are_kept_and_whole_numbers_become_floats():
    images, targets = scene()
    given = {"boxes": targets["boxes"].long(), "keypoints": targets["keypoints"].double()}
    before = copy.deepcopy(given)
    _, boxes, points = detection()(images, **given)
    assert (boxes.dtype, points.dtype) == (torch.float32, torch.float64)
    torch.testing.assert_close(given, before)


def test_each_view_has_its_own_targets():
    views = ua.MultiView([ua.RandomHorizontalFlip(1), ua.Resize(50)])
    _, boxes, points = views(BLANK, boxes=BOX + 5, keypoints=BOX[..., :2])
    assert [own.flatten().tolist() for own in boxes] == [[35, 50, 55, 60], [22.5, 25, 32.5, 30]]
    assert [own.flatten().tolist() for own in points] == [[60, 45], [20, 22.5]]


def test_targets_compile_whole_and_follow_gradients():
    images, targets = scene()
    targets["boxes"] = [targets["boxes"][0], targets["boxes"][1, :0], targets["boxes"][2, :1]]
    eager = ua.Compose([*detection().transforms, ua.Lambda(torch.abs, moves=False)], seed=5)
    compiled = torch.compile(copy.deepcopy(eager), fullgraph=True, backend="aot_eager")
    for _ in range(2):
        found = compiled(images, **targets, flip_pairs=[(0, 1)])
        torch.testing.assert_close(found, eager(images, **targets, flip_pairs=[(0, 1)]))
    floats = (images / 255).requires_grad_()
    found = detection()(floats, **targets, flip_pairs=[(0, 1)])
    torch.testing.assert_close(found[1:], detection()(images, **targets, flip_pairs=[(0, 1)])[1:])
    assert torch.autograd.grad(found[0].sum(), floats)[0].abs().sum() > 0


def test_boxes_on_the_meta_device_need_no_values():
    images, targets = scene("meta")
    assert [own.shape[1:] for own in detection()(images, **targets)[2:]] == [(2, 4), (2, 2, 2)]


@pytest.mark.gpu
def test_targets_need_no_sync(cuda):
    cuda.runs_kernels = False
    (images, targets), pipeline = scene("cuda"), detection().cuda()
    ragged = targets | {"boxes": list(targets["boxes"]), "masks": [x[:2] > 9 for x in images]}
    for own in (targets, ragged):
        pipeline(images, **own, flip_pairs=[(0, 1)])
        torch.cuda.set_sync_debug_mode("error")
        try:
            assert pipeline(images, **own, flip_pairs=[(0, 1)])[3].is_cuda
        finally:
            torch.cuda.set_sync_debug_mode("default")


FLIP, TWO = ua.RandomHorizontalFlip(), BLANK.expand(2, -1, -1, -1)


@pytest.mark.parametrize(
    ("step", "targets", "message"),
    [
        (FLIP, {"boxes": torch.cat([BOX, BOX * math.nan])}, "box 0 of image 1 holds NaN"),
        (FLIP, {"boxes": [BOX[0], torch.cat([BOX, -BOX], 1)[0]]}, "box 1 of image 1 is reversed"),
        (ua.RandomInvert(), {"boxes": -BOX.repeat(2, 1, 1)}, "is reversed"),
        (FLIP, {"boxes": BOX}, "there are 2 images, and boxes for 1"),
        (FLIP, {"boxes": [BOX[0]] * 3}, "2 images need a list of as many boxes, got 3"),
        (FLIP, {"boxes": torch.zeros(2, 4)}, r"boxes must be \(B, N, 4\)"),
        (FLIP, {"boxes": torch.zeros(2, 1, 5)}, r"got \(2, 1, 5\)"),
        (FLIP, {"keypoints": torch.zeros(2, 17, 3)}, "Keep any visibility apart"),
        (FLIP, {"keypoints": torch.zeros(2, 3, 2), "flip_pairs": [(1, 3)]}, "flip_pairs"),
        (FLIP, {"keypoints": torch.zeros(2, 3, 2), "flip_pairs": [(0, 1), (1, 2)]}, "flip_pairs"),
        (FLIP, {"masks": [BLANK[0], BLANK[0, :, 1:]]}, r"masks must have .* got \(1, 99, 100\)"),
        (FLIP, {"masks": [BLANK[0]]}, "2 images need a list of as many masks, got 1"),
        (FLIP, {"boxes": [BOX[0]] * 2, "index": torch.tensor([1])}, "one padded tensor"),
        (ua.MixUp(), {"masks": TWO[:, 0]}, "so masks cannot follow"),
        (ua.Pad(3, padding_mode="reflect"), {"boxes": [BOX[0]] * 2}, "copies of objects"),
        (ua.RandomAffine(9, padding_mode="symmetric"), {"keypoints": BOX[0].view(2, 2)}, "copies"),
        (FLIP, {"boxes": [BOX[0]] * 2, "min_visibility": 30}, "from 0 to 1"),
        (ua.CutMix(), {"keypoints": torch.zeros(2, 2)}, "so keypoints cannot follow"),
        (ua.AugMix(), {"boxes": [BOX[0]] * 2}, "so boxes cannot follow"),
        (
            ua.Compose([ua.Lambda(lambda x: x[..., 1:], moves=False)]),
            {"boxes": [BOX[0]] * 2},
            "boxes cannot follow",
        ),
    ],
)
def test_errors_name_their_cause(step, targets, message):
    with pytest.raises(ValueError, match=message):
        step(TWO, **targets)
