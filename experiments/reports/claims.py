"""Decides from intervals whether a claim is supported, contradicted or undecided."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from uniaug_gpu.experiments.reports.estimates import CONFIDENCE, Estimate, Sampled, together

Verdict = Literal["supported", "contradicted", "undecided"]


@dataclass(frozen=True)
class Check:
    """A number that a claim puts between `least` and `most`. None has not run.

    No interval can show an exact tie. So a claim that a tie satisfies has some `slack`: its
    interval may reach that far beyond the range, as long as it does not lie wholly there.
    """

    label: str
    found: Estimate | Sampled | None
    least: float = 0
    most: float = math.inf
    slack: float = 0

    @property
    def seeds(self) -> int | None:
        return self.found.seeds if isinstance(self.found, Estimate) else None

    def verdict(self, confidence: float) -> Verdict:
        if self.found is None:
            return "undecided"
        low, high = self.found.interval(confidence)
        if high < self.least or self.most < low:
            return "contradicted"
        above = self.least - self.slack < low or self.least == -math.inf
        below = high < self.most + self.slack or self.most == math.inf
        return "supported" if above and below else "undecided"


@dataclass(frozen=True)
class Claim:
    """It holds if all its checks do, or with `somewhere`, if any does.

    `measured` says what the checks' numbers are. `whole` is False if the claim covers cases for
    which the preset has no check: those could be where a `somewhere` claim holds.
    """

    number: str
    text: str
    measured: str
    checks: Sequence[Check] = ()
    somewhere: bool = False
    whole: bool = True
    digits: int = 1
    otherwise: str = "This preset has no runs that test it."

    @property
    def confidence(self) -> float:
        """A verdict that needs every interval is wrong no more often than the worst of them.
        One that any interval can give has many chances, so the intervals are widened for it."""
        needs_all = "contradicted" if self.somewhere else "supported"
        unanimous = {check.verdict(CONFIDENCE) for check in self.checks} == {needs_all}
        return CONFIDENCE if unanimous else together(len(self.checks))

    @property
    def verdict(self) -> Verdict:
        found = {check.verdict(self.confidence) for check in self.checks}
        if self.somewhere:
            refuted = found == {"contradicted"} and self.whole
            return (
                "supported" if "supported" in found else "contradicted" if refuted else "undecided"
            )
        if "contradicted" in found:
            return "contradicted"
        return "supported" if found == {"supported"} else "undecided"
