from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from instantforget import Policy, Predictor, load_classifier
from instantforget.errors import CalibrationRefused
from instantforget_calibration import calibrate

CLASSES = 4


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 12), nn.Softplus())
        self.last = nn.Linear(12, CLASSES)

    def forward(self, inputs):
        return self.last(self.body(inputs))


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = Small().requires_grad_(False)
    # Centred, so that every class is predicted.
    model.last.bias -= model(torch.randn(1000, 6)).mean(0)
    return model


@pytest.fixture
def clean():
    return torch.randn(600, 6, generator=torch.Generator().manual_seed(1))


@pytest.fixture
def mixed(clean):
    """Ordinary rows, then far-out ones."""
    return torch.cat([clean[:20] * 0.3, clean[:20] * 9])


def paper(model, clean, **options):
    return calibrate(load_classifier(model, shape=[6]), list(clean.numpy()), method="paper", **options)


@pytest.mark.parametrize("beta", [1.0, 0.4])
def test_algorithm_1_row_by_row(model, clean, mixed, beta):
    bundle = paper(model, clean, beta=beta)
    mu, sigma_inv, neutral, tau = (bundle.tensors[name].numpy() for name in ("mu", "sigma_inv", "M_n", "tau"))
    weight, bias = model.last.weight.numpy(), model.last.bias.numpy()

    verdict = bundle.guard(mixed)

    for row, features in enumerate(model.body(mixed).double().numpy()):
        score = (features - mu) @ sigma_inv @ (features - mu)
        if score > tau:
            features = (1 - beta) * features + beta * neutral[(weight @ features + bias).argmax()]
        assert verdict.score[row] == pytest.approx(score, rel=1e-4)
        assert verdict.flagged[row] == verdict.corrected[row] == (score > tau)
        np.testing.assert_allclose(verdict.logits[row], weight @ features + bias, atol=1e-5)
    assert verdict.flagged.tolist() == [False] * 20 + [True] * 20


def test_weights_and_unflagged_logits_stay_bit_identical(model, clean, mixed):
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    bundle = paper(model, clean)

    verdict = bundle.guard(mixed)

    assert torch.equal(verdict.logits[:20], model(mixed)[:20])
    for module in model, bundle.classifier.module:
        assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())
        assert not any(layer._forward_hooks for layer in module.modules())


def test_each_row_follows_its_own_policy(model, clean, mixed):
    rows = mixed[[30, 30, 30, 0]]
    policies = [Policy(), Policy(enforce=False), Policy(abstain=True), Policy(abstain=True)]

    verdict = paper(model, clean).guard(rows, policies)

    assert verdict.flagged.tolist() == [True, True, True, False]
    assert verdict.corrected.tolist() == [True, False, False, False]
    assert (verdict.label >= 0).tolist() == [True, True, False, True]
    assert torch.equal(verdict.logits[1], model(rows)[1])
    assert not torch.equal(verdict.logits[0], verdict.logits[1])


@pytest.mark.parametrize("fpr", [0.02, 0.3])
def test_a_policy_sets_its_own_fpr(model, clean, fpr):
    fresh = torch.randn(5000, 6, generator=torch.Generator().manual_seed(2))

    verdict = paper(model, clean).guard(fresh, Policy(fpr=fpr))

    assert torch.equal(verdict.flagged, verdict.p_value <= fpr)
    assert verdict.flagged.float().mean() == pytest.approx(fpr, abs=3 * (fpr / 300) ** 0.5)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 1e30])
def test_a_row_that_cannot_be_scored_is_never_clean(model, clean, mixed, value):
    rows = mixed[:2].clone()
    rows[0] = value

    verdict = paper(model, clean).guard(rows)

    assert verdict.flagged.tolist() == [True, False]
    assert verdict.label[0] == -1
    assert verdict.label[1] == model(rows)[1].argmax()


def test_threads_do_not_read_each_other_s_features(model, clean):
    guard = paper(model, clean).guard
    batches = clean.split(3)

    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(guard, batches))

    assert all(
        torch.equal(guard(batch).score, each.score) for batch, each in zip(batches, together, strict=True)
    )


def test_confidence_describes_the_answer_given(model, clean, mixed):
    predictions = Predictor(paper(model, clean), engine="eager").predict(mixed.numpy())

    assert any(prediction.label != prediction.original_label for prediction in predictions)
    for prediction in predictions:
        assert prediction.label == prediction.probabilities.argmax()
        assert prediction.confidence == prediction.probabilities.max()
        assert prediction.probabilities.sum() == pytest.approx(1)


def test_a_reset_that_lands_on_the_target_is_refused(model, clean):
    labelled = [(row, int(label)) for row, label in zip(clean.numpy(), model(clean).argmax(1), strict=True)]
    model.last.bias[2] += 0.15

    with pytest.raises(CalibrationRefused, match="reset lands on the target class, 2"):
        calibrate(load_classifier(model, shape=[6]), labelled, method="paper", target=2)


def test_a_policy_s_fpr_is_a_share(model, clean, mixed):
    for fpr in 0, 1, -1, float("nan"):
        with pytest.raises(ValueError, match="between 0 and 1"):
            Policy(fpr=fpr)
    assert paper(model, clean).guard(mixed, Policy(fpr=1 - 1e-13)).flagged[20:].all()
