"""Calibration sets as users really have them."""

import pytest
import torch
from torch import nn

from instantforget import load_classifier
from instantforget.errors import CalibrationRefused
from instantforget_calibration import calibrate, evaluate
from instantforget_calibration.methods import layered


def few(pairs):
    return pairs[::8] + pairs[1::8] + pairs[2::8]


def unlabelled(pairs):
    return [pixels for pixels, _ in pairs]


def mislabelled(pairs):
    return [(pixels, (label + 3 * (row % 20 == 0)) % 10) for row, (pixels, label) in enumerate(pairs)]


def unbalanced(pairs):
    return [pair for row, pair in enumerate(pairs) if pair[1] in (2, 3, 4) or row % 6 == 0]


def without_the_target(pairs):
    return [pair for pair in pairs if pair[1] != 0]


@pytest.mark.parametrize("spoil", [few, unlabelled, mislabelled, unbalanced, without_the_target])
def test_the_backdoor_is_stopped(classifier, digits, spoil):
    bundle = calibrate(classifier, spoil(digits["calibration"]))

    result = evaluate(bundle, digits["clean"], digits["triggered"], target=0)

    assert result.undefended.asr > 0.95
    assert result.defended.asr <= 0.03
    assert result.defended.triggered_accuracy > 0.6
    assert result.fpr < 0.05
    assert result.defended.target_accuracy > 0.8


def test_missing_classes_and_small_sets_are_named(classifier, digits):
    notes = calibrate(
        classifier, without_the_target(few(digits["calibration"])), referee="none"
    ).manifest.report.notes

    assert any("1 of 10 classes had under 10 images to fit on (0)" in note for note in notes)
    assert any("fitted on 1" in note for note in notes)


def test_too_few_images_are_refused(classifier, digits):
    with pytest.raises(CalibrationRefused, match="at least 224 distinct images"):
        calibrate(classifier, digits["calibration"][::4])


def blobs(num_classes):
    """A small network, and a function that draws labelled inputs which it classifies well."""
    random = torch.Generator().manual_seed(0)
    torch.manual_seed(0)
    body = nn.Sequential(
        *(layer for _ in range(4) for layer in (nn.Linear(48, 48, False), nn.LeakyReLU(0.5)))
    )
    for layer in body[::2]:
        nn.init.orthogonal_(layer.weight)
    centres = torch.randn(num_classes, 48, generator=random)
    model = nn.Sequential(body, nn.Linear(48, num_classes)).requires_grad_(False)
    model[1].weight[:], model[1].bias[:] = 20 * body(centres), -10 * body(centres).square().sum(1)

    def draw(count, classes=num_classes):
        labels = torch.randint(classes, [count], generator=random)
        return centres[labels] + 0.5 * torch.randn(count, 48, generator=random), labels

    return load_classifier(model, shape=[48]), draw


def pairs(inputs, labels):
    return list(zip(inputs.numpy(), labels.tolist(), strict=True))


@pytest.mark.parametrize(("num_classes", "count"), [(2, 1000), (1000, 300), (1000, 3000)])
def test_the_fpr_holds_and_no_class_is_a_blind_spot(num_classes, count):
    classifier, draw = blobs(num_classes)
    inputs, labels = draw(count)
    bundle = calibrate(classifier, pairs(inputs, labels), fpr=0.05)
    fresh, truth = draw(8000)
    seen = torch.isin(truth, labels)

    flagged = bundle.guard(fresh).flagged.double()
    tampered = bundle.guard(fresh + 20 * torch.eye(48)[0]).flagged.double()

    assert 0.02 < flagged.mean() <= bundle.manifest.report.fpr_bound_exact
    assert tampered.mean() > 0.99
    if num_classes > 2:
        assert 0.01 < flagged[~seen].mean() < 0.15
        assert tampered[~seen].mean() > 0.99
    fitted = [tensor for name, tensor in bundle.tensors.items() if not name.startswith("witness")]
    assert sum(tensor.numel() for tensor in fitted) < 20_000 + 400 * num_classes


def test_one_class_is_refused():
    classifier, draw = blobs(2)
    with pytest.raises(CalibrationRefused, match="every image is of one class"):
        calibrate(classifier, pairs(*draw(300, classes=1)))


def test_more_images_keep_no_more_features(monkeypatch):
    kept = []
    fit_gate = layered.fit_gate
    monkeypatch.setattr(layered, "fit_gate", lambda sample: kept.append(sample.summaries) or fit_gate(sample))
    classifier, draw = blobs(3)

    for count in 4000, 12_000:
        report = calibrate(classifier, pairs(*draw(count))).manifest.report
        assert sum(report.images.values()) + len(report.suspects) == count

    assert kept[0].untyped_storage().nbytes() == kept[1].untyped_storage().nbytes()


def test_a_dead_layer_gives_finite_scores():
    classifier, draw = blobs(3)
    classifier.module[0][0].weight[24:] = 0

    bundle = calibrate(classifier, list(draw(300)[0].numpy()))

    assert bundle.guard(draw(50)[0]).score.isfinite().all()
