"""What the layered gate measures in one pass of the model. `evidence` judges these measures."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from instantforget.corrections.veto import VETOED, is_class
from instantforget.stored import Stored

# Keeps a logarithm finite for an input that lies exactly on a mean.
TINY = 1e-6
# Only this many leading coordinates tell classes apart, which bounds the cost of 1,000 classes.
CLASS_COORDINATES = 64


class Measures(NamedTuple):
    """Each has a row for each input, and a column for each tap or else one column."""

    far: Tensor
    """The logarithm of the squared Mahalanobis distance to the predicted class."""
    rivalries: Tensor
    """How much nearer the nearest other class is than the predicted one."""
    own_rivalry: Tensor
    """The second logit less the first."""
    excitement: Tensor
    """How much an odd picture stirs every channel: the grids' contrast, and the mean of any peaks."""


class Span(Stored):
    """The summaries of one statistic, standardised."""

    start: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        self.columns = slice(int(self.start), int(self.start) + len(self.centre))

    def forward(self, summaries: Tensor) -> Tensor:
        return (summaries[:, self.columns] - self.centre) / self.scale


class Geometry(Stored):
    """Where the classes lie at each of V taps."""

    widths: Tensor
    whitener: Tensor
    """(sum of widths, R): each tap's map into coordinates where a class is a unit ball."""
    class_means: Tensor
    """(K, V, R), in those coordinates."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(**fields)
        self.sizes: list[int] = self.widths.tolist()
        self.whiteners = nn.ParameterList(
            nn.Parameter(whitener.T.contiguous(), requires_grad=False)
            for whitener in self.whitener.split(self.sizes)
        )
        self.leading = min(CLASS_COORDINATES, *self.class_means.shape[::2])
        leading = self.class_means[..., : self.leading]
        self.class_weights = nn.Buffer(2 * leading.permute(1, 2, 0).contiguous())
        self.class_biases = nn.Buffer(-leading.square().sum(2).T[:, None].contiguous())

    def forward(
        self, standardised: Tensor, logits: Tensor, predicted: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The first three `Measures`."""
        whitened = self.whitened(standardised)
        # Subtract, then square: in 16 bits the expanded form's large terms would cancel.
        far = (whitened - self.class_means.index_select(0, predicted)).square().mean(2)
        # Squared distances to each class, negated, less the large term that they all share.
        closeness = whitened[..., : self.leading].transpose(0, 1) @ self.class_weights + self.class_biases
        support = torch.cat([closeness, logits[None]])
        own = support.gather(2, predicted[None, :, None].expand(len(support), -1, 1))
        rivalries = (support - own).masked_fill(is_class(predicted, logits), VETOED).amax(2).T
        return (far + TINY).log(), rivalries[:, :-1], rivalries[:, -1:]

    def whitened(self, standardised: Tensor) -> Tensor:
        """(N, V, R)."""
        taps = zip(standardised.split(self.sizes, 1), self.whiteners, strict=True)
        return torch.unflatten(
            torch.cat([nn.functional.linear(*tap) for tap in taps], 1), 1, (len(self.sizes), -1)
        )


class Instruments(Stored):
    means: Span
    peaks: Span
    grids: Span
    geometry: Geometry

    def forward(self, summaries: Tensor, logits: Tensor, predicted: Tensor) -> Measures:
        excitement = [(self.grids(summaries).square().mean(1, keepdim=True) + TINY).log()]
        if len(self.peaks.centre):
            excitement.append(self.peaks(summaries).mean(1, keepdim=True))
        far, rivalries, own_rivalry = self.geometry(self.means(summaries), logits, predicted)
        return Measures(far, rivalries, own_rivalry, torch.cat(excitement, 1))


class Usual(Stored):
    """The clean `Measures` of each predicted class."""

    far: Tensor
    rivalries: Tensor
    own_rivalry: Tensor
    excitement: Tensor

    def forward(self, measures: Measures, predicted: Tensor) -> Measures:
        """How far each measure is above the usual."""
        return Measures(
            *(
                value - getattr(self, name).index_select(0, predicted)
                for name, value in measures._asdict().items()
            )
        )
