from .bundle import Bundle
from .decision import Policy, Verdict
from .errors import InstantForgetError
from .exporting import export_onnx
from .guard import Guard
from .models import load_classifier
from .predictor import Prediction, Predictor

__all__ = [
    "Bundle",
    "Guard",
    "InstantForgetError",
    "Policy",
    "Prediction",
    "Predictor",
    "Verdict",
    "export_onnx",
    "load_classifier",
]
