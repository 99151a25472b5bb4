"""What the model made of some calibration images. Their number is capped, and so is this memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from instantforget.gates.measures import Span
from instantforget.taps import Statistic, View
from instantforget_calibration.gate.gaussians import standardisation


@dataclass(frozen=True)
class Sample:
    views: Sequence[View]
    """Those of one statistic lie together."""
    widths: Sequence[int]
    summaries: Tensor
    """(N, sum of widths)."""
    logits: Tensor
    labels: Tensor
    """-1 where there is none."""

    def at(self, rows: Tensor) -> Self:
        return replace(
            self, summaries=self.summaries[rows], logits=self.logits[rows], labels=self.labels[rows]
        )

    def span(self, statistic: Statistic) -> Span:
        places = [place for place, view in enumerate(self.views) if view.statistic == statistic]
        if not places:
            return Span(start=0, centre=torch.empty(0), scale=torch.empty(0))
        vectors = self.summaries.split(list(self.widths), 1)
        centres, scales = zip(*(standardisation(vectors[place]) for place in places), strict=True)
        return Span(start=sum(self.widths[: places[0]]), centre=torch.cat(centres), scale=torch.cat(scales))

    @property
    def predicted(self) -> Tensor:
        return self.logits.argmax(1)

    @property
    def classes(self) -> Tensor:
        return self.labels.where(self.labels >= 0, self.predicted)

    @property
    def truth(self) -> Tensor:
        return truth_of(self.labels, self.logits)


def truth_of(labels: Tensor, logits: Tensor) -> Tensor:
    """(N, K): certain of a label, and as unsure as `logits` where there is none."""
    certain = nn.functional.one_hot(labels.clamp(min=0), logits.shape[1]).double()
    return torch.where(labels[:, None] >= 0, certain, logits.double().softmax(1))
