"""Uses a trained model: `evaluate` scores labelled images, and `predict` classifies any."""

from uniaug_gpu.experiments.inference.evaluating import Evaluation, evaluate
from uniaug_gpu.experiments.inference.predicting import Prediction, predict, write_predictions

__all__ = ["Evaluation", "Prediction", "evaluate", "predict", "write_predictions"]
