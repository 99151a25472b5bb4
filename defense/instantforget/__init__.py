"""Run a calibrated bundle: `Predictor` for images, `Guard` for tensors."""

from instantforget.bundle import Bundle
from instantforget.decision import Policy, Verdict
from instantforget.errors import InstantForgetError
from instantforget.guard import Guard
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
