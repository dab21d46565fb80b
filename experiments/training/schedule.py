"""How long a run is, and its learning rate at each step."""

from __future__ import annotations

import math
from dataclasses import dataclass

from uniaug_gpu.experiments.training.config import RunConfig

_DROPS = (90 / 270, 180 / 270, 240 / 270)  # where "step" divides by ten, as shares of the run
_WARMUP_EPOCHS = 5
_CYCLE_RISE, _CYCLE_START, _CYCLE_END = 0.3, 1 / 25, 1 / 25e4  # as in torch's OneCycleLR


def _eased(start: float, end: float, share: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * share)) / 2


@dataclass(frozen=True)
class Schedule:
    kind: str
    peak: float
    batch_size: int  # of one process
    epoch_steps: int
    steps: int
    warmup_steps: float

    @classmethod
    def of(cls, config: RunConfig, samples: int, processes: int = 1) -> Schedule:
        """An epoch drops its last partial batch. A batch shrinks to the data if that is smaller."""
        assert config.batch_size and config.schedule and config.lr is not None  # noqa: PT018
        each = samples * config.copies // processes
        batch_size = min(config.batch_size, each)
        if batch_size < 1:
            raise ValueError(f"{samples} training images are too few for {processes} processes")
        epoch_steps = each // batch_size
        steps = config.steps or epoch_steps * (config.epochs or 0)
        if config.warmup_epochs is not None:
            warmup = min(config.warmup_epochs * epoch_steps, steps)
        elif config.schedule == "one-cycle":
            warmup = _CYCLE_RISE * steps
        else:
            warmup = min(_WARMUP_EPOCHS * epoch_steps, steps / 4)
        peak = config.lr * (processes if config.optimizer == "sgd" else 1)
        return cls(config.schedule, peak, batch_size, epoch_steps, steps, warmup)

    @property
    def epochs(self) -> int:
        return self.epoch_of(self.steps)

    def epoch_of(self, steps: int) -> int:
        """The epoch, counted from 1, in which this many steps are done."""
        return -(-steps // self.epoch_steps)

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 0."""
        warmup, done = self.warmup_steps, step + 1
        if self.kind == "one-cycle":
            if done <= warmup:
                return self.peak * _eased(_CYCLE_START, 1, step / max(warmup - 1, 1))
            return self.peak * _eased(1, _CYCLE_END, (done - warmup) / max(self.steps - warmup, 2))
        if step < warmup:
            return self.peak * min(done / warmup, 1)
        if self.kind == "cosine":
            return self.peak * _eased(1, 0, (step - warmup) / (self.steps - warmup))
        return self.peak * 0.1 ** sum(step >= round(share * self.steps) for share in _DROPS)
