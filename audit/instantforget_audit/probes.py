"""Linear probes: how much of a property can be read off some features."""

from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, from_numpy


def probe(features: Tensor, labels: Tensor, others: Tensor) -> Tensor:
    """Fits a logistic regression with the classes weighted equally, and returns its labels for `others`."""
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
    return from_numpy(model.fit(features.double().numpy(), labels.numpy()).predict(others.double().numpy()))


def balanced_accuracy(predicted: Tensor, labels: Tensor) -> float:
    return float(
        recall_score(labels.numpy(), predicted.numpy(), labels=labels.unique().numpy(), average="macro")
    )
