"""Attention masks against augmentation, for a ViT with few training images."""

from uniaug_gpu.experiments.inductive_bias.attention import observe
from uniaug_gpu.experiments.inductive_bias.report import report
from uniaug_gpu.experiments.inductive_bias.runs import plan
from uniaug_gpu.experiments.studies.design import Study

STUDY = Study(default_data="cinic10", plan=plan, report=report, observe=observe, chooses=True)
