"""A model with its optimiser: one training step, and scoring."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.experiments.training.graphs import capturing
from uniaug_gpu.experiments.training.optimizer import Optimizer

Batch = tuple[Tensor, Tensor]  # the model's input, and int64 labels or (B, classes) shares
MOST_GRAPHED_PARAMETERS = 10_000_000  # larger models keep the GPU busy without a graph
_STEPS_BEFORE_CAPTURE = 2  # they compile kernels and let cuDNN choose


def takes_channels_last(config: RunConfig, device: torch.device) -> bool:
    """The user's model may `view` its activations, which that layout would break."""
    return device.type == "cuda" and config.family != "own"


@contextlib.contextmanager
def tuned_convolutions() -> Iterator[None]:
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all the runs of a grid, since each stream keeps a cuBLAS workspace for good."""
    return torch.cuda.Stream(device)


class Learner:
    """Takes steps on what `batch()` returns.

    With `graphed`, `batch` is captured too: it must read tensors that are rewritten in place.
    `totals` holds the sum of the steps' mean losses and the count of right answers, on the device.
    """

    def __init__(
        self,
        model: nn.Module,
        config: RunConfig,
        batch: Callable[[], Batch],
        device: torch.device,
        dtype: torch.dtype,
        *,
        graphed: bool = False,
        distributed: bool = False,
    ) -> None:
        self.model, self._smoothing = model.to(device), config.label_smoothing
        for module in model.modules():
            if isinstance(module, nn.Conv2d) and takes_channels_last(config, device):
                module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimizer = Optimizer(model, config, scale_loss=dtype == torch.float16)
        self.totals = torch.zeros(2, dtype=torch.float64, device=device)
        self.batch, self._device, self._dtype = batch, device, dtype
        self._trained = model
        if distributed:
            self._trained = nn.parallel.DistributedDataParallel(
                model, gradient_as_bucket_view=True, find_unused_parameters=config.family == "own"
            )
        self._stream = _capture_stream(device) if graphed else None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._eager_steps = 0

    def _logits(self, model: nn.Module, images: Tensor) -> Tensor:
        mixed = self._dtype != torch.float32
        with torch.autocast(self._device.type, self._dtype if mixed else None, mixed, False):
            return model(images).float()

    def _work(self) -> None:
        images, labels = self.batch()
        logits = self._logits(self._trained, images)
        loss = cross_entropy(logits, labels, label_smoothing=self._smoothing)
        self.optimizer.update(loss)
        labels = labels if labels.ndim == 1 else labels.argmax(1)
        right = (logits.argmax(1) == labels).sum(dtype=torch.float32)
        self.totals += torch.stack((loss.detach(), right))

    def step(self, rate: float) -> None:
        self.optimizer.rate.fill_(rate)
        if self._stream is None:
            self._work()
        elif self._eager_steps < _STEPS_BEFORE_CAPTURE:
            # These are real steps, so there is no warm-up to undo. Capturing runs nothing.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._work()
            torch.cuda.current_stream().wait_stream(self._stream)
            self._eager_steps += 1
        else:
            if self._graph is None:
                with capturing(stream=self._stream, capture_error_mode="thread_local") as graph:
                    self._work()
                self._graph = graph
            self._graph.replay()

    @torch.no_grad()
    def score(self, batches: Iterable[Batch], classes: int) -> Tensor:
        """The sum of the losses, the count of right answers in the top 5, and each class's count
        in the top 1."""
        sums = torch.zeros(2 + classes, dtype=torch.float64, device=self._device)
        self.model.eval()
        for images, labels in batches:
            logits = self._logits(self.model, images)
            top = logits.topk(min(5, logits.shape[1])).indices == labels[:, None]
            loss = cross_entropy(logits, labels, reduction="sum")
            sums[:2] += torch.stack((loss, top.sum()))
            sums[2:].index_add_(0, labels, top[:, 0].double())
        self.model.train()
        return sums
