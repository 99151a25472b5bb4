"""From clean held-out scores to thresholds, p-values and bounds on the false-positive rate (FPR)."""

import math
from bisect import bisect_left
from collections.abc import Callable
from decimal import ROUND_UP, Context
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

CONFIDENCE = 0.95
# q * (n + 1) is often a whole number that floating point lands just under.
ROUNDING = 1e-9
STEPS = 2**40


def images_needed(fpr: float) -> int:
    """The fewest held-out images that can place a threshold at this FPR."""
    return math.ceil(1 / fpr - ROUNDING) - 1


def threshold_rank(count: int, fpr: float) -> int:
    """The threshold is this many places from the top of `count` clean scores."""
    return min(count, max(1, math.floor(fpr * (count + 1) + ROUNDING)))


def dkw_bound(count: int, fpr: float) -> float:
    """The paper's bound (equation 13), from the Dvoretzky-Kiefer-Wolfowitz inequality."""
    return min(1.0, fpr + math.sqrt(math.log(2 / (1 - CONFIDENCE)) / (2 * count)))


@lru_cache
def exact_bound(count: int, fpr: float) -> float:
    """The FPR at which so few of `count` clean scores would pass the threshold only 5% of the time."""
    fewer = np.arange(threshold_rank(count, fpr))
    log_ways = np.concatenate([[0], np.log((count - fewer[:-1]) / fewer[1:]).cumsum()])

    def is_ruled_out(share: float) -> bool:
        chance = np.exp(log_ways + fewer * math.log(share) + (count - fewer) * math.log1p(-share)).sum()
        return bool(chance <= 1 - CONFIDENCE)

    return least(is_ruled_out, 0, 1)


def least(holds: Callable[[float], bool], low: float, high: float) -> float:
    """Where, between the two, a condition starts to hold."""
    step = (high - low) / STEPS
    return low + step * bisect_left(range(STEPS), True, lo=1, key=lambda place: holds(low + step * place))


class CleanScores:
    """Scores of clean images that the gate was not fitted on."""

    def __init__(self, scores: ArrayLike) -> None:
        self.ascending = np.sort(np.asarray(scores, np.float32))

    def __len__(self) -> int:
        return len(self.ascending)

    @property
    def lowest_fpr(self) -> float:
        return 1 / (len(self) + 1)

    def shortfall(self, fpr: float | None) -> str | None:
        """Why these are too few for that FPR, if they are."""
        if not fpr or fpr >= self.lowest_fpr:
            return None
        lowest = Context(3, ROUND_UP).create_decimal(self.lowest_fpr)
        needed = images_needed(max(fpr, 1e-12))
        return f"{len(self):,} held-out scores, so its lowest FPR is {lowest}; {fpr:g} needs {needed:,}"

    def threshold(self, fpr: float) -> float:
        """A score is above this exactly when its p-value is at most `fpr` (or `lowest_fpr`, if greater)."""
        return float(self.ascending[-threshold_rank(len(self), fpr)])

    def p_values(self, scores: ArrayLike) -> NDArray[np.float64]:
        """Conformal: the chance that a clean input scores at least this high."""
        return self._share(self.ascending.searchsorted(np.asarray(scores)))

    def share_above(self, thresholds: ArrayLike) -> NDArray[np.float64]:
        """The FPR that each of these thresholds would have."""
        return self._share(self.ascending.searchsorted(np.asarray(thresholds), "right"))

    def _share(self, below: NDArray[np.intp]) -> NDArray[np.float64]:
        return (1 + len(self) - below) / (len(self) + 1)
