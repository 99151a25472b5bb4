"""The kinds of evidence for a trigger.

To add one, write a `Stored` class with `fit` and `forward`, like `Bluff`, and name it in `KINDS`. Both take
`Measures` that are centred on the predicted class; `forward` gives (N, any) in nats, through a `Surprise`.
Calibration fits and stores it from there. A new measure to judge goes into `measures.py`. Either
needs a new bundle format once it is released, since earlier servers cannot read it.
"""

import math
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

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


KINDS: dict[str, Any] = {"strangeness": Strangeness, "bluff": Bluff}
"""By the names that bundles store them under."""


class Evidence(nn.ModuleDict):
    """The soft maximum of every kind, so that no layer can hush another."""

    @classmethod
    def fit(cls, clean: Measures) -> Self:
        return cls({name: kind.fit(clean) for name, kind in KINDS.items()})

    @classmethod
    def named(cls, name: str, tensors: Mapping[str, Tensor]) -> Self:
        """A bundle keeps the kinds that it was calibrated with."""
        stored = {key.split(".")[name.count(".") + 1] for key in tensors if key.startswith(f"{name}.")}
        return cls({kind: KINDS[kind].named(f"{name}.{kind}", tensors) for kind in sorted(stored)})

    def under(self, name: str) -> dict[str, Tensor]:
        return {key: tensor.clone() for key, tensor in self.state_dict(prefix=f"{name}.").items()}

    def forward(self, measures: Measures) -> Tensor:
        return torch.cat([kind(measures) for kind in self.values()], 1).logsumexp(1)


def _regression(predictors: Tensor, wanted: Tensor, *, ridge: float) -> Tensor:
    deviations = predictors.std(0).clamp(min=TINY)
    scaled = (predictors / deviations).double()
    gram = scaled.T @ scaled + ridge * len(scaled) * torch.eye(len(deviations))
    slopes: Tensor = torch.linalg.solve(gram, scaled.T @ wanted.double())
    return slopes.float() / deviations[:, None]
