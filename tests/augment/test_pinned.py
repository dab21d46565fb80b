"""What release 3841375 drew and returned for warps, branches, lists, boxes and keypoints.

`version_1/pipelines.json` holds what `digests` gave on that release. Never regenerate it.
"""

import json
from pathlib import Path

import pytest
import torch

import uniaug_gpu as ua
from support.earlier_resize import earlier_resize
from support.images import digest, pattern

STORED = Path(__file__).with_name("version_1") / "pipelines.json"


def flip():
    return ua.RandomHorizontalFlip()


def nested():
    inner = ua.RandomChoice([ua.RandomInvert(0.9), ua.Grayscale(3), ua.Identity()], [1, 2, 1])
    return ua.RandomApply([flip(), ua.RandomApply([inner, ua.RandomRotation(20)], 0.6)], 0.8)


def mixes():
    return ua.RandomChoice([ua.MixUp(0.8, 6, 0.1), ua.CutMix(1.0, 6, 0.1)])


class Twice(ua.RandomRotation):
    def forward(self, images):
        return super().forward(super().forward(images))


def hooked(step):
    step.register_forward_hook(lambda module, inputs, out: out)
    return step


MOVING = {
    "affine": lambda: [ua.RandomAffine(20, (0.1, 0.2), (0.8, 1.2), 5, "bilinear"), flip()],
    "perspective": lambda: [ua.RandomPerspective(0.4, 0.8), ua.Pad((1, 2, 3, 4), 9)],
    "turns": lambda: [ua.RandomCrop(12, 2), ua.RandomRotate90(), ua.RandomRotation(30)],
    "scaled": lambda: [ua.RandomScaledCrop(14, (0.5, 1.5)), ua.RandAugment(), ua.GaussianNoise()],
    "resized": lambda: [ua.RandomResizedCrop(9, interpolation="random"), flip(), ua.PCALighting()],
    "gates": lambda: [ua.RandomCrop(12), nested(), ua.Normalize(0.5, 0.25)],
    "fork": lambda: [ua.RandomChoice([ua.RandomCrop(9), ua.CenterCrop(9), ua.RandomCrop(9, 2)])],
    "deep fork": lambda: [
        ua.RandomApply([ua.RandomChoice([ua.RandomCrop(9), ua.CenterCrop(9)]), flip()], 1),
        ua.RandomApply([hooked(nested())], 0.7),
    ],
    "views": lambda: [ua.MultiView([ua.RandomCrop(8)] * 2 + [nested()]), flip()],
    "subclass": lambda: [ua.RandomCrop(12), Twice(20), flip()],
}
BLENDING = {
    "mixes": lambda: [ua.RandomCrop(12), ua.ToTensor(), ua.RandomApply([mixes()], 0.9)],
    "mix or not": lambda: [ua.RandomCrop(12), ua.RandomChoice([ua.RandomInvert(), mixes()])],
    "augmix": lambda: [ua.AugMix(), ua.AugMix(2, 2, 2)],
    "function": lambda: [ua.RandomApply([torch.bitwise_not, flip()]), ua.RandomCrop(9)],
}


def tensors(found):
    if isinstance(found, torch.Tensor):
        rounded = (found * 1024).round() + 0 if found.is_floating_point() else found
        return [torch.tensor(found.shape), rounded]
    return [tensor for part in found for tensor in tensors(part)]


def targets(name, images):
    if name in BLENDING:
        return {"labels": torch.arange(6)}
    box, point = torch.tensor([3.0, 2, 12, 11]), torch.tensor([[4.5, 6], [9, 3]])
    given = {"flip_pairs": [(0, 1)], "ignore_index": 255}
    if isinstance(images, list):
        given["boxes"] = [box.expand(row % 3, 4) for row in range(6)]
        given["keypoints"] = [point.expand(row % 2, 2, 2) for row in range(6)]
        return given | {"masks": [image[: row % 3].long() for row, image in enumerate(images)]}
    given |= {"boxes": box.expand(6, 2, 4), "keypoints": point.expand(6, 2, 2)}
    return given | {"masks": images[:, 0].long()}


def digests(name, backend):
    """For a batch and then a list: a plan, a call, and a call in `.eval()`."""
    batch, found = pattern(6), []
    for images in (batch, [image[:, row // 2 :, row:] for row, image in enumerate(batch)]):
        module = ua.Compose((MOVING | BLENDING)[name](), seed=5, backend=backend)
        plan, given = module.sample(images), targets(name, images)
        found.append(digest(plan.ops, plan.values, torch.tensor(plan.widths)))
        found.append(digest(*tensors(module(images, **given))))
        found.append(digest(*tensors(module.eval()(images, **given))))
    return found


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("name", MOVING | BLENDING)
def test_seeded_plans_images_and_targets(name, backend):
    expected = json.loads(STORED.read_text())[name]
    if name in ("scaled", "resized"):  # only the order, and a mask's ties, have changed
        with earlier_resize():
            assert digests(name, "torch") == expected
        expected = digests(name, "torch")
    assert digests(name, backend) == expected
