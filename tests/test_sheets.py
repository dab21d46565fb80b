"""Contact sheets."""

import numpy as np
import pytest
import torch

import uniaug_gpu as ua
from support.images import MEAN, STD, mixed
from uniaug_gpu import sheets

SIDE = 64


def picture(sheet, column):
    """Of the first row."""
    left = 8 + column * (SIDE + 8)
    return torch.tensor(np.array(sheet)[8 : 8 + SIDE, left : left + SIDE]).permute(2, 0, 1)


@pytest.fixture
def captions(monkeypatch):
    found, laid_out = [], sheets.laid_out

    def noting(rows, side):
        found.extend([cell.lines for cell in row] for row in rows)
        return laid_out(rows, side)

    monkeypatch.setattr(sheets, "laid_out", noting)
    return found


def test_draws_are_shown_with_normalising_undone_and_the_seed_kept(captions):
    images, last = mixed(2, 3, (SIDE, SIDE)), [ua.ToTensor(), ua.Normalize(MEAN, STD)]
    pipeline, plain = (ua.Compose([ua.TrivialAugment(), *own], seed=3) for own in (last, []))
    sheet = ua.contact_sheet(pipeline, images, 3, side=SIDE, names=["a", "b"])
    assert (sheet.mode, sheet.width, pipeline.state[1]) == ("RGB", 4 * (SIDE + 8) + 8, 0)
    assert torch.equal(picture(sheet, 0), images[0])
    assert captions[1][0] == ["b", "original"]
    for column in (1, 2, 3):
        plan = plain.sample(images)
        assert torch.equal(picture(sheet, column), plain(images, plan=plan)[0])
        assert captions[0][column] == (
            [sheets.label(op) for op in plan.tolist()[0][0]] or ["no op"]
        )


def test_targets_are_drawn_where_they_went():
    image, mask = torch.zeros(3, SIDE, SIDE, dtype=torch.uint8), torch.zeros(SIDE, SIDE).long()
    mask[40:50, 4:14] = 3
    for name, target, place in (
        ("masks", mask, (40, 50, 50, 60)),
        ("boxes", torch.tensor([[4.0, 10, 24, 30]]), (10, 30, 40, 60)),
        ("keypoints", torch.tensor([[10.0, 20]]), (18, 23, 52, 57)),
    ):
        sheet = ua.contact_sheet(ua.RandomHorizontalFlip(1), image, 1, side=SIDE, **{name: target})
        rows, columns = picture(sheet, 1).any(0).nonzero().T.tolist()
        assert (min(rows), max(rows) + 1, min(columns), max(columns) + 1) == place


def test_deep_images_are_shown_in_their_own_window():
    ramp = torch.linspace(-1000, 1000, SIDE).expand(1, 13, SIDE, SIDE).short()
    sheet = ua.contact_sheet(ua.Normalize(40, 400), ramp, 1, side=SIDE, channels=(3, 2, 1))
    assert torch.equal(picture(sheet, 0), picture(sheet, 1))
    assert picture(sheet, 1)[0, 0, [0, SIDE // 2, -1]].tolist() == [0, 129, 255]


def test_views_mixing_lists_and_the_users_own_steps(captions):
    images = [mixed(1, 3, (20 + n, 30))[0] for n in range(2)]
    views = ua.MultiView([ua.RandomResizedCrop(16), ua.RandomInvert(1)])
    ua.contact_sheet(views, images, 2)
    assert [lines[0].split()[0] for lines in captions[0]] == [
        "original",
        *["resized_crop", "invert"] * 2,
    ]
    ua.contact_sheet(ua.Compose([ua.CenterCrop(16), ua.MixUp(num_classes=5)]), images, 1)
    assert captions[-1][1][-1].startswith("mixup")
    ua.contact_sheet(lambda x: 255 - x, mixed(1), 1)
    assert captions[-1][1] == ["no op"]


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (mixed(1)[:0], {}, "1 to 256"),
        (mixed(2), {"names": ["a"]}, "as many names"),
        (mixed(2), {"channels": 3}, "channels must be"),
        (mixed(2), {"draws": 0}, "draws"),
    ],
)
def test_errors_name_their_cause(images, options, message):
    with pytest.raises(ValueError, match=message):
        ua.contact_sheet(ua.RandomInvert(), images, **options)
