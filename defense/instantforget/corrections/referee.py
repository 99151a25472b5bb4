"""A trusted encoder with a linear probe, which has a say on flagged inputs only."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from instantforget.corrections.veto import VETOED, is_class
from instantforget.images import Preprocessing
from instantforget.models import Classifier
from instantforget.observer import Observer, Readings


class Encoder(nn.Module):
    """Takes the guarded model's input, and reads the referee's features of the same picture."""

    def __init__(self, referee: Classifier, guarded: Preprocessing) -> None:
        super().__init__()
        self.observer = Observer(referee.module, referee.head)
        self.size = referee.preprocessing.input_shape[:2]
        own = referee.preprocessing
        guarded_mean, guarded_std, mean, std = (
            torch.tensor(values).reshape(-1, 1, 1)
            for values in (guarded.mean, guarded.std, own.mean, own.std)
        )
        # Broadcasting also turns a grey picture into three channels.
        self.gain = nn.Buffer((guarded_std / std).expand(own.channels, 1, 1).contiguous())
        self.shift = nn.Buffer((guarded_mean - mean) / std)

    def forward(self, inputs: Tensor) -> Readings:
        pictures = nn.functional.interpolate(inputs * self.gain + self.shift, self.size, mode="bilinear")
        readings: Readings = self.observer(pictures)
        return readings


class Referee(nn.Module):
    """Gives logits over the guarded model's classes."""

    def __init__(self, encoder: Encoder, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.encoder = encoder
        self.centre = nn.Buffer(tensors["referee_centre"].float())
        self.weights = nn.Buffer(tensors["referee_weights"].float())
        self.bias = nn.Buffer(tensors["referee_bias"].float())

    def forward(self, inputs: Tensor) -> tuple[Tensor]:
        return ((self.encoder(inputs).features - self.centre) @ self.weights + self.bias,)


def joint_answer(referee_logits: Tensor, probabilities: Tensor, vetoed: Tensor) -> Tensor:
    """Probabilities from the referee's and the correction's. The veto stands.

    Both looked at one picture and often err together, so this is their geometric mean, not their product.
    """
    own = probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log()
    logits = (referee_logits.log_softmax(1).nan_to_num(0) + own) / 2
    return logits.masked_fill(is_class(vetoed, logits), VETOED).softmax(1)
