"""One training loop for every model and policy: `train(RunConfig(data="cifar10"), "out")`."""

from uniaug_gpu.experiments.training.config import RunConfig
from uniaug_gpu.experiments.training.folder import read_config, read_metrics, read_result
from uniaug_gpu.experiments.training.loop import Diverged, train
from uniaug_gpu.experiments.training.runtime import Runtime
from uniaug_gpu.experiments.training.trained import Trained, load_trained

__all__ = [
    "Diverged",
    "RunConfig",
    "Runtime",
    "Trained",
    "load_trained",
    "read_config",
    "read_metrics",
    "read_result",
    "train",
]
