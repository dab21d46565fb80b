"""The paper's claims, each as numbers that it puts in a range."""

from __future__ import annotations

from collections.abc import Iterable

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

    def leads(arms: Iterable[str], least: float = 0, cells: list[Cell] = own) -> list[Check]:
        pairs = [(cell, cell._replace(arm=arm)) for arm in arms for cell in cells]
        return [
            Check(label(cell, LABELS[other.arm]), results.lead(cell, other), least)
            for cell, other in pairs
            if other in results.cells
        ]

    def reproduced(cell: Cell) -> Check:
        error = published.ERRORS[cell[:3]]
        found = results.mean(cell, lambda row: error_rate(row) - error)
        return Check(f"{title(cell.data)}, {cell.model}", found, -_REPRODUCED, _REPRODUCED)

    ops = [count for count in SCALES[setup.preset].ops if count != 2]
    margin = f"{_LEAD}, where we allow -{_COMPARABLE}"
    digits = 2 if setup.preset == "paper" else 1
    listed = [
        ("1", "UniformAugment beats the baseline.", _LEAD, leads(["baseline"])),
        ("2", "It beats Cutout alone.", _LEAD, leads(["cutout"])),
        (
            "3",
            "It is comparable to the searched policies.",
            margin,
            leads(["auto", "rand", "faa", "pba"], -_COMPARABLE),
        ),
        (
            "4",
            "On ImageNet it is slightly better than AutoAugment.",
            _LEAD,
            leads(["auto"], cells=[cell for cell in own if cell.model.startswith("resnet")]),
        ),
        (
            "5",
            "Its errors are those of Tables 2 to 4.",
            f"Our error less the published one, in points, where we allow ±{_REPRODUCED}",
            [reproduced(cell) for cell in own if cell[:3] in published.ERRORS],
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
