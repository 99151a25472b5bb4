"""The layered method against NumPy and scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax
from sklearn.linear_model import Ridge

from instantforget.corrections.probe import ProbeVeto
from instantforget.corrections.referee import joint_answer
from instantforget.gates.layered import Evidence, LayeredGate
from instantforget.taps import Site, TapReadings, View
from instantforget_calibration.layered.gate import fit_gate
from instantforget_calibration.layered.gaussians import ClassGaussians
from instantforget_calibration.layered.probe import fit_probe, fit_temperature
from instantforget_calibration.layered.sample import Sample

CLASSES = 4
STATISTICS, WIDTHS = ("mean", "mean", "peak", "grid"), (5, 9, 7, 12)


def draw(count, seed):
    """Correlated summaries whose classes differ in place and in spread, and logits that follow them."""
    world, random = np.random.default_rng(0), np.random.default_rng(seed)
    width = sum(WIDTHS)
    means, mixing = world.normal(size=(CLASSES, width)), world.normal(size=(width, width)) / width**0.5
    labels = random.integers(CLASSES, size=count)
    noise = random.normal(size=(count, width)) @ mixing * (1 + labels[:, None] / 2)
    logits = 8 * np.eye(CLASSES)[labels] + random.normal(size=(count, CLASSES))
    views = [View(site=Site(module="any"), layout="channels_first", statistic=kind) for kind in STATISTICS]
    summaries = torch.tensor(20 + 2 * means[labels] + noise).float()
    return Sample(views, WIDTHS, summaries, torch.tensor(logits).float(), torch.tensor(labels))


def readings(sample):
    return TapReadings(sample.logits, torch.empty(0), sample.summaries)


def evidence(tensors, sample):
    return Evidence(tensors)(sample.summaries, sample.logits, sample.predicted)


def standardise(fitted_on, values):
    centre, variance = fitted_on.mean(0), fitted_on.var(0, ddof=1)
    return (values - centre) / np.sqrt(variance + 0.05 * variance.mean() + (centre / 256) ** 2)


def distances(features, labels, queries):
    """Squared Mahalanobis distances (Q, K), the slow way."""
    residuals = []
    for row, label in enumerate(labels):
        others = np.delete(features, row, 0)[np.delete(labels, row) == label]
        residuals.append(features[row] - others.sum(0) / (len(others) + 1))
    covariance = np.mean([np.outer(residual, residual) for residual in residuals], 0)
    precision = np.linalg.inv(covariance + np.diag(0.15 * (np.diag(covariance) + 0.05)))
    means = [features[labels == label].sum(0) / ((labels == label).sum() + 1) for label in range(CLASSES)]
    return np.array([[(query - mean) @ precision @ (query - mean) for mean in means] for query in queries])


@pytest.fixture(scope="module")
def sample():
    return draw(600, seed=1)


@pytest.fixture(scope="module")
def tensors(sample):
    gate = fit_gate(sample)
    return gate | fit_probe(sample, gate["centre"], gate["scale"])


def test_evidence_and_score(sample, tensors):
    queries = draw(30, seed=2)
    queries.logits[:15] = queries.logits[:15].roll(1, 1)  # so that the layers disagree with the answer
    predicted, rows = queries.predicted.numpy(), np.arange(30)
    fitted, asked = (
        np.split(s.summaries.double().numpy(), np.cumsum(WIDTHS)[:-1], 1) for s in (sample, queries)
    )
    views = [(standardise(x, x), standardise(x, query)) for x, query in zip(fitted, asked, strict=True)]
    to_classes = [distances(x, sample.labels.numpy(), query) for x, query in views[:3]]
    far = [np.log(d[rows, predicted] / max(WIDTHS[:3])) for d in to_classes]
    torn = [d[rows, predicted] - d.min(1) for d in to_classes]
    others = ~np.eye(CLASSES, dtype=bool)[predicted]
    costs = [*to_classes, -queries.logits.numpy()]
    rivalries = [cost[rows, predicted] - cost.min(1, where=others, initial=np.inf) for cost in costs]
    contrast, loudness = np.log((views[3][1] ** 2).mean(1)), views[2][1].mean(1)
    expected = np.stack([*far, contrast, loudness, *torn, *rivalries], 1)
    weights, offsets, gains = (
        tensors[key].numpy() for key in ("alarm_weights", "alarm_offsets", "class_gains")
    )

    assert np.sum(torn, 0)[:15].min() > 0
    np.testing.assert_allclose(evidence(tensors, queries), expected, atol=2e-3)
    np.testing.assert_allclose(
        LayeredGate(tensors)(readings(queries)),
        logsumexp(expected @ weights - offsets[predicted], 1) * gains[predicted],
        atol=2e-3,
    )


def test_false_alarms_are_even_though_one_class_is_far_more_varied(tensors):
    fresh = draw(20_000, seed=3)

    def rates(scores):
        flagged = (scores > scores.quantile(0.95)).double()
        return [flagged[fresh.predicted == label].mean() for label in range(CLASSES)]

    raw_distance = evidence(tensors, fresh)[:, 1]
    assert max(rates(raw_distance)) > 0.14
    assert all(0.02 < rate < 0.09 for rate in rates(LayeredGate(tensors)(readings(fresh))))


def test_one_wild_image_does_not_lower_its_class_s_guard(sample, tensors):
    wild = replace(sample, summaries=sample.summaries.clone())
    row, other = (int((sample.labels == label).nonzero()[0]) for label in (1, 0))
    wild.summaries[row] = 20 + 3 * (sample.summaries[other] - 20)

    assert fit_gate(wild)["class_gains"][1].item() == pytest.approx(
        float(tensors["class_gains"][1]), abs=0.05
    )


def test_a_lead_that_the_taps_do_not_explain_raises_the_score_and_one_that_they_do_does_not():
    def honest(count, seed):
        """Its logits are a linear discriminant of the second view."""
        sample = draw(count, seed)
        return replace(sample, logits=(sample.summaries[:, 5:14] - 20) @ weights.float() + biases.float())

    first = draw(2000, seed=6)
    weights, biases = ClassGaussians.fit(first.summaries[:, 5:14] - 20, first.labels, CLASSES).discriminant()
    gate, fresh = LayeredGate(fit_gate(honest(2000, seed=7))), honest(4000, seed=8)
    leads = fresh.logits.topk(2).values.diff().neg()[:, 0]
    bluffing = replace(
        fresh, logits=fresh.logits + leads.quantile(0.95) * torch.eye(CLASSES)[fresh.predicted]
    )
    scores = gate(readings(fresh))
    threshold = scores.quantile(0.95)

    assert (scores > threshold)[leads > leads.quantile(0.9)].double().mean() < 0.25
    assert (gate(readings(bluffing)) > threshold).double().mean() > 0.8


def test_a_sketch_keeps_distances_and_class_differences():
    random = torch.Generator().manual_seed(0)
    features = torch.randn(500, 600, generator=random).double()
    fit = ClassGaussians.fit(features, torch.arange(500) % CLASSES, CLASSES)
    precision, whitener = torch.linalg.inv(fit.root @ fit.root.T), fit.whitener(256)
    queries = torch.randn(200, 600, generator=random).double()

    ratios = (queries @ whitener).square().sum(1) / (queries @ precision * queries).sum(1)

    assert ratios.mean() == pytest.approx(1, abs=0.03)
    assert ratios.std() < 0.1
    torch.testing.assert_close(
        queries @ whitener @ (fit.means @ whitener).T, queries @ precision @ fit.means.T
    )


def test_the_probe_is_ridge_regression_scored_by_leaving_one_out():
    sample = draw(60, seed=4)
    gate = fit_gate(sample)
    tensors = fit_probe(sample, gate["centre"], gate["scale"])
    grids = sample.summaries[:, -12:].double().numpy()
    grids = standardise(grids, grids).clip(-2, 2)
    logits = (sample.logits - sample.logits.mean(1, keepdim=True)).double().numpy()
    left_out = [
        Ridge(alpha=4).fit(np.delete(grids, row, 0), np.delete(logits, row, 0)).predict(grids[[row]])[0]
        for row in range(60)
    ]

    guesses = (
        grids @ (tensors["probe_weights"] @ tensors["probe_basis"]).numpy() + tensors["probe_bias"].numpy()
    )

    np.testing.assert_allclose(guesses, Ridge(alpha=4).fit(grids, logits).predict(grids), atol=1e-4)
    surprise = np.abs(logits - left_out)[np.arange(60), logits.argmax(1)].mean()
    assert tensors["logit_reach"] == pytest.approx(surprise, rel=1e-3)


def test_an_attacker_who_also_picks_the_runner_up_does_not_get_it(tensors):
    fresh = draw(500, seed=5)
    victims = fresh.labels >= 2
    fresh.logits[:, 0], fresh.logits[:, 1] = 60, 50

    probabilities = ProbeVeto(tensors)(readings(fresh)).softmax(1)

    assert (probabilities[:, 0] == 0).all()
    assert (probabilities.argmax(1) == fresh.labels)[victims].double().mean() > 0.9


def test_the_temperature_is_recovered():
    random = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, CLASSES, generator=random).double()
    labels = torch.multinomial(logits.softmax(1), 1, generator=random)[:, 0]

    assert fit_temperature(7 * logits, labels) == pytest.approx(7, rel=0.05)


def test_the_referee_and_the_correction_meet_in_a_geometric_mean():
    referee, own = np.array([[9.0, 1.0, 2.0]]), np.array([[0.0, 0.9, 0.1]])
    expected = np.sqrt(softmax(referee) * own)

    answer = joint_answer(torch.tensor(referee), torch.tensor(own), torch.tensor([0]))

    np.testing.assert_allclose(answer, expected / expected.sum())
