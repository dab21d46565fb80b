"""Runs a study: `open_study("inductive-bias", "out", preset="quick").run()`."""

from uniaug_gpu.experiments.studies.reporting import write_report
from uniaug_gpu.experiments.studies.running import OpenStudy, open_study

__all__ = ["OpenStudy", "open_study", "write_report"]
