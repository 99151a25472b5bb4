"""Fits the layered gate on a sample of clean summaries."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from instantforget.gates.layered import TINY, Evidence
from instantforget_calibration.layered.alarms import fit_alarms
from instantforget_calibration.layered.gaussians import ClassGaussians, folds_by_class, standardisation
from instantforget_calibration.layered.sample import Sample

MOST_COORDINATES = 256
# A class's own offset, or spread, counts for half once this many images are predicted as it.
OFFSET_PRIOR = 10
SPREAD_PRIOR = 100
# Spreads are evened out only half way: a backdoor widens its target's, and would be sheltered by that.
EVENING = 0.5
# Scores above this quantile count as no higher, or one wild image would lower its whole class's guard.
WILD = 0.97
# With fewer images than this, a class's mean is too rough for its offset to be like the others'.
RARE = 10


def fit_gate(sample: Sample) -> dict[str, Tensor]:
    """The tensors of `LayeredGate`."""
    views, classes, predicted = sample.views, sample.classes, sample.predicted
    count, num_classes = sample.logits.shape
    parts = map(standardisation, sample.summaries.split(list(sample.widths), 1))
    centre, scale = (torch.cat(part) for part in zip(*parts, strict=True))
    widths = [
        width for view, width in zip(views, sample.widths, strict=True) if view.statistic in ("mean", "peak")
    ]
    standardised = ((sample.summaries - centre.float()) / scale.float())[:, : sum(widths)]
    is_peak = torch.tensor([view.statistic == "peak" for view in views])
    loudness_weights = (is_peak / torch.tensor(sample.widths)).repeat_interleave(torch.tensor(sample.widths))
    sign_count = sample.columns("signs").sum()
    rank = min(MOST_COORDINATES, max(widths))

    def evidence_tensors(rows: Tensor) -> dict[str, Tensor]:
        fits = (
            ClassGaussians.fit(view[rows], classes[rows], num_classes)
            for view in standardised.split(widths, 1)
        )
        whiteners, means = zip(*((w := fit.whitener(rank), fit.means @ w) for fit in fits), strict=True)
        return {
            "centre": centre,
            "scale": scale,
            "loudness_weights": loudness_weights,
            "widths": torch.tensor(widths),
            "whitener": torch.cat(whiteners).float(),
            "class_means": torch.stack(means, 1).float(),
            "sign_count": sign_count,
        }

    def support(rows: Tensor) -> Tensor:
        return classes[rows].bincount(minlength=num_classes)

    def cross_fitted(folds: Iterator[Tensor]) -> tuple[Tensor, Tensor]:
        """Each image's evidence from a gate that never saw it, and how many of its class that gate saw."""
        evidence = torch.empty(count, 3 * len(widths) + 3 + int(sign_count), dtype=torch.float64)
        known = torch.empty_like(predicted)
        for held in folds:
            evidence[held] = Evidence(evidence_tensors(~held))(
                sample.summaries[held], sample.logits[held], predicted[held]
            ).double()
            known[held] = support(~held)[predicted[held]]
        return evidence, known

    everything = torch.ones(count, dtype=torch.bool)
    evidence, known = cross_fitted(folds_by_class(classes))
    strangers = None
    if (known == 0).sum() >= SPREAD_PRIOR:  # With many classes, every fold lacks plenty of them.
        strangers = evidence[known == 0]
    elif support(everything).min() < RARE:
        # Hiding whole classes shows how clean images of a class that calibration lacks will look.
        strangers = cross_fitted(folds_by_class(predicted, whole=True))[0]
    by_class = _ClassAverages(predicted, known, support(everything))
    offsets = by_class(evidence, strangers, prior=OFFSET_PRIOR)
    residuals = evidence - offsets[predicted]
    weights, head_starts = fit_alarms(views, residuals)

    def loudest(centred: Tensor) -> Tensor:
        return (centred @ weights + head_starts).logsumexp(1, keepdim=True)

    scores = loudest(residuals)
    usual_score = scores.mean()

    def excess_of(some: Tensor) -> Tensor:
        """False alarms come from the upper side alone, so that is the spread to even out."""
        return (some.clamp(max=scores.quantile(WILD)) - usual_score).relu().square()

    excess = excess_of(scores)
    if strangers is not None:
        strangers = excess_of(loudest(strangers - strangers.mean(0)))
    spreads = by_class(excess, strangers, prior=SPREAD_PRIOR)[:, 0].clamp(min=excess.mean() / 4)
    return {
        **evidence_tensors(everything),
        "alarm_weights": weights,
        "alarm_offsets": offsets @ weights - head_starts + usual_score,
        "class_gains": ((excess.mean() + TINY) / (spreads + TINY)) ** (EVENING / 2),
    }


@dataclass(frozen=True)
class _ClassAverages:
    """Averages values per predicted class, falling back on classes with as few images."""

    predicted: Tensor
    known: Tensor
    """Per image: how many of its class were known to the gate that scored it."""
    support: Tensor
    """Per class: how many are known to the final gate."""

    def __call__(self, values: Tensor, strangers: Tensor | None, *, prior: int) -> Tensor:
        # First a line from a common class to an unseen one, along the share of the mean that is guessed.
        stranger = (values if strangers is None else strangers).mean(0)
        learned = self.known.double() / (self.known + 1)
        slope = learned @ (values - stranger) / (learned.square().sum() + 1)
        residuals = values - stranger - learned[:, None] * slope
        expected = stranger + (self.support / (self.support + 1))[:, None] * slope
        # Then what the line misses for each small count, and last what is left for each class.
        by_count = _shrunk_means(residuals, self.known.clamp(max=RARE), RARE + 1, prior)
        residuals -= by_count[self.known.clamp(max=RARE)]
        by_class = _shrunk_means(residuals, self.predicted, len(self.support), prior)
        return expected + by_count[self.support.clamp(max=RARE)] + by_class


def _shrunk_means(values: Tensor, groups: Tensor, count: int, prior: int) -> Tensor:
    sums = values.new_zeros(count, values.shape[1]).index_add_(0, groups, values)
    return sums / (groups.bincount(minlength=count)[:, None] + prior)
