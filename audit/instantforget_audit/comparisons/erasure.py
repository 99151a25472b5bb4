"""Closed-form erasers that are given triggered images: LEACE, and a head edit after DAMP."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize

from instantforget_audit.comparisons.triplet import project
from instantforget_audit.diagnostics import class_means
from instantforget_audit.errors import NotApplicable
from instantforget_audit.measures import Json, Method, Stopwatch
from instantforget_audit.probes import balanced_accuracy, probe
from instantforget_audit.study import Both, Edit, Study, attempt

LEACE = Method(name="LEACE", family="erasure", access="clean and triggered images")
DAMP = Method(name="DAMP-style head edit", family="erasure", access=LEACE.access, changes_weights=True)
# Below this share of the largest, a variance or a length is rounding noise.
NOISE = 1e-6


def leace(clean: Tensor, triggered: Tensor) -> Edit:
    """The least change after which the two groups have one mean (Belrose et al., 2023).

    A binary concept's cross-covariance is the difference d of the means, so the general eraser reduces to
    h - d (d' S+ (h - mu)) / (d' S+ d), with S+ the pseudo-inverse of the pooled covariance.
    """
    pooled = torch.cat([clean, triggered]).double()
    difference = triggered.double().mean(0) - clean.double().mean(0)
    if not difference.any():
        raise NotApplicable("the trigger does not change the model's features")
    reader = torch.linalg.pinv(pooled.T.cov(), rtol=NOISE, hermitian=True) @ difference
    reader, centre = reader / (reader @ difference), pooled.mean(0)
    return lambda features: features - torch.outer((features - centre) @ reader, difference)


def damp_direction(triggered_mean: Tensor, clean_means: Tensor) -> Tensor:
    """The unit part of the triggered prototype that no mix of the clean classes' prototypes explains."""
    basis = clean_means.double().T
    residual: Tensor = triggered_mean - basis @ (torch.linalg.pinv(basis) @ triggered_mean.double())
    if residual.norm() <= NOISE * triggered_mean.norm():
        raise NotApplicable("the clean classes' prototypes span every direction, which leaves none to remove")
    return normalize(residual, dim=0).float()


def compare(study: Study) -> Json:
    def row(method: Method, fit: Callable[[Study], tuple[Edit, Json]]) -> Json:
        with (setup := Stopwatch()).running():
            edit, details = fit(study)
        return {**study.row(method, edit, setup), "details": details}

    fitters = {LEACE: _fit_leace, DAMP: _fit_damp}
    return {"methods": [attempt(partial(row, method, fit), method) for method, fit in fitters.items()]}


def _fit_leace(study: Study) -> tuple[Edit, Json]:
    clean, triggered = study.features[study.evidence.fit]
    twins = study.evidence.fit.twins
    # Between twins the trigger is the only difference; between strangers the mix of classes is another.
    return leace(clean[twins] if (twins >= 0).all() else clean, triggered), {"images": len(triggered)}


def _fit_damp(study: Study) -> tuple[Edit, Json]:
    fit, tune = study.features[study.evidence.fit], study.features[study.evidence.tune]
    direction = damp_direction(fit.triggered.mean(0), class_means(fit.clean, study.evidence.fit.clean.labels))
    accuracy = balanced_accuracy(probe(torch.cat(fit), _concept(fit), torch.cat(tune)), _concept(tune))
    strength = max(0.0, 2 * accuracy - 1)
    # W (I - a q q') h is the edited head on h, and equally the same head on the edited h.
    edit = partial(project, directions=direction[None], strength=strength)
    return edit, {"probe_accuracy": accuracy, "strength": strength}


def _concept(features: Both) -> Tensor:
    return (torch.arange(len(features.clean) + len(features.triggered)) >= len(features.clean)).long()
