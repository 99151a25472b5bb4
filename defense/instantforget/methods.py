"""A method is a gate and a correction. Here stored settings and tensors become the modules."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from torch import Tensor, nn

from instantforget.corrections.probe import ProbeVeto
from instantforget.corrections.reset import NeutralReset
from instantforget.corrections.veto import Veto
from instantforget.earlier.gate import EarlierGate
from instantforget.gates.layered import LayeredGate, SilentGate
from instantforget.gates.mahalanobis import MahalanobisGate
from instantforget.guard import Assessor
from instantforget.models import Classifier, head_parameters
from instantforget.observer import Observer
from instantforget.taps import TapObserver, View


def neutral_logits(classifier: Classifier, neutral_features: Tensor) -> Tensor:
    """The head's output at `M_n`."""
    weight, bias = head_parameters(classifier.module.get_submodule(classifier.head))
    return neutral_features.float() @ weight.T + bias


class PaperMethod(BaseModel, frozen=True, extra="forbid"):
    """Algorithm 1 of the InstantForget paper."""

    name: Literal["paper"] = "paper"
    beta: float = Field(gt=0, le=1)
    target: int | None

    def assessor(
        self, classifier: Classifier, tensors: Mapping[str, Tensor], referee: nn.Module | None = None
    ) -> Assessor:
        return Assessor(
            Observer(classifier.module, classifier.head),
            MahalanobisGate(tensors["mu"], tensors["sigma_inv"]),
            NeutralReset(neutral_logits(classifier, tensors["M_n"]), self.beta),
            referee,
        )


Correction = Literal["probe", "veto", "reset"]


class LayeredMethod(BaseModel, frozen=True, extra="forbid"):
    """The default. `beta` and `target` belong to the reset."""

    name: Literal["layered"] = "layered"
    views: tuple[View, ...]
    correction: Correction
    beta: float = Field(gt=0, le=1)
    target: int | None
    earlier_gate: EarlierGate | None = None
    """For a bundle that was calibrated in format 1, 2 or 3."""

    def assessor(
        self, classifier: Classifier, tensors: Mapping[str, Tensor], referee: nn.Module | None = None
    ) -> Assessor:
        taps = TapObserver(Observer(classifier.module, classifier.head), self.views)
        if not self.views:
            return Assessor(taps, SilentGate(), self._correction(classifier, tensors), referee)
        observer, gate = (
            self.earlier_gate.observer_and_gate(taps, tensors)
            if self.earlier_gate
            else (taps, LayeredGate.named("gate", tensors))
        )
        return Assessor(observer, gate, self._correction(classifier, tensors), referee)

    def _correction(self, classifier: Classifier, tensors: Mapping[str, Tensor]) -> nn.Module:
        if self.correction == "reset":
            return NeutralReset(neutral_logits(classifier, tensors["M_n"]), self.beta)
        return ProbeVeto.named("probe", tensors) if self.correction == "probe" else Veto()


Method = Annotated[LayeredMethod | PaperMethod, Field(discriminator="name")]
