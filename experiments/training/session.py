"""A run's parts, put together on a device, and the state that a checkpoint keeps."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import nn

from uniaug_gpu.attention.choice import uses_triton
from uniaug_gpu.backends.select import resolve
from uniaug_gpu.experiments.data import Split
from uniaug_gpu.experiments.data.framing import Reading
from uniaug_gpu.experiments.data.subsets import Parts
from uniaug_gpu.experiments.training import building, scores
from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.experiments.training.feeds import (
    ResidentFeed,
    ScoredFeed,
    StreamedFeed,
)
from uniaug_gpu.experiments.training.folder import Record
from uniaug_gpu.experiments.training.learner import (
    MOST_GRAPHED_PARAMETERS,
    Learner,
    takes_channels_last,
)
from uniaug_gpu.experiments.training.pba import PopulationBased
from uniaug_gpu.experiments.training.pipelines import (
    Pipelines,
    Statistics,
    own_pipeline,
)
from uniaug_gpu.experiments.training.ranks import Ranks
from uniaug_gpu.experiments.training.runtime import DTYPES, Runtime
from uniaug_gpu.experiments.training.schedule import Schedule
from uniaug_gpu.generators import derived_seed, seed_generators
from uniaug_gpu.loading.to_gpu import jpeg_decoder
from uniaug_gpu.models import of_timm

_SCHEDULE = 5  # a stream of the run's seed
_SCORING_FACTOR = 4  # times the training batch on a GPU: scoring keeps no activations


def _statistics(config: RunConfig, train: Split, origin: Record | None) -> Statistics:
    """Weights go on with the normalisation that they were trained with."""
    if origin is None and config.family != "timm":
        return Statistics.of(train)
    facts = origin or of_timm.published(str(config.model))
    return Statistics(tuple(facts["mean"]), tuple(facts["std"]))


def _attention_backend(named: str, device: torch.device) -> str:
    return named if named != "auto" else "triton" if uses_triton(named, device.type) else "torch"


def _on_cpu(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _on_cpu(value) for name, value in state.items()}
    return state.cpu().contiguous() if isinstance(state, torch.Tensor) else state


class Session:
    """`origin` is the checkpoint to take weights from: the run's own, or that of `init_from`."""

    def __init__(
        self,
        config: RunConfig,
        runtime: Runtime,
        policy: nn.Module | None,
        parts: Parts,
        classes: tuple[str, ...],
        reading: Reading,
        device: torch.device,
        ranks: Ranks,
        origin: Record | None = None,
    ) -> None:
        self.config, self.parts, self.classes = config, parts, classes
        self.reading, self.device, self.ranks = reading, device, ranks
        self.schedule = Schedule.of(config, len(parts.train), ranks.count)
        self.seed(config.seed)
        if config.pipeline:
            policy = own_pipeline(config, len(classes)).to(device)
        self.statistics = Statistics.within(policy) or _statistics(config, parts.train, origin)
        if config.policy == "pba":  # it fills with the mean colour, which is known only now
            policy = building.make_policy(config, self.statistics.mean)
        self._policy = policy
        on_gpu, streams = device.type == "cuda", parts.train.streams
        precision, workers = runtime.chosen_precision(device), runtime.chosen_workers()
        dtype, last = DTYPES[precision], takes_channels_last(config, device)
        form = dtype, last, runtime.backend, len(classes)
        pipelines = Pipelines(config, self.statistics, streams, *form)
        if config.pipeline and policy is not None:
            pipelines.check_own(policy, reading.side, device)
        self.feed: ResidentFeed | StreamedFeed
        if streams:
            self.feed = StreamedFeed(parts.train, pipelines, policy, reading, workers, device)
        else:
            size = self.schedule.batch_size
            self.feed = ResidentFeed(parts.train, pipelines, policy, size, device)

        def scored(split: Split) -> ScoredFeed:
            own = split.take(np.arange(ranks.rank, len(split), ranks.count))
            size = (config.batch_size or 1) * (_SCORING_FACTOR if on_gpu and not streams else 1)
            return ScoredFeed(own, pipelines.for_scoring(), reading, size, workers, device)

        self._scored = {"val": scored(parts.val), "test": scored(parts.test)}
        self._seen = {name: scored(split) for name, split in parts.seen.items()}
        model = self._model(runtime.attention_backend, origin)
        self.parameters = sum(parameter.numel() for parameter in model.parameters())
        augmentation, attention = resolve(runtime.backend, device.type), runtime.attention_backend
        graphed = runtime.cuda_graph and on_gpu and augmentation == "triton"
        graphed &= self.parameters < MOST_GRAPHED_PARAMETERS and ranks.count == 1 and not streams
        may_sync = config.family in ("own", "timm") or config.pipeline or config.policy == "pba"
        graphed &= not may_sync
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

    def seed(self, seed: int) -> None:
        seed_generators(seed, self.device)

    def follow_schedule(self, epoch: int) -> None:
        if isinstance(self._policy, PopulationBased):
            offset = derived_seed(_SCHEDULE, self.config.seed, epoch) / 2**63
            self._policy.go_to(epoch, self.schedule.epochs, offset)

    def _model(self, attention_backend: str, origin: Record | None) -> nn.Module:
        config = self.config

        def built(classes: int) -> nn.Module:
            self.seed(config.seed)
            pretrained = bool(config.pretrained) and origin is None
            model = building.make_model(config, classes, attention_backend, pretrained)
            if config.family in ("own", "timm"):
                building.try_model(model, config, classes, self.device)
            return model

        model = built(len(self.classes))
        if origin is not None:
            weights = origin["model"]
            if config.init_from and tuple(origin["classes"]) != self.classes:
                weights = building.with_new_head(model, built(len(self.classes) + 1), weights)
            building.load_weights(model, weights, config.init_from or "the checkpoint")
        return model

    def score(self, split: str) -> Record:
        """The loss and accuracies on "val" or "test". They are None if it has no images."""
        names = "loss", "accuracy", "top5_accuracy", "balanced_accuracy", "classes"
        labels = getattr(self.parts, split).labels
        found: list[Any] = [None] * len(names)
        if count := len(labels):
            # Batch norm's statistics differ between processes, and the first's are the ones saved.
            self.ranks.share(*(b for b in self.learner.model.buffers() if b.is_floating_point()))
            sums = self.learner.score(self._scored[split], len(self.classes))
            loss, top5, *right = self.ranks.total(sums)
            each = scores.by_class(
                self.classes, right, np.bincount(labels, minlength=len(right)).tolist()
            )
            means = loss / count, sum(right) / count, top5 / count
            found = [*means, scores.balanced_accuracy(each), each]
        return {f"{split}_{name}": value for name, value in zip(names, found, strict=True)}

    def score_duplicates(self, split: str, accuracy: float | None) -> Record:
        """How many of a split's images are in an earlier one, and the accuracy with them."""
        seen, others = len(self.parts.seen[split]), len(getattr(self.parts, split))
        if seen and self.config.duplicates == "apart":
            sums = self.learner.score(self._seen[split], len(self.classes))
            _, _, *right = self.ranks.total(sums)
            accuracy = (sum(right) + (accuracy or 0) * others) / (seen + others)
        return {f"{split}_duplicates": seen, f"{split}_accuracy_with_duplicates": accuracy}

    def is_finite(self) -> bool:
        tensors = filter(torch.is_tensor, self.learner.model.state_dict().values())
        weights = [weight for weight in tensors if weight.is_floating_point()]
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
            "side": None if self.reading.streams else self.reading.side,
            "window": self.reading.window,
            "digests": {name: torch.from_numpy(own) for name, own in self.parts.digests.items()},
        }

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        """All but the weights, which came as `origin`."""
        self.learner.optimizer.load_state_dict(stored["optimizer"])
        assert self.feed.pipeline.state is not None
        self.feed.pipeline.state.copy_(stored["augmentation"])
