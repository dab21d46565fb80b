"""`PerImage`, and how it stands among the built-in steps."""

import copy
import pickle

import numpy as np
import pytest
import torch
from PIL import ImageOps

import uniaug_gpu as ua
from support.images import mixed

IMAGES = mixed(6, 3, (10, 12))
LISTED = [image[:, row:] for row, image in enumerate(IMAGES)]
INVERTING = {
    "tensor": ua.PerImage(torch.bitwise_not),
    "in place": ua.PerImage(torch.Tensor.bitwise_not_),
    "Pillow": ua.PerImage(ImageOps.invert, pillow=True),
    "array": ua.PerImage(lambda picture: 255 - np.array(picture), pillow=True),
}


@pytest.mark.parametrize("name", INVERTING)
@pytest.mark.parametrize(
    "images",
    [IMAGES, IMAGES[0], IMAGES[:, :1], IMAGES[:0], IMAGES.view(2, 3, 3, 10, 12), LISTED],
    ids=["batch", "single", "grey", "empty", "clips", "list"],
)
def test_it_takes_every_form_and_changes_no_input(images, name):
    before = copy.deepcopy(images)
    expected = [~image for image in images] if isinstance(images, list) else ~images
    torch.testing.assert_close(INVERTING[name](images), expected)
    torch.testing.assert_close(images, before)


def around(step, **options):
    return ua.Compose([ua.RandomCrop(8), step, ua.RandomHorizontalFlip()], seed=0, **options)


def test_the_steps_around_it_keep_their_draws_plans_and_index(engine):
    index, images = torch.tensor([5, 0, 0]), IMAGES.to(engine.device)
    expected = around(ua.Lambda(torch.bitwise_not))(IMAGES, index=index)
    pipeline = around(INVERTING["Pillow"], backend=engine.backend)
    plan = pickle.loads(pickle.dumps(pipeline)).sample(images, index=index)
    assert torch.equal(pipeline(images, index=index).cpu(), expected)
    assert torch.equal(pipeline(images, index=index, plan=plan).cpu(), expected)


def test_sizes_may_differ_afterwards_and_a_list_of_one_size_can_be_mixed():
    sides = iter(range(4, 10))
    cut = ua.PerImage(lambda image: image[:, : next(sides)])
    assert [image.shape[1] for image in cut(IMAGES)] == [4, 5, 6, 7, 8, 9]
    mixing = ua.Compose([ua.PerImage(lambda image: image[:, :4]), ua.MixUp(1, 6)])
    assert [each.shape for each in mixing(LISTED, torch.arange(6))] == [(6, 3, 4, 12), (6, 6)]


def test_in_a_branch_it_runs_on_the_images_that_keep_it():
    seen = []
    step = ua.PerImage(lambda image: seen.append(1) or ~image)
    images = mixed(200, 3, (4, 4))
    expected = ua.RandomApply([ua.Lambda(torch.bitwise_not)], 0.1, seed=0)(images)
    assert torch.equal(ua.RandomApply([step], 0.1, seed=0)(images), expected)
    assert len(seen) <= 1 + (expected != images).flatten(1).any(1).sum()


def test_gradients_pass_and_parameters_belong_to_the_pipeline():
    pipeline = around(ua.PerImage(torch.nn.Conv2d(3, 3, 1)))
    pipeline(IMAGES / 255).sum().backward()
    assert [parameter.grad.abs().sum() > 0 for parameter in pipeline.parameters()] == [True] * 2


def breaks_the_graph(image):
    return ~image if image.sum().item() >= 0 else image


@pytest.mark.parametrize("kind", [ua.Lambda, ua.PerImage])
def test_compiled_code_goes_on_after_code_that_it_cannot_trace(kind):
    torch.compiler.reset()
    eager = around(kind(breaks_the_graph, moves=False))
    compiled = torch.compile(copy.deepcopy(eager), backend="aot_eager")
    for _ in range(2):
        found = compiled(IMAGES, masks=IMAGES[:, 0])
        torch.testing.assert_close(found, eager(IMAGES, masks=IMAGES[:, 0]))


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: ua.PerImage(3), TypeError, "needs a function"),
        (lambda: ua.PerImage(abs, moves="no"), TypeError, "moves must be"),
        (lambda: ua.PerImage(lambda image: None)(IMAGES), TypeError, "got NoneType"),
        (lambda: INVERTING["Pillow"](IMAGES / 255), TypeError, "1 to 4 channels of uint8"),
        (lambda: around(ua.PerImage(torch.flatten))(IMAGES), ValueError, "images must be"),
        (lambda: ua.RandomApply([ua.PerImage(lambda x: [x, x])])(IMAGES), ValueError, "views"),
        (
            lambda: ua.PerImage(lambda x: x[:, 1:], moves=False)(IMAGES, masks=IMAGES),
            ValueError,
            "changes the images' size",
        ),
    ],
)
def test_mistakes_are_named(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
