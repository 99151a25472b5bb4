"""A method is a gate and a correction. Here stored settings and tensors become the modules."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, Field
from torch import Tensor

from instantforget.corrections.reset import NeutralReset
from instantforget.gates.mahalanobis import MahalanobisGate
from instantforget.guard import Assessor
from instantforget.models import Classifier, head_parameters
from instantforget.observer import Observer


def neutral_logits(classifier: Classifier, neutral_features: Tensor) -> Tensor:
    """The head's output at `M_n`."""
    weight, bias = head_parameters(classifier.module.get_submodule(classifier.head))
    return neutral_features.float() @ weight.T + bias


class PaperMethod(BaseModel, frozen=True, extra="forbid"):
    """Algorithm 1 of the InstantForget paper."""

    name: Literal["paper"] = "paper"
    beta: float = Field(gt=0, le=1)
    target: int | None

    def assessor(self, classifier: Classifier, tensors: Mapping[str, Tensor]) -> Assessor:
        return Assessor(
            Observer(classifier.module, classifier.head),
            MahalanobisGate(tensors["mu"], tensors["sigma_inv"]),
            NeutralReset(neutral_logits(classifier, tensors["M_n"]), self.beta),
        )


Method = PaperMethod
