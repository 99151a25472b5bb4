"""From clean held-out scores to thresholds, p-values and bounds on the false-positive rate (FPR)."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

CONFIDENCE = 0.95
# q * (n + 1) is often a whole number that floating point lands just under.
ROUNDING = 1e-9


def images_needed(fpr: float) -> int:
    """The fewest held-out images that can place a threshold at this FPR."""
    return math.ceil(1 / fpr - ROUNDING) - 1


def threshold_rank(count: int, fpr: float) -> int:
    """The threshold is this many places from the top of `count` clean scores."""
    return min(count, max(1, math.floor(fpr * (count + 1) + ROUNDING)))


def dkw_bound(count: int, fpr: float) -> float:
    """The paper's bound (equation 13), from the Dvoretzky-Kiefer-Wolfowitz inequality."""
    return min(1.0, fpr + math.sqrt(math.log(2 / (1 - CONFIDENCE)) / (2 * count)))


def exact_bound(count: int, fpr: float) -> float:
    """The share of a distribution above the k-th largest of n draws follows Beta(k, n + 1 - k)."""
    from scipy.special import betaincinv  # a slow import that most callers of this module never need

    rank = threshold_rank(count, fpr)
    return float(betaincinv(rank, count + 1 - rank, CONFIDENCE))


class CleanScores:
    """Scores of clean images that the gate was not fitted on."""

    def __init__(self, scores: ArrayLike) -> None:
        self.ascending = np.sort(np.asarray(scores, np.float32))

    def __len__(self) -> int:
        return len(self.ascending)

    @property
    def lowest_fpr(self) -> float:
        return 1 / (len(self) + 1)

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
