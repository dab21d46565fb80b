"""Formulas from torch functions: what they compute, what they refuse, and where they travel."""

import copy
import io
import math
import operator
import pickle
import random

import numpy as np
import pytest
import torch

import uniaug_gpu as ua
from support.images import mixed
from support.process import python
from support.steps import FORMULAS

UNARY = [torch.abs, torch.floor, torch.ceil, torch.round, torch.trunc, torch.sign, operator.neg]
UNARY += [torch.sqrt, torch.exp, torch.log, torch.sin, torch.cos, lambda x: x.clamp(0.2, 0.9)]
UNARY += [lambda x: x**3, lambda x: 2.5**x, lambda x: 3 / x, lambda x: 7 * x - 2]
BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.mod]
BINARY += [torch.minimum, torch.maximum, torch.atan2, operator.floordiv]
BINARY += [lambda x, y: torch.where((x > y) | ~(y <= 0.5), x, y * 2), lambda x, y: (x != y) * x]


def random_formula(seed):
    def formula(*values, amount):
        chance, values = random.Random(seed), [*values, amount]
        for _ in range(9):
            operation = chance.choice(UNARY + BINARY * 2)
            operands = [values[-1], chance.choice(values)][: 1 if operation in UNARY else 2]
            values.append(operation(*operands))
        return [values[-place] + values[0] * 0.1 for place in (1, 3, 5)]

    return formula


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_random_formulas_give_the_same_bytes(backend, seed, device):
    """They are full of NaN and infinities, and the interpreter checks each access."""
    formula, ranges = random_formula(seed), {"amount": (-2, 3)}
    steps = [
        ua.ValueOp(lambda x, amount: formula(x, amount=amount)[0], ranges, per_channel=seed % 2),
        ua.PixelOp(formula, ranges, p=0.8),
        ua.Distortion(lambda x, y, amount: formula(x, y, amount=amount)[:2], ranges),
    ]
    dtype = (torch.uint8, torch.float32, torch.float16, torch.uint16)[seed % 4]
    images = (mixed(3, 3, (9, 13)) / (255 if dtype.is_floating_point else 1)).to(dtype)
    there = images.to(device if backend == "triton" else "cpu")
    for step in steps:
        ours, theirs = (ua.Compose([step], seed=seed, backend=name) for name in (backend, "torch"))
        with np.errstate(all="ignore"):
            found = ours(there).cpu().float()
        torch.testing.assert_close(found, theirs(images).float(), rtol=0, atol=0, equal_nan=True)


def spread(low, high, by_powers=False):
    shares = torch.rand(200_000, dtype=torch.float64)
    return (low * (high / low) ** shares if by_powers else low + (high - low) * shares).float()


RANGES = {  # with the most units in the last place, as the guide states them
    "exp": (lambda x, y: torch.exp(x), lambda: (spread(-87, 88),) * 2, 2),
    "log": (lambda x, y: torch.log(x), lambda: (spread(1e-44, 1e38, True),) * 2, 2),
    "log near 1": (lambda x, y: torch.log(x), lambda: (spread(0.5, 2),) * 2, 2),
    "sin": (lambda x, y: torch.sin(x), lambda: (spread(-1000, 1000),) * 2, 3),
    "cos": (lambda x, y: torch.cos(x), lambda: (spread(-1000, 1000),) * 2, 3),
    "atan2": (torch.atan2, lambda: (spread(-9, 9), spread(-9, 9)), 4),
    "pow": (operator.pow, lambda: (spread(1e-6, 1e6, True), spread(-5, 5)), 5),
    "sqrt": (lambda x, y: torch.sqrt(x), lambda: (spread(1e-30, 1e30, True),) * 2, 0.5),
    "whole powers": (lambda x, y: x**-5, lambda: (spread(-9, 9),) * 2, 5),
}


def computed(function, x, y, backend="numba"):
    images = torch.stack([x, y, y]).view(1, 3, -1, min(len(x), 1000))
    return ua.PixelOp(lambda x, y, z: (function(x, y), y, z), backend=backend)(images)[
        0, 0
    ].flatten()


@pytest.mark.parametrize("name", RANGES)
def test_functions_are_within_a_few_units_in_the_last_place(name):
    function, draw, most = RANGES[name]
    x, y = draw()
    exact = function(x.double(), y.double())
    units = (computed(function, x, y) - exact).abs() / np.spacing(exact.float().abs().numpy())
    assert units.max() <= most
    assert torch.equal(computed(function, x, y, "torch"), computed(function, x, y))


@pytest.mark.parametrize("function", [operator.pow, *(lambda x, y, f=f: f(x) for f in UNARY[:10])])
def test_special_values_are_torchs(function):
    ends = torch.tensor([0, 1, -1, 0.5, -2.5, 3, 2, -2, math.inf])
    x, y = torch.cartesian_prod(ends, ends[:-1]).T
    torch.testing.assert_close(computed(function, x, y), function(x, y), equal_nan=True)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x > 0.5 else 0, "torch.where"),
        (lambda x: max(x, 0.1), "torch.maximum"),
        (lambda x: math.sin(x), "torch.sin and not math.sin"),
        (lambda x: torch.tanh(x), "cannot use tanh.*sqrt"),
        (lambda x: x - x.mean(), "cannot use mean"),
        (lambda x: x[0], "cannot use indexing"),
        (lambda x: x * torch.ones(3), "constants must be|only numbers"),
        (lambda x: torch.round(x, decimals=2), "takes no decimals"),
        (lambda x: torch.where(x, 0, 1), "must be a comparison"),
        (lambda x: None, "must return numbers"),
        (lambda x, gamma: x, "gamma"),
    ],
)
def test_what_cannot_be_compiled_is_named(function, message):
    with pytest.raises(TypeError, match=message):
        ua.ValueOp(function)


def test_a_stored_formula_is_never_run_as_text():
    step = ua.ValueOp(lambda x: x * 2)
    step._declared = step._declared.replace("multiply", "print(1) or multiply")
    with pytest.raises((KeyError, ValueError), match="print"):
        step(mixed(1))


def pipeline():
    return ua.Compose([build() for build in FORMULAS], seed=2)


def test_formulas_survive_pickling_compiling_and_export():
    images, points = mixed(3), {"keypoints": torch.rand(3, 4, 2) * 20 + 5}
    module = ua.Compose([build() for build in FORMULAS[:3]], seed=2)
    file = io.BytesIO()
    torch.export.save(torch.export.export(copy.deepcopy(module), (images,), points), file)
    travelled = [
        pickle.loads(pickle.dumps(module)),
        torch.compile(copy.deepcopy(module), fullgraph=True, backend="aot_eager"),
        torch.export.load(io.BytesIO(file.getvalue())).module(),
    ]
    expected = module(images, **points)
    for each in travelled:
        torch.testing.assert_close(each(images, **points), expected, equal_nan=True)


def test_a_formula_with_no_source_file_is_cached_on_disk(tmp_path):
    code = "import torch, uniaug_gpu as ua; from uniaug_gpu.kernels.cpu import compiling\n{}\n"
    code += "assert ua.ValueOp(lambda x: x * 0.4321)(torch.ones(1, 2, 2)).max() < 0.44"
    python("-c", code.format(""))
    python("-c", code.format("compiling._compile = None"))
