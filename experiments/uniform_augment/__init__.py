"""UniformAugment against no policy and against searched ones."""

from uniaug_gpu.experiments.studies.design import Study
from uniaug_gpu.experiments.uniform_augment.report import report
from uniaug_gpu.experiments.uniform_augment.runs import POLICY_METHODS, plan

STUDY = Study(default_data="cifar10", plan=plan, report=report, policy_methods=POLICY_METHODS)
