"""The bar, its cost and the exposure, against running the decision itself."""

import numpy as np
import pytest

from instantforget import Policy
from instantforget.conformal import CleanScores
from instantforget.decision import Assessment, Decider, weigh
from instantforget_calibration.rule import Judged, effects, fit_rule

CLASSES = 5
BENEFIT = np.array([0, 0, 0, 0, 1], np.float32)


def judged(count, seed, *, second=False):
    """The model is about 95% right, and each referee about 75%."""
    random = np.random.default_rng(seed)
    labels = random.integers(CLASSES, size=count)

    def logits(skill):
        return (skill * (skill * np.eye(CLASSES)[labels] + random.normal(size=(count, CLASSES)))).astype("f4")

    own, alarm = logits(3), (random.exponential(size=count) - np.log(10)).astype("f4")
    return Judged(
        Assessment(own, alarm, 0 * own, logits(1.8)), logits(1.8) if second else None, labels, BENEFIT
    )


def decider(held_out, budget):
    scores = CleanScores(weigh(held_out.assessment, BENEFIT).score)
    return Decider(scores, 0.01, BENEFIT, fit_rule(held_out, scores.threshold(0.01), budget))


@pytest.mark.parametrize("second", [False, True])
def test_the_budget_is_kept_on_fresh_images_and_buys_less_exposure(second):
    held_out, fresh = judged(10_000, 0, second=second), judged(50_000, 1, second=second)

    results = {budget: effects(fresh, decider(held_out, budget)) for budget in (0, 0.005, 0.03)}

    for budget, result in results.items():
        assert effects(held_out, decider(held_out, budget))["accuracy_cost"] <= budget
        assert result["accuracy_cost"] < budget + 0.003
    assert results[0.03]["accuracy_cost"] > 0.01
    assert results[0]["exposure"].mean > results[0.005]["exposure"].mean > results[0.03]["exposure"].mean


@pytest.mark.parametrize("second", [False, True])
def test_the_exposure_is_the_success_of_a_backdoor_that_raises_no_alarm(second):
    held_out = judged(2000, 2, second=second)
    deciding, policies, rates = decider(held_out, 0.005), [Policy()] * 2000, []
    for target in range(CLASSES):
        logits = np.tile(np.eye(CLASSES, dtype="f4")[target], (2000, 1))
        attack = Assessment(logits, np.full(2000, -2, "f4"), -1e4 * logits, held_out.assessment.opinion)
        first, again = (deciding.decide(attack, policies, each) for each in (None, held_out.second))
        answers = np.where(first.doubtful, again.label, first.label)
        rates.append((answers == target)[held_out.labels != target].mean())

    exposure = effects(held_out, deciding)["exposure"]

    assert (exposure.mean, exposure.worst) == pytest.approx((np.mean(rates), max(rates)))
    assert exposure.worst_class == 4


def test_one_odd_image_does_not_lift_a_small_set_s_bar():
    usual, spoiled = judged(124, 3), judged(124, 3)
    for each in usual, spoiled:  # No correction of the model's own errors pays for the odd image.
        each.labels[:] = each.assessment.logits.argmax(1)
    row = np.flatnonzero(usual.assessment.logits.argmax(1) == usual.labels)[0]
    spoiled.assessment.opinion[row, usual.labels[row]] = -40

    before, after, free = (
        decider(*each).rule.first.height for each in ((usual, 0.005), (spoiled, 0.005), (spoiled, 0))
    )

    assert after <= before + 1.7 < 30 < free
