"""What the model made of the images to fit on. Their number is capped, and so is this memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from instantforget.taps import Statistic, View


@dataclass(frozen=True)
class Sample:
    views: Sequence[View]
    widths: Sequence[int]
    summaries: Tensor
    """(N, sum of widths)."""
    logits: Tensor
    labels: Tensor
    """-1 where there is none."""

    def columns(self, statistic: Statistic) -> Tensor:
        """A mask of the summaries' columns that hold this statistic."""
        wanted = torch.tensor([view.statistic == statistic for view in self.views])
        return wanted.repeat_interleave(torch.tensor(self.widths))

    @property
    def predicted(self) -> Tensor:
        return self.logits.argmax(1)

    @property
    def classes(self) -> Tensor:
        return self.labels.where(self.labels >= 0, self.predicted)

    @property
    def truth(self) -> Tensor:
        """(N, K): certain of a label, and as unsure as the model where there is none."""
        certain = nn.functional.one_hot(self.classes, self.logits.shape[1]).double()
        return torch.where(self.labels[:, None] >= 0, certain, self.logits.double().softmax(1))
