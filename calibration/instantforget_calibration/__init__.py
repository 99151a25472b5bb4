"""The offline job: read clean images, fit the defence, set its thresholds, and measure the result."""

from instantforget_calibration.evaluation import Evaluation, evaluate
from instantforget_calibration.job import calibrate, recalibrate

__all__ = ["Evaluation", "calibrate", "evaluate", "recalibrate"]
