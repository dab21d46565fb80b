"""Decides from intervals whether a claim is supported, contradicted or undecided."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from uniaug_gpu.experiments.reports.estimates import CONFIDENCE, Estimate, Sampled

Verdict = Literal["supported", "contradicted", "undecided"]


@dataclass(frozen=True)
class Check:
    """A number that a claim puts between `least` and `most`. None has not run."""

    label: str
    found: Estimate | Sampled | None
    least: float = 0
    most: float = math.inf

    def verdict(self, confidence: float) -> Verdict:
        if self.found is None:
            return "undecided"
        low, high = self.found.interval(confidence)
        if self.least < low and (high < self.most or self.most == math.inf):
            return "supported"
        return "contradicted" if high < self.least or self.most < low else "undecided"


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
        """Bonferroni's, so that all of a claim's intervals hold together."""
        return 1 - (1 - CONFIDENCE) / max(len(self.checks), 1)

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
