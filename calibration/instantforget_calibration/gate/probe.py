"""Fits the correction's probe: ridge regression from the middle of the model to its logits.

Logits teach more per image than labels do, need none, and cover classes that calibration never saw.
"""

import math

import torch
from torch import Tensor

from instantforget.conformal import least
from instantforget.corrections.probe import ProbeVeto, clipped_grids
from instantforget_calibration.gate.sample import Sample

MOST_RANK = 128
RIDGE_PER_VALUE = 1 / 3


def fit_probe(sample: Sample) -> ProbeVeto:
    span = sample.span("grid")
    grids = clipped_grids(sample.summaries, span.centre, span.scale)
    logits = sample.logits - sample.logits.mean(1, keepdim=True)
    usual_grid, usual_logits = grids.mean(0), logits.mean(0)
    grids -= usual_grid
    basis = torch.linalg.svd(logits - usual_logits, full_matrices=False).Vh[:MOST_RANK]
    targets = (logits - usual_logits) @ basis.T
    # The dual form, whose inverse also gives each image's prediction from all the others.
    gram, ridge = grids @ grids.T, RIDGE_PER_VALUE * grids.shape[1]
    gram.diagonal().add_(ridge)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
    coefficients = inverse @ targets
    # Less the constant's share, which gives each of those fits its own intercept.
    guesses = (
        targets - coefficients / (inverse.diagonal()[:, None] - 1 / (ridge * len(grids)))
    ) @ basis + usual_logits
    weights = grids.T @ coefficients
    top = logits.argmax(1, keepdim=True)
    return ProbeVeto(
        centre=span.centre,
        scale=span.scale,
        weights=weights,
        basis=basis,
        bias=usual_logits - usual_grid @ weights @ basis,
        # The weaker the probe, the more it leans on the real logits.
        logit_weight=(guesses.argmax(1, keepdim=True) != top).double().mean(),
        logit_reach=(logits - guesses).gather(1, top).abs().mean(),
        temperature=fit_temperature(guesses.double(), sample.truth),
    )


def fit_temperature(held_out_logits: Tensor, truth: Tensor) -> Tensor:
    """The divisor under which the logits' probabilities best match the true ones."""

    # Smoothed as if one answer were wrong, or a sample without mistakes would ask for certainty.
    wanted = truth.lerp(truth.new_tensor(1 / truth.shape[1]), 1 / len(truth))

    def is_warm_enough(exponent: float) -> bool:
        """The slope of the cross-entropy, which is convex in one over the temperature."""
        return bool(
            (((held_out_logits / math.exp(exponent)).softmax(1) - wanted) * held_out_logits).sum() <= 0
        )

    return torch.tensor(math.exp(least(is_warm_enough, -7, 7)))
