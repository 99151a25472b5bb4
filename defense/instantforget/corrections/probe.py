"""The default correction: ask the middle of the model, where a trigger has not yet taken over."""

from collections.abc import Mapping

from torch import Tensor, nn

from instantforget.corrections.veto import VETOED, is_class
from instantforget.taps import TapReadings

# In clean deviations. A trigger drives a few channels far beyond this, and so loses most of its say.
CLIP = 2.0


def clipped_grids(summaries: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    """The probe's input: the grids, which end the summaries and are as long as `centre`."""
    return ((summaries[:, -len(centre) :] - centre) / scale).clamp(-CLIP, CLIP)


class ProbeVeto(nn.Module):
    """A linear probe predicts what the logits would have been; the model's own class is vetoed.

    Args:
        tensors: `probe_weights` (G, R), `probe_basis` (R, K) and `probe_bias` (K,) are the probe. The real
            logits may move each of its own by `logit_weight` times at most `logit_reach`, so an attacker
            who also chooses the runner-up gains little. `temperature` makes the probabilities honest.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.weights = nn.Buffer(tensors["probe_weights"].float())
        self.basis = nn.Buffer(tensors["probe_basis"].float())
        self.bias = nn.Buffer(tensors["probe_bias"].float())
        self.centre = nn.Buffer(tensors["centre"][-len(self.weights) :].float())
        self.scale = nn.Buffer(tensors["scale"][-len(self.weights) :].float())
        self.logit_weight = float(tensors["logit_weight"])
        self.logit_reach = float(tensors["logit_reach"])
        self.temperature = float(tensors["temperature"])

    def forward(self, readings: TapReadings) -> Tensor:
        guess = (
            clipped_grids(readings.summaries, self.centre, self.scale) @ self.weights @ self.basis + self.bias
        )
        vetoed = is_class(readings.logits.argmax(1), guess)
        surplus = (readings.logits - guess).masked_fill(vetoed, 0)
        # The vetoed logit pushes all the others down, which says nothing about any of them.
        surplus = surplus - surplus.sum(1, keepdim=True) / (len(self.bias) - 1)
        answer = guess + self.logit_weight * surplus.clamp(-self.logit_reach, self.logit_reach)
        return (answer / self.temperature).masked_fill(vetoed, VETOED)
