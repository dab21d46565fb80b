"""The paper's claims, each as numbers that it puts in a range."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from dataclasses import replace

from uniaug_gpu.experiments.reports import Check, Claim, Results
from uniaug_gpu.experiments.reports.results import error_rate
from uniaug_gpu.experiments.studies.design import Cell, Setup
from uniaug_gpu.experiments.studies.sources import title
from uniaug_gpu.experiments.uniform_augment import published
from uniaug_gpu.experiments.uniform_augment.runs import LABELS, SCALES, ops_arm

_COMPARABLE = 0.75  # points. The paper's widest gap to a searched policy is 0.71.
_REPRODUCED = 0.5  # points
_LEAD = "The other's error less UniformAugment's, in points"


def claims(setup: Setup, results: Results) -> list[Claim]:
    """They are judged on the data sets that were given."""
    own = [cell for cell in results.cells if cell.arm == "uniform" and cell.data in setup.data]

    def label(cell: Cell, *words: str) -> str:
        return ", ".join((*words, *([title(cell.data), cell.model] if len(own) > 1 else [])))

    def leads(arms: Iterable[str], least: float = 0) -> list[Check]:
        pairs = [(cell, cell._replace(arm=arm)) for arm in arms for cell in own]
        return [
            Check(label(cell, LABELS[other.arm]), results.lead(cell, other), least)
            for cell, other in pairs
            if other in results.cells
        ]

    def mean_leads(arms: Iterable[str], cells: list[Cell], least: float = 0) -> list[Check]:
        """One model's seeds cannot show a small gap or its absence, so the models count as one."""
        checks = []
        for arm in arms:
            both = [cell for cell in cells if cell._replace(arm=arm) in results.cells]
            weights = {cell: 1 / len(both) for cell in both}
            weights |= {cell._replace(arm=arm): -1 / len(both) for cell in both}
            name = LABELS[arm] + f", the mean of {len(both)} models" * (len(both) > 1)
            checks += [Check(name, results.combined(weights), least)] if both else []
        return checks

    def reproduced(name: str, cells: list[Cell], slack: float = 0) -> Check:
        found = results.combined(dict.fromkeys(cells, 1 / len(cells)), error_rate)
        theirs = statistics.fmean(published.ERRORS[cell[:3]] for cell in cells)
        found = found and replace(found, value=found.value - theirs)
        return Check(name, found, -_REPRODUCED, _REPRODUCED, slack)

    known = [cell for cell in own if cell[:3] in published.ERRORS]
    errors = [
        reproduced(f"{title(data)}, the mean of its models", [c for c in known if c.data == data])
        for data in dict.fromkeys(cell.data for cell in known)
    ]
    # Misses could cancel in a mean, so one model can still contradict the claim.
    errors += [reproduced(label(cell), [cell], math.inf) for cell in known]
    ops = [count for count in SCALES[setup.preset].ops if count != 2]
    margin = f"{_LEAD}, where we allow -{_COMPARABLE}"
    digits = 2 if setup.preset == "paper" else 1
    listed = [
        ("1", "UniformAugment beats the baseline.", _LEAD, leads(["baseline"])),
        ("2", "It beats Cutout alone.", _LEAD, leads(["cutout"])),
        (
            "3",
            "It is comparable to the searched policies.",
            margin + ". RandAugment is untuned here" * any(c.arm == "rand" for c in results.cells),
            mean_leads(["auto", "rand", "faa", "pba"], own, -_COMPARABLE),
        ),
        (
            "4",
            "On ImageNet it is slightly better than AutoAugment.",
            _LEAD,
            mean_leads(["auto"], [cell for cell in own if cell.model.startswith("resnet")]),
        ),
        (
            "5",
            "Its errors are those of Tables 2 to 4.",
            f"Our error less the published one, in points, where we allow ±{_REPRODUCED}. Each "
            "mean must lie within that, and no model wholly outside",
            errors,
        ),
        ("6a", "The default ranges beat narrow ones.", _LEAD, leads(["narrow"])),
        ("6b", "The default ranges beat wide ones.", _LEAD, leads(["wide"])),
        ("7a", "One op is worse than two.", _LEAD, leads([ops_arm(1)])),
        (
            "7b",
            "More than four ops are worse than two.",
            _LEAD,
            leads(ops_arm(count) for count in ops if count > 4),
        ),
        (
            "7c",
            "Two ops are a reasonable choice: no other number is much better.",
            margin,
            leads(map(ops_arm, ops), -_COMPARABLE),
        ),
    ]
    return [
        *(Claim(*parts, digits=digits) for parts in listed),
        Claim(
            "8",
            "It costs less than the other methods, since it needs no search.",
            "",
            otherwise="It has no search by design. No search is run here, so none is timed.",
        ),
    ]
