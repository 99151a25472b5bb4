"""The logit triplet (equations 4 to 7): whether removing the trigger's main direction flips its answers."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from instantforget_audit.errors import NotApplicable
from instantforget_audit.measures import Json, hits, mean, rate
from instantforget_audit.plotted import histograms
from instantforget_audit.study import Study

MOSTLY = 0.8


class Triplet(NamedTuple):
    margin: Tensor
    target_drop: Tensor
    rival_rise: Tensor

    @property
    def gap(self) -> Tensor:
        """Negative exactly where the projection flips the answer (Proposition 1)."""
        return self.margin - (self.target_drop + self.rival_rise)


def triplet(features: Tensor, direction: Tensor, weight: Tensor, bias: Tensor, aims: Tensor) -> Triplet:
    logits = features @ weight.T + bias
    drops = torch.outer(features @ direction, weight @ direction)

    def of_target(values: Tensor) -> Tensor:
        return values.gather(1, aims[:, None])[:, 0]

    def best_rival(values: Tensor) -> Tensor:
        return values.scatter(1, aims[:, None], -torch.inf).amax(1)

    return Triplet(
        margin=of_target(logits) - best_rival(logits),
        target_drop=of_target(drops),
        rival_rise=best_rival(logits - drops) - best_rival(logits),
    )


def project(features: Tensor, directions: Tensor, strength: float = 1.0) -> Tensor:
    """Equation 2, for orthonormal directions as rows."""
    return features - strength * (features @ directions.T) @ directions


def compare(study: Study) -> Json:
    test, direction = study.evidence.test, study.trigger_subspace[1][0]
    hijacked = study.answers(test).triggered == test.aims
    if not hijacked.any():
        raise NotApplicable("the trigger sends no test image to the target, so there is nothing to flip")
    terms = triplet(study.features[test].triggered[hijacked], direction, *study.head, test.aims[hijacked])
    after = study.answers(test, lambda features: project(features, direction[None]))
    flipped = (after.triggered != test.aims)[hijacked]
    kept = [mean(hits(test, *answers)["target_accuracy"]) for answers in (study.answers(test), after)]
    return {
        **{name: mean(values) for name, values in terms._asdict().items()},
        "gap": mean(terms.gap),
        "predicted_flip_rate": mean(terms.gap < 0),
        "flip_rate": rate(flipped),
        "projection_can_work": mean(terms.gap) < 0,
        "target_accuracy": {"before": kept[0], "after": kept[1]},
        "verdict": _verdict(mean(terms.gap), mean(flipped), *kept),
        "gap_histogram": histograms(gap=terms.gap),
    }


def _verdict(gap: float, flip_rate: float, target_before: float, target_after: float) -> str:
    flips = f"removing the trigger's main direction flips {flip_rate:.0%} of the hijacked answers"
    if gap >= 0:
        return f"Rank-1 projection cannot work here: the gap is {gap:+.2f}, and {flips}."
    extent = "can work here" if flip_rate >= MOSTLY else "can work here only in part"
    if target_after < target_before / 2:
        extent = "works here only by giving up the target class"
    verdict = f"Rank-1 projection {extent}: the gap is {gap:+.2f}, and {flips}."
    if math.isnan(target_after):
        return verdict
    return f"{verdict} Accuracy on the target class goes from {target_before:.0%} to {target_after:.0%}."
