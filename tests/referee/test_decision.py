"""The one decision, on hand-made evidence. The model always says class 0."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from instantforget import Policy
from instantforget.conformal import CleanScores
from instantforget.decision import REASONS, Assessment, Bar, Decider, Rule

CLEAN = CleanScores(np.linspace(-5, 5, 999))  # 1% are above 4.9, and 30% above 2
BAR = Bar(height=3, sure=2, drift=5)


def floats(*rows):
    return np.array(rows, np.float32)


def decide(opinion, alarm=0.0, *, policy=None, rule=None, second=None, hint=None, benefit=0.0, classes=3):
    logits = floats([9, 1, 0][:classes])
    hint = floats([-1e4, *(hint or [0] * (classes - 1))])
    assessment = Assessment(logits, floats(alarm), hint, opinion and floats(opinion))
    decider = Decider(CLEAN, 0.01, np.full(classes, benefit, np.float32), rule or Rule(first=BAR))
    verdict = decider.decide(assessment, [policy or Policy()], second and floats(second))
    row = type(verdict)(*(column[0] for column in verdict))
    return row._replace(reason=REASONS[row.reason])


@pytest.mark.parametrize(
    ("opinion", "alarm", "label", "flagged", "reason"),
    [
        ([5, 0, 0], -3, 0, False, None),
        ([0, 0, 2], -3, 0, False, None),
        ([0, 0, 4], -3, 2, False, "referee"),
        ([0, 0, 2], 2, 2, False, "both"),
        ([0, 6, 0], 0, 1, True, "referee"),
        ([1, 0, -1], 5, 0, False, None),
        ([1, 0, -1], 9, 1, True, "gate"),
        ([5, 0, 0], 500, 0, True, "gate"),
    ],
)
def test_doubt_and_alarm_add_up_but_no_alarm_overrules_a_sure_referee(opinion, alarm, label, flagged, reason):
    verdict = decide(opinion, alarm)

    assert (verdict.label, verdict.flagged, verdict.reason) == (label, flagged, reason)
    assert verdict.corrected == verdict.overruled == (label != 0)
    assert verdict.logits.argmax() == label
    assert (verdict.logits.tolist() == [9, 1, 0]) == (label == 0)


@pytest.mark.parametrize("doubt", [3.1, 4, 9])
def test_with_two_classes_the_confidence_follows_the_margin(doubt):
    verdict = decide([0, doubt], classes=2)

    assert softmax(verdict.logits)[1] == pytest.approx(expit(doubt - BAR.height), rel=1e-5)


def test_the_model_s_own_suggestion_only_breaks_near_ties():
    assert decide([0, 5, 6], hint=[50, 0]).label == 1
    assert decide([0, 4, 6], hint=[50, 0]).label == 2


def test_a_class_that_the_referee_hardly_knows_gets_the_benefit_of_the_doubt():
    assert decide([0, 0, 4], benefit=2).label == 0
    assert [decide([0, 0, 4], alarm, benefit=50).label for alarm in (4, 6)] == [0, 2]


def test_monitoring_and_abstaining():
    watched = decide([0, 0, 4], policy=Policy(enforce=False))
    assert (watched.label, watched.corrected, watched.overruled) == (0, False, True)
    for opinion, alarm, label in ([0, 0, 4], 0, -1), ([5, 0, 0], 500, -1), ([5, 0, 0], 0, 0):
        verdict = decide(opinion, alarm, policy=Policy(abstain=True))
        assert (verdict.label, verdict.corrected) == (label, False)


def test_a_stream_s_fpr_moves_the_bar():
    assert decide([0, 0, 2.5], policy=Policy(fpr=0.3)).corrected
    assert not decide([0.5, 0, 0], policy=Policy(fpr=0.9)).corrected
    assert decide([0, 0, 4], policy=Policy(fpr=0.001)).corrected
    gate_alone = Rule(first=Bar(height=CLEAN.threshold(0.01), sure=0, drift=5))
    assert decide(None, 4.95, rule=gate_alone).corrected
    assert not decide(None, 4.95, rule=gate_alone, policy=Policy(fpr=0.001)).corrected


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_what_cannot_be_scored_gets_no_answer(bad):
    for verdict in decide([5, 0, 0], bad), decide([bad, 0, 0]), decide(None, bad):
        assert (verdict.label, verdict.flagged, verdict.reason) == (-1, True, "unscored")


def test_a_second_referee_changes_the_answer_and_never_the_flag():
    rule = Rule(first=BAR, second=Bar(height=1, sure=2, drift=5), ask_above=-3)

    assert [decide(opinion, rule=rule).doubtful for opinion in ([5, 0, 0], [2, 0, 0])] == [False, True]
    cleared, convicted = (
        decide([0, 6, 0], rule=rule, second=[8, 0, 0]),
        decide([1, 0, 0], rule=rule, second=[0, 0, 6]),
    )
    assert (cleared.label, cleared.flagged, cleared.score) == (0, True, 6)
    assert (convicted.label, convicted.flagged, convicted.score) == (2, False, -1)
    assert decide([1, 0, 0], rule=rule, second=[np.nan, 0, 0]).label == -1
