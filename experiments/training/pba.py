"""The schedules of Population Based Augmentation (Ho et al., 2019), applied as its code does."""

from __future__ import annotations

import ast
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import uniaug_gpu as ua
from uniaug_gpu.core.draws import MAX_CHAINS

SEARCH_EPOCHS = 200  # of the published CIFAR-10 schedule; SVHN's has 160
Numbers = tuple[int, ...]  # a policy: 30 pairs of a probability in tenths and a level
Schedule = list[tuple[int, Numbers]]  # each policy with its first epoch in the search
Chain = list[tuple[str, float, float | None]]

_SIDE = 32  # of the images in whose pixels the levels are given
_MOST_OPS = (0.2, 0.3, 0.5)  # the chances that an image gets at most 0, 1 and 2
_CUTOUT = "centred_cutout"
_MAGNITUDES: dict[str, Callable[[int], float | None]] = {  # by level, in the file's order
    "rotate": lambda n: 3 * n,
    **dict.fromkeys(("translate_x", "translate_y"), lambda n: n / _SIDE),
    **dict.fromkeys(("brightness", "color"), lambda n: 0.1 + 0.18 * n),
    "invert": lambda n: None,
    "sharpness": lambda n: 0.1 + 0.18 * n,
    "posterize": lambda n: 4 - 4 * n // 10,
    "shear_x": lambda n: 0.03 * n,
    "solarize": lambda n: 256 - 256 * n // 10,
    "shear_y": lambda n: 0.03 * n,
    **dict.fromkeys(("equalize", "autocontrast"), lambda n: None),
    _CUTOUT: lambda n: 2 * n / _SIDE,
    "contrast": lambda n: 0.1 + 0.18 * n,
}


def _numbers(policy: Any) -> Numbers:
    policy = policy.get("hp_policy") if isinstance(policy, dict) else policy
    if not (isinstance(policy, (list, tuple)) and len(policy) == 4 * len(_MAGNITUDES)):
        raise ValueError(f"a policy must be 60 whole numbers, got {policy!r:.60}")
    if any(number not in range(top) for number, top in zip(policy, itertools.cycle((11, 10)))):
        raise ValueError("a policy must alternate probabilities of 0 to 10 with levels of 0 to 9")
    return tuple(map(int, policy))


def _change(line: str) -> tuple[Any, Any, int, Numbers, Numbers]:
    try:
        trial, copied, _, epoch, old, new = ast.literal_eval(line.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError(
            "each line of a PBA schedule lists two trials, their epochs, and two policies"
        ) from None
    if not isinstance(epoch, int) or epoch < 0:
        raise ValueError(f"the fourth item must be an epoch, got {epoch!r:.60}")
    return trial, copied, epoch, _numbers(old), _numbers(new)


def read_schedule(path: str | os.PathLike[str], search_epochs: int = SEARCH_EPOCHS) -> Schedule:
    """Each line says that a trial copied another, and then changed the policy."""
    schedule: Schedule = []
    last_trial = None
    lines = Path(path).expanduser().read_text("utf-8-sig", "replace").splitlines()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            trial, copied, epoch, old, new = _change(line)
            if not schedule or copied != last_trial:  # earlier lines are another trial's history
                schedule = [(0, old)]
            if epoch < schedule[-1][0]:
                raise ValueError(f"epoch {epoch} follows epoch {schedule[-1][0]}")
            if epoch > search_epochs:
                raise ValueError(f"epoch {epoch} is beyond search_epochs={search_epochs}")
        except ValueError as error:
            raise ValueError(f"line {number} of {path}: {error}") from None
        schedule.append((epoch, new))
        last_trial = trial
    if not schedule:
        raise ValueError(f"{path} is empty")
    return schedule


def chances(policy: Numbers) -> tuple[list[Chain], np.ndarray]:
    """Every chain that an image can get, and its chance.

    The entries are shuffled, and tried in turn until enough have applied. That is as if each had a
    uniform time t, by which entry k has not applied with the chance 1 - p_k t.
    """
    ops = zip(itertools.cycle(_MAGNITUDES), policy[1::2])
    entries = [(name, 1.0, _MAGNITUDES[name](level)) for name, level in ops]
    p = np.array(policy[::2]) / 10
    nodes, weights = np.polynomial.legendre.leggauss(len(p) // 2)  # exact for these polynomials
    t = (nodes + 1) / 2
    waiting = 1 - p[:, None] * t
    none_yet, rate = waiting.prod(0) * weights / 2, p[:, None] / waiting
    first = rate @ none_yet
    pairs = (rate * t * none_yet) @ rate.T
    np.fill_diagonal(pairs, 0)
    alone = _MOST_OPS[1] * first + _MOST_OPS[2] * (first - pairs.sum(1))
    chains = [[], *([own] for own in entries), *map(list, itertools.product(entries, repeat=2))]
    shares = np.concatenate([alone, _MOST_OPS[2] * pairs.ravel()])
    return chains, np.append(1 - shares.sum(), shares)


def _cut_out(colour: Sequence[int], images: Tensor, shares: Tensor) -> Tensor:
    """A square about a uniform pixel, cut off at every edge. The built-in op's slides inward."""
    inside = []
    for size in images.shape[2:]:
        centres = torch.randint(size, (len(images), 1), device=images.device)
        offsets = torch.arange(size, device=images.device) - centres
        reach = (shares * size / 2).round()[:, None]
        inside.append((-reach <= offsets) & (offsets < reach))
    box = inside[0][:, None, :, None] & inside[1][:, None, None, :]
    return torch.where(box, images.new_tensor(colour)[:, None, None] / 255, images)


class PopulationBased(ua.SubPolicies):
    """A schedule's policy at one epoch of a run. It does nothing until `go_to`."""

    def __init__(
        self, schedule: Schedule, search_epochs: int, interpolation: str, fill: Sequence[int]
    ) -> None:
        cutout = ua.CustomOp(_CUTOUT, (0, 1), functools.partial(_cut_out, fill))
        form: Any = {"interpolation": interpolation, "fill": fill, "extra_ops": [cutout]}
        super().__init__([[]], random_sign=True, num_ops=2, **form)
        self.schedule, self._search_epochs = schedule, search_epochs

    def go_to(self, epoch: int, epochs: int, offset: float) -> None:
        """Take the policy of an epoch, from 0, of a run that stretches the search to `epochs`.

        Sub-policies are equally likely, so they are evenly spaced samples of the chains. With a
        uniform `offset` from 0 to 1, each chain then has exactly its chance.
        """
        begun = (
            own for first, own in self.schedule if first * epochs <= epoch * self._search_epochs
        )
        chains, shares = chances([*begun][-1])
        marks = (np.arange(MAX_CHAINS) + offset) / MAX_CHAINS
        self.set_policy([chains[own] for own in shares.cumsum()[:-1].searchsorted(marks, "right")])
