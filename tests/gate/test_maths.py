"""The layered method against NumPy and scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from sklearn.linear_model import LinearRegression, Ridge

from instantforget.gates.evidence import Strangeness
from instantforget.gates.layered import LayeredGate
from instantforget.gates.measures import Measures
from instantforget.taps import Site, TapReadings, View
from instantforget_calibration.gate.fitting import fit_gate
from instantforget_calibration.gate.gaussians import ClassGaussians
from instantforget_calibration.gate.probe import fit_probe, fit_temperature
from instantforget_calibration.gate.sample import Sample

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


def measures(gate, sample):
    return gate.instruments(sample.summaries, sample.logits, sample.predicted)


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
def gate(sample):
    """As a bundle would give it back."""
    return LayeredGate.named("gate", fit_gate(sample)[0].under("gate"))


def test_the_measures_and_the_alarm(sample, gate):
    queries = draw(30, seed=2)
    queries.logits[:15] = queries.logits[:15].roll(1, 1)  # so that the layers disagree with the answer
    predicted, rows = queries.predicted.numpy(), np.arange(30)
    fitted, asked = (
        np.split(s.summaries.double().numpy(), np.cumsum(WIDTHS)[:-1], 1) for s in (sample, queries)
    )
    views = [(standardise(x, x), standardise(x, query)) for x, query in zip(fitted, asked, strict=True)]
    to_classes = [distances(x, sample.labels.numpy(), query) for x, query in views[:2]]
    far = [np.log(d[rows, predicted] / max(WIDTHS[:2])) for d in to_classes]
    others = ~np.eye(CLASSES, dtype=bool)[predicted]
    costs = [*to_classes, -queries.logits.numpy()]
    rivalries = [cost[rows, predicted] - cost.min(1, where=others, initial=np.inf) for cost in costs]
    contrast, loudness = np.log((views[3][1] ** 2).mean(1)), views[2][1].mean(1)
    given = measures(gate, queries)

    np.testing.assert_allclose(
        torch.cat(given, 1), np.stack([*far, *rivalries, contrast, loudness], 1), atol=2e-3
    )
    unusual = gate.usual(given, queries.predicted)
    evidence = logsumexp(torch.cat([kind(unusual) for kind in gate.evidence.children()], 1), 1)
    evened = (evidence - gate.centre.item()) * gate.class_gains.numpy()[predicted]
    np.testing.assert_allclose(gate(readings(queries)), gate.surprise(torch.tensor(evened)), atol=2e-3)


def test_strangeness_is_what_a_regression_on_oddity_leaves_and_extreme_oddity_excuses_no_more():
    random = torch.Generator().manual_seed(0)
    far, excitement = torch.randn(4000, 4, generator=random), torch.randn(4000, 2, generator=random)
    far[:, 3] += 2 * far[:, 0] - excitement[:, 1]
    clean = Measures(far, far, far, excitement)
    oddity = torch.cat([far[:, :1], excitement], 1)
    within = np.clip(oddity.numpy(), *np.quantile(oddity, [0.005, 0.995], 0))
    left = far[:, 2:].numpy() - LinearRegression().fit(oddity, far[:, 2:]).predict(within)
    median, upper = np.quantile(left, [0.5, 0.95], 0)

    strangeness = Strangeness.fit(clean)

    np.testing.assert_allclose(strangeness(clean), np.log(10) * (left - median) / (upper - median), atol=0.03)
    assert strangeness(Measures(*[torch.tensor([[50.0, 0, 0, 100]])] * 3, torch.zeros(1, 2)))[0, 1] > 50


def test_a_tenth_of_fresh_clean_inputs_stir_the_gate(gate):
    assert (gate(readings(draw(20_000, seed=9))) > 0).double().mean() == pytest.approx(0.1, abs=0.04)


def test_false_alarms_are_even_though_one_class_is_far_more_varied(gate):
    fresh = draw(20_000, seed=3)

    def rates(scores):
        flagged = (scores > scores.quantile(0.95)).double()
        return [flagged[fresh.predicted == label].mean() for label in range(CLASSES)]

    raw_distance = measures(gate, fresh).far[:, 1]
    assert max(rates(raw_distance)) > 0.14
    assert all(0.02 < rate < 0.09 for rate in rates(gate(readings(fresh))))


def test_one_wild_image_does_not_lower_its_class_s_guard(sample, gate):
    wild = replace(sample, summaries=sample.summaries.clone())
    row, other = (int((sample.labels == label).nonzero()[0]) for label in (1, 0))
    wild.summaries[row] = 20 + 3 * (sample.summaries[other] - 20)

    assert fit_gate(wild)[0].class_gains[1].item() == pytest.approx(float(gate.class_gains[1]), abs=0.05)


def test_a_lead_that_the_taps_do_not_explain_raises_the_score_and_one_that_they_do_does_not():
    def honest(count, seed):
        """Its logits are a linear discriminant of the second view."""
        sample = draw(count, seed)
        return replace(sample, logits=(sample.summaries[:, 5:14] - 20) @ weights.float() + biases.float())

    first = draw(2000, seed=6)
    fit = ClassGaussians.fit(first.summaries[:, 5:14] - 20, first.labels, CLASSES)
    weights = torch.cholesky_solve(fit.means.T, fit.root)
    biases = -(fit.means.T * weights).sum(0) / 2
    gate, fresh = fit_gate(honest(2000, seed=7))[0], honest(4000, seed=8)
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
    probe = fit_probe(sample)
    grids = sample.summaries[:, -12:].double().numpy()
    grids = standardise(grids, grids).clip(-2, 2)
    logits = (sample.logits - sample.logits.mean(1, keepdim=True)).double().numpy()
    left_out = [
        Ridge(alpha=4).fit(np.delete(grids, row, 0), np.delete(logits, row, 0)).predict(grids[[row]])[0]
        for row in range(60)
    ]

    guesses = grids @ (probe.weights @ probe.basis).numpy() + probe.bias.numpy()

    np.testing.assert_allclose(guesses, Ridge(alpha=4).fit(grids, logits).predict(grids), atol=1e-4)
    surprise = np.abs(logits - left_out)[np.arange(60), logits.argmax(1)].mean()
    assert probe.logit_reach == pytest.approx(surprise, rel=1e-3)


def test_an_attacker_who_also_picks_the_runner_up_does_not_get_it(sample):
    fresh = draw(500, seed=5)
    victims = fresh.labels >= 2
    fresh.logits[:, 0], fresh.logits[:, 1] = 60, 50

    probabilities = fit_probe(sample)(readings(fresh)).softmax(1)

    assert (probabilities[:, 0] == 0).all()
    assert (probabilities.argmax(1) == fresh.labels)[victims].double().mean() > 0.9


def test_the_temperature_is_recovered():
    random = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, CLASSES, generator=random).double()
    labels = torch.multinomial(logits.softmax(1), 1, generator=random)[:, 0]
    truth = torch.nn.functional.one_hot(labels, CLASSES).double()

    assert fit_temperature(7 * logits, truth) == pytest.approx(7, rel=0.05)
