"""The kinds of evidence for a trigger. Each is fitted on centred clean `Measures`, and speaks in nats."""

import math
from typing import Self

import torch
from torch import Tensor

from instantforget.gates.measures import TINY, Measures
from instantforget.stored import Stored

# In units of each predictor's own variance. It spreads the bluff's regression over all the taps.
BLUFF_RIDGE = 0.5
# This share of the clean images, at each end, does not widen the clean range.
WILD = 0.005


class Surprise(Stored):
    """Puts a statistic in nats, as if its clean upper tail were exponential. Wild images move no quantile."""

    origin: Tensor
    rate: Tensor

    @classmethod
    def fit(cls, clean: Tensor, *, zero_at: float = 0.5, tail: float = 0.95) -> Self:
        median, upper, origin = clean.quantile(clean.new_tensor([0.5, tail, zero_at]), 0)
        spread = upper - median
        return cls(origin=origin, rate=torch.where(spread > TINY, math.log(0.5 / (1 - tail)) / spread, 0))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.origin) * self.rate


class Strangeness(Stored):
    """Each deep tap's distance from the predicted class, beyond what the picture's own oddity explains.

    An odd but clean picture is strange from the first layers on, and stirs every channel. A trigger stirs a
    few, and grows with depth.
    """

    slopes: Tensor
    least: Tensor
    most: Tensor
    """Oddity past the clean range excuses nothing more, or a loud trigger would excuse itself."""
    surprise: Surprise

    @classmethod
    def fit(cls, clean: Measures) -> Self:
        deep, oddity = cls._split(clean)
        slopes = _regression(oddity, deep, ridge=1 / len(deep))
        least, most = oddity.quantile(oddity.new_tensor([WILD, 1 - WILD]), 0)
        surprise = Surprise.fit(deep - oddity.clamp(least, most) @ slopes)
        return cls(slopes=slopes, least=least, most=most, surprise=surprise)

    def forward(self, measures: Measures) -> Tensor:
        deep, oddity = self._split(measures)
        nats: Tensor = self.surprise(deep - oddity.maximum(self.least).minimum(self.most) @ self.slopes)
        return nats

    @staticmethod
    def _split(measures: Measures) -> tuple[Tensor, Tensor]:
        taps = int(measures.far.shape[1])
        early = [measures.far[:, : taps // 4]] if taps >= 4 else []
        return measures.far[:, taps // 2 :], torch.cat([*early, measures.excitement], 1)


class Bluff(Stored):
    """The part of the top logit's lead that the taps' own opinions do not account for."""

    slopes: Tensor
    surprise: Surprise

    @classmethod
    def fit(cls, clean: Measures) -> Self:
        slopes = _regression(clean.rivalries, clean.own_rivalry, ridge=BLUFF_RIDGE)
        return cls(slopes=slopes, surprise=Surprise.fit(clean.rivalries @ slopes - clean.own_rivalry))

    def forward(self, measures: Measures) -> Tensor:
        nats: Tensor = self.surprise(measures.rivalries @ self.slopes - measures.own_rivalry)
        return nats


def _regression(predictors: Tensor, wanted: Tensor, *, ridge: float) -> Tensor:
    deviations = predictors.std(0).clamp(min=TINY)
    scaled = (predictors / deviations).double()
    gram = scaled.T @ scaled + ridge * len(scaled) * torch.eye(len(deviations))
    slopes: Tensor = torch.linalg.solve(gram, scaled.T @ wanted.double())
    return slopes.float() / deviations[:, None]
