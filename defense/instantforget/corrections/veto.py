"""The veto: a flagged input may have any class but the one that the model gave it."""

import torch
from torch import Tensor, nn

from instantforget.taps import TapReadings

# Far enough below any logit to get a probability of exactly zero, yet finite in 16 bits.
VETOED = -1e4


def is_class(labels: Tensor, like: Tensor) -> Tensor:
    """A mask of `like`'s shape (N, K), true at each row's label."""
    return torch.arange(int(like.shape[1]), device=like.device) == labels[:, None]


class Veto(nn.Module):
    """Answers with the model's runner-up."""

    def forward(self, readings: TapReadings) -> Tensor:
        logits = readings.logits
        return logits.masked_fill(is_class(logits.argmax(1), logits), VETOED)
