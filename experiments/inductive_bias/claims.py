"""The study's claims, each as numbers that it puts in a range."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from uniaug_gpu.experiments.inductive_bias.findings import (
    LABELS,
    Findings,
    credit_label,
    patches_attended,
)
from uniaug_gpu.experiments.inductive_bias.runs import GRID, pair_arm
from uniaug_gpu.experiments.reports import Check, Claim, Estimate, Sampled

_ALIKE_TIMES = 1.2  # "about as long" is within this factor
_FULL_SIZE = 45_000  # the study's 50,000, or all that CIFAR leaves
_FEWER_PATCHES = 1  # the masks alone account for less, in an untrained model
_TIE = 1  # points: a mask whose lead is surely less, and may be none, does not beat the baseline
_POINTS = "in points of accuracy"


def _first(found: Findings) -> list[Claim]:
    def leads(arm: str, other: str) -> list[Check]:
        sizes = found.sizes(1, arm, other)
        return [Check(f"{size:,}", found.lead(1, arm, other, size)) for size in sizes]

    def time_ratio(size: int) -> Check:
        ratio, most = found.lead(1, "sparse", "global", size, found.log_seconds), _ALIKE_TIMES
        return Check(f"{size:,}", ratio, -math.log(most), math.log(most))

    def gains() -> list[Check]:
        if len(sizes := found.credited_sizes(1, "trivial")) < 2:
            return []
        small, *_, large = sizes
        first = {("trivial", small): 1, ("global", small): -1}
        both = first | {("trivial", large): -1, ("global", large): 1}
        return [
            Check(f"at {small:,}", found.credited(1, first)),
            Check(f"at {small:,} less that at {large:,}", found.credited(1, both)),
        ]

    return [
        Claim(
            "1a",
            "All-local is worse than all-sparse at every size.",
            f"Sparse less local, {_POINTS}",
            leads("sparse", "local"),
        ),
        Claim(
            "1b",
            "All-sparse is worse than global at every size.",
            f"Global less sparse, {_POINTS}",
            leads("global", "sparse"),
        ),
        Claim(
            "1c",
            "Sparse takes about as long to train as global.",
            f"Log of sparse's time over global's, where we take ±{math.log(_ALIKE_TIMES):.2f}, a "
            f"factor of {_ALIKE_TIMES}, as alike",
            [time_ratio(size) for size in found.sizes(1, "sparse", "global")],
            digits=2,
        ),
        Claim(
            "2",
            "Augmentation helps most at small sizes.",
            f"Its gain over global at equal steps, {_POINTS}",
            gains(),
        ),
    ]


def _second(found: Findings) -> list[Claim]:
    grid, sizes = found.layout.scale.grid, found.layout.sizes(2)
    arms = list(map(pair_arm, grid))
    corner = [pair_arm(pair) for pair in grid if min(pair) >= 3]
    rest = [arm for arm in arms if arm not in corner]
    return [
        Claim(
            "3",
            "Many local heads in many layers is the worst corner of the grid.",
            f"The other cells' mean less that of cells with 3 or more heads and layers, {_POINTS}",
            [Check(f"{size:,}", found.group_lead(rest, corner, size)) for size in sizes],
        ),
        Claim(
            "4a",
            "Some combination beats the baseline at 10,000 images.",
            f"The mask less global, {_POINTS}",
            [Check(LABELS[a], found.lead(2, a, "global", 10_000)) for a in arms if 10_000 in sizes],
            somewhere=True,
            whole=set(grid) == set(GRID),
        ),
        Claim(
            "4b",
            "No combination beats the baseline at 50,000 images.",
            f"Global less the mask, {_POINTS}, where an interval above -{_TIE} that includes 0 is "
            "a tie",
            [
                Check(f"{LABELS[arm]} at {size:,}", found.lead(2, "global", arm, size), slack=_TIE)
                for size in sizes
                for arm in arms
                if size >= _FULL_SIZE
            ],
        ),
    ]


def _peak_lead(found: Findings) -> Sampled | None:
    """Augmentation's most extra data less the masks' most, with the same repeats of the curve."""

    sizes = found.credited_sizes(3, "trivial", *found.masks)

    def peak(arms: Iterable[str]) -> np.ndarray | None:
        extras = [found.extra(arm, size) for arm in arms for size in sizes]
        known = [np.append(extra.value, extra.draws) for extra in extras if extra]
        return np.max(known, 0) if known and len(known) == len(extras) else None

    augmented, masked = peak(["trivial"]), peak(found.masks)
    if augmented is None or masked is None:
        return None
    with np.errstate(invalid="ignore"):  # both may be infinite
        lead = augmented - masked
    return Sampled(float(lead[0]), lead[1:])


def _third(found: Findings) -> list[Claim]:
    cases = [(arm, size) for arm in found.masks for size in found.sizes(3, arm)]
    augmented = found.credited_sizes(3, "trivial")
    every = cases + [("trivial", size) for size in augmented]
    waiting = [] if found.masks else [Check("the masks, which are not chosen yet", None)]

    def check(arm: str, size: int, number: Estimate | Sampled | None, sign: int = 1) -> Check:
        bounds = (0, math.inf) if sign > 0 else (-math.inf, 0)
        return Check(f"{credit_label(arm)} at {size:,}", number, *bounds)

    def over_augmentation(arm: str, size: int) -> Estimate | None:
        return found.credited(3, {(arm, size): 1, ("trivial", size): -1})

    rivals = [(arm, size) for arm, size in cases if size in augmented]
    return [
        Claim(
            "5a",
            "The three chosen combinations beat the baseline at 1,000, 5,000 and 10,000 images.",
            f"The mask less global, {_POINTS}",
            [check(a, n, found.lead(3, a, "global", n)) for a, n in cases if 1000 <= n <= 10_000]
            + waiting,
        ),
        Claim(
            "5b",
            "Extra data is positive below about 15,000 images.",
            "Effective additional images",
            [check(a, n, found.extra(a, n)) for a, n in every if n < 15_000] + waiting,
            digits=0,
        ),
        Claim(
            "5c",
            "Extra data is negative above 20,000 images.",
            "Effective additional images",
            [check(a, n, found.extra(a, n), -1) for a, n in every if n > 20_000] + waiting,
            digits=0,
        ),
        Claim(
            "6a",
            "Augmentation has the highest peak of extra data.",
            "Its peak less the masks', over the sizes that all of them ran",
            [Check("images", _peak_lead(found))],
            digits=0,
        ),
        Claim(
            "6b",
            "A mask beats augmentation at some size.",
            f"The mask's gain less TrivialAugment's at equal steps, {_POINTS}",
            [check(a, n, over_augmentation(a, n)) for a, n in rivals] + waiting,
            somewhere=True,
            whole=len(rivals) == len(found.masks) * len(found.layout.sizes(3)),
        ),
        Claim(
            "6c",
            "Past 10,000 images augmentation falls sharply, to below the baseline.",
            f"Global at equal steps less TrivialAugment, {_POINTS}",
            [Check(f"{n:,}", over_augmentation("global", n)) for n in augmented if n > 10_000],
        ),
    ]


def claims(found: Findings) -> list[Claim]:
    arms = list(map(pair_arm, found.layout.scale.grid))
    detail = Claim(
        "7",
        "Local heads pick out finer detail in attention maps.",
        "The study judged by eye. We count the patches over which the rollout spreads: global "
        f"less the grid's mean, where we ask for {_FEWER_PATCHES} or more",
        [
            Check(f"{n:,}", found.group_lead(["global"], arms, n, patches_attended), _FEWER_PATCHES)
            for n in found.layout.sizes(2)
        ],
    )
    return [*_first(found), *_second(found), *_third(found), detail]
