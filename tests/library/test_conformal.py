import numpy as np
import pytest
import torch
from scipy import stats

from instantforget.conformal import CleanScores, dkw_bound, exact_bound, images_needed, threshold_rank


@pytest.mark.parametrize("count", [9, 99, 100, 1999])
@pytest.mark.parametrize("fpr", [0.1, 0.29, 0.5])
def test_a_score_is_over_the_threshold_exactly_when_its_p_value_is_small_enough(count, fpr):
    generator = torch.Generator().manual_seed(count)
    held_out = torch.randint(50, [count], generator=generator).float()  # with ties
    scores = torch.arange(-1, 52, 0.5)
    clean = CleanScores(held_out)

    by_counting = [(1 + int((held_out >= score).sum())) / (count + 1) for score in scores]

    assert clean.p_values(scores).tolist() == pytest.approx(by_counting)
    assert (scores > clean.threshold(fpr)).tolist() == [p <= fpr + 1e-12 for p in by_counting]


def test_the_exact_bound_holds_in_95_of_100_calibrations():
    # For uniform scores, the true FPR is one minus the threshold.
    draws = torch.from_numpy(np.random.default_rng(0).random((4000, 200)))
    true_fprs = np.array([1 - CleanScores(scores).threshold(0.05) for scores in draws])

    assert true_fprs.mean() == pytest.approx(10 / 201, abs=0.001)
    assert (true_fprs <= exact_bound(200, 0.05)).mean() == pytest.approx(0.95, abs=0.012)


def test_bounds_against_their_definitions():
    assert dkw_bound(2000, 0.1) == pytest.approx(0.1 + 0.030368, abs=1e-6)
    bound = exact_bound(2000, 0.1)
    assert stats.binom.cdf(threshold_rank(2000, 0.1) - 1, 2000, bound) == pytest.approx(0.05)
    assert 0.1 < bound < dkw_bound(2000, 0.1)


@pytest.mark.parametrize(("fpr", "needed"), [(0.1, 9), (0.01, 99), (0.003, 333), (0.001, 999)])
def test_images_needed(fpr, needed):
    assert images_needed(fpr) == needed
