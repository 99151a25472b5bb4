"""The default correction: ask the middle of the model, where a trigger has not yet taken over."""

from torch import Tensor

from instantforget.corrections.veto import VETOED, is_class
from instantforget.stored import Stored
from instantforget.taps import TapReadings

# In clean deviations. A trigger drives a few channels far beyond this, and so loses most of its say.
CLIP = 2.0


def clipped_grids(summaries: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    """The probe's input: the grids, which end the summaries and are as long as `centre`."""
    return ((summaries[:, -len(centre) :] - centre) / scale).clamp(-CLIP, CLIP)


class ProbeVeto(Stored):
    """A linear probe predicts what the logits would have been; the model's own class is vetoed."""

    centre: Tensor
    scale: Tensor
    weights: Tensor
    basis: Tensor
    bias: Tensor
    logit_weight: Tensor
    logit_reach: Tensor
    """The real logits move each of the probe's by `logit_weight` times at most this, so an attacker who also
    chooses the runner-up gains little."""
    temperature: Tensor

    def forward(self, readings: TapReadings) -> Tensor:
        guess = (
            clipped_grids(readings.summaries, self.centre, self.scale) @ self.weights @ self.basis + self.bias
        )
        vetoed = is_class(readings.logits.argmax(1), guess)
        surplus = (readings.logits - guess).masked_fill(vetoed, 0)
        # The vetoed logit pushes all the others down, which says nothing about any of them.
        surplus = surplus - surplus.sum(1, keepdim=True) / (len(self.bias) - 1)
        answer = guess + self.logit_weight * surplus.maximum(-self.logit_reach).minimum(self.logit_reach)
        return (answer / self.temperature).masked_fill(vetoed, VETOED)
