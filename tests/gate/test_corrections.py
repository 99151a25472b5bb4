import numpy as np
import pytest
import torch

from instantforget import Bundle, Predictor
from instantforget.errors import CalibrationRefused
from instantforget_calibration import calibrate
from instantforget_calibration.rehearsal import HARMLESS


def stack(pairs):
    return np.stack([pixels for pixels, _ in pairs]), np.array([label for _, label in pairs])


@pytest.fixture(scope="module")
def small_set(digits):
    return digits["calibration"][::3]


@pytest.fixture(scope="module")
def bundle(demo):
    return Bundle.load(demo.bundle)


def test_probabilities_describe_the_answer_given(bundle, digits):
    images, labels = stack(digits["triggered"])

    answers = Predictor(bundle, engine="eager").answer(images)

    for answer in answers:
        assert answer.corrected
        assert answer.probabilities[answer.original_label] < answer.confidence
        assert answer.probabilities.sum() == pytest.approx(1, abs=1e-5)
        assert answer.confidence == answer.probabilities.max() == answer.probabilities[answer.label]
    accuracy = np.mean([answer.label for answer in answers] == labels)
    assert np.mean([answer.confidence for answer in answers]) == pytest.approx(accuracy, abs=0.1)


def test_the_veto_answers_with_the_runner_up(classifier, small_set, digits):
    guard = calibrate(classifier, small_set, correction="veto", referee="none").guard
    inputs = classifier.preprocessing.normalizer()(torch.from_numpy(stack(digits["triggered"][::9])[0]))

    assert guard(inputs).label.tolist() == classifier.module(inputs).topk(2).indices[:, 1].tolist()


def test_the_reset_goes_with_the_layered_gate(classifier, small_set, digits):
    bundle = calibrate(classifier, small_set, correction="reset", target=0)
    head = classifier.module.get_submodule(classifier.head)

    answers = Predictor(bundle, engine="eager").answer(stack(digits["triggered"][::9])[0])

    assert {answer.label for answer in answers} == {int(head(bundle.tensors["M_n"].float()).argmax())}


def test_a_target_that_is_not_used_is_pointed_out(classifier, small_set):
    bundle = calibrate(classifier, small_set, target=0, referee="none")

    assert any("--target and --beta were not used" in note for note in bundle.manifest.report.notes)
    assert {"mu", "sigma_inv", "M_n", "tau"} <= bundle.tensors.keys()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"correction": "best"}, "choose from probe, veto, reset"),
        ({"method": "paper", "taps": ["layer1"]}, "go with --method layered"),
        ({"correction": "reset", "referee": "hf:any/model"}, "cannot go with --correction reset"),
        ({"method": "paper", "max_accuracy_cost": 0.01}, "cannot go with .* --method paper"),
        ({"referee": ["auto", "none"]}, "contradict"),
        ({"max_accuracy_cost": 0.5}, "0.005 for half a point"),
    ],
)
def test_options_that_do_not_go_together(classifier, small_set, options, cause):
    with pytest.raises(CalibrationRefused, match=cause):
        calibrate(classifier, small_set, **options)


def test_the_serving_engine_keeps_the_flags(bundle, digits):
    images = stack(digits["clean"] + digits["triggered"])[0]

    eager, compiled = (Predictor(bundle, engine=name).answer(images) for name in ("eager", "openvino"))

    assert np.mean([a.flagged == b.flagged for a, b in zip(eager, compiled, strict=True)]) >= 0.99
    assert np.mean([a.label == b.label for a, b in zip(eager, compiled, strict=True)]) >= 0.98


def test_the_rehearsal_tells_a_harmless_change_from_one_that_sets_the_backdoor_off(
    classifier, small_set, monkeypatch
):
    def with_white_corner(image, _):
        (image := image.copy()).paste("white", (0, 0, 5, 5))
        return image

    monkeypatch.setitem(HARMLESS, "corner", with_white_corner)

    rehearsals = calibrate(classifier, small_set, referee="none").manifest.report.rehearsals

    rates = {each.change: each.flagged / each.images for each in rehearsals}
    assert rates["JPEG quality 75"] < 0.1
    assert rates["corner"] > 0.9
