"""A run's parts, put together on a device, and the state that a checkpoint keeps."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn

from uniaug_gpu.attention.choice import uses_triton
from uniaug_gpu.backends.select import resolve
from uniaug_gpu.experiments.data import Split
from uniaug_gpu.experiments.data.subsets import Parts
from uniaug_gpu.experiments.training.building import Pipelines, Statistics, make_model
from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.experiments.training.feeds import ResidentFeed, ScoredFeed, StreamedFeed
from uniaug_gpu.experiments.training.learner import MOST_GRAPHED_PARAMETERS, Learner
from uniaug_gpu.experiments.training.ranks import Ranks
from uniaug_gpu.experiments.training.runtime import DTYPES, Runtime
from uniaug_gpu.experiments.training.schedule import Schedule
from uniaug_gpu.images.reading import jpeg_decoder

_SCORING_FACTOR = 4  # times the training batch on a GPU: scoring keeps no activations


def seed_device(device: torch.device, seed: int) -> None:
    """Unlike `torch.manual_seed`, this leaves other devices alone."""
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


def _attention_backend(named: str, device: torch.device) -> str:
    return named if named != "auto" else "triton" if uses_triton(named, device.type) else "torch"


def _on_cpu(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _on_cpu(value) for name, value in state.items()}
    return state.cpu().contiguous() if isinstance(state, torch.Tensor) else state


class Session:
    def __init__(
        self,
        config: RunConfig,
        runtime: Runtime,
        policy: nn.Module | None,
        parts: Parts,
        classes: tuple[str, ...],
        device: torch.device,
        ranks: Ranks,
    ) -> None:
        self.config, self.parts, self.classes = config, parts, classes
        self.device, self.ranks = device, ranks
        self.schedule = Schedule.of(config, len(parts.train), ranks.count)
        self.statistics = Statistics.of(parts.train)
        on_gpu, streams = device.type == "cuda", parts.train.streams
        precision, workers = runtime.chosen_precision(device), runtime.chosen_workers()
        dtype = DTYPES[precision]
        pipelines = Pipelines(config, self.statistics, streams, dtype, on_gpu, runtime.backend)
        self.feed: ResidentFeed | StreamedFeed
        if streams:
            self.feed = StreamedFeed(parts.train, pipelines, policy, workers, device)
        else:
            size = self.schedule.batch_size
            self.feed = ResidentFeed(parts.train, pipelines, policy, size, device)

        def scored(split: Split) -> ScoredFeed:
            own = split.take(np.arange(ranks.rank, len(split), ranks.count))
            size = (config.batch_size or 1) * (_SCORING_FACTOR if on_gpu and not streams else 1)
            return ScoredFeed(own, pipelines.for_scoring(), size, workers, device)

        self._scored = {"val": scored(parts.val), "test": scored(parts.test)}
        seed_device(torch.device("cpu"), config.seed)
        model = make_model(config, len(classes), runtime.attention_backend)
        self.parameters = sum(parameter.numel() for parameter in model.parameters())
        augmentation, attention = resolve(runtime.backend, device.type), runtime.attention_backend
        graphed = runtime.cuda_graph and on_gpu and augmentation == "triton"
        graphed &= self.parameters < MOST_GRAPHED_PARAMETERS and ranks.count == 1 and not streams
        self.learner = Learner(
            model,
            config,
            self.feed.batch,
            device,
            dtype,
            graphed=graphed,
            distributed=ranks.count > 1,
        )
        self.method = {
            "precision": precision,
            "cuda_graph": graphed,
            "backends": {
                "augmentation": augmentation,
                "attention": _attention_backend(attention, device)
                if config.family == "vit"
                else None,
                "jpeg": jpeg_decoder(device) if streams else None,
            },
        }

    def score(self, split: str) -> dict[str, float | None]:
        """The loss and accuracies on "val" or "test". They are None if it has no images."""
        names = [f"{split}_{name}" for name in ("loss", "accuracy", "top5_accuracy")]
        count = len(getattr(self.parts, split))
        if not count:
            return dict.fromkeys(names)
        # Batch norm's statistics differ between processes, and the first's are the ones saved.
        self.ranks.share(*(b for b in self.learner.model.buffers() if b.is_floating_point()))
        sums = self.ranks.total(self.learner.score(self._scored[split]))
        return {name: total / count for name, total in zip(names, sums, strict=True)}

    def is_finite(self) -> bool:
        weights = [w for w in self.learner.model.state_dict().values() if w.is_floating_point()]
        largest = torch.nn.utils.get_total_norm(weights, torch.inf)
        return bool(np.isfinite(self.ranks.total(largest[None])).all())

    def state_dict(self) -> dict[str, Any]:
        state = self.feed.pipeline.state
        assert state is not None
        return {
            "model": _on_cpu(self.learner.model.state_dict()),
            "optimizer": _on_cpu(self.learner.optimizer.state_dict()),
            "augmentation": state.cpu(),
            "classes": self.classes,
            "mean": self.statistics.mean,
            "std": self.statistics.std,
        }

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.learner.model.load_state_dict(stored["model"])
        self.learner.optimizer.load_state_dict(stored["optimizer"])
        assert self.feed.pipeline.state is not None
        self.feed.pipeline.state.copy_(stored["augmentation"])
