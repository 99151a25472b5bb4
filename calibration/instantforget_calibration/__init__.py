"""The offline job: read clean images, fit a gate, set its threshold, and measure the result."""

from instantforget_calibration.evaluation import Evaluation, evaluate
from instantforget_calibration.job import calibrate

__all__ = ["Evaluation", "calibrate", "evaluate"]
