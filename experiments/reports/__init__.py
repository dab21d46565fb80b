"""What every study's report is built from: estimates, verdicts, tables and figures."""

from uniaug_gpu.experiments.reports.claims import Check, Claim
from uniaug_gpu.experiments.reports.estimates import Estimate, Sampled
from uniaug_gpu.experiments.reports.page import Page
from uniaug_gpu.experiments.reports.results import Results

__all__ = ["Check", "Claim", "Estimate", "Page", "Results", "Sampled"]
