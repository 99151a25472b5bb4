"""Run a calibrated bundle: `Predictor` for images, `Guard` for tensors."""

from instantforget.bundle import Bundle
from instantforget.errors import InstantForgetError
from instantforget.guard import Guard, Policy, Verdict
from instantforget.models import load_classifier
from instantforget.predictor import Prediction, Predictor

__all__ = [
    "Bundle",
    "Guard",
    "InstantForgetError",
    "Policy",
    "Prediction",
    "Predictor",
    "Verdict",
    "load_classifier",
]
