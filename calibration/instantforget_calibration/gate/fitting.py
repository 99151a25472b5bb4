"""Fits the layered gate on a sample of clean summaries."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from instantforget.gates.evidence import Evidence, Surprise
from instantforget.gates.layered import STIRRED, LayeredGate
from instantforget.gates.measures import TINY, Geometry, Instruments, Measures, Span, Usual
from instantforget_calibration.gate.gaussians import ClassGaussians, folds_by_class
from instantforget_calibration.gate.sample import Sample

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


def fit_gate(sample: Sample) -> tuple[LayeredGate, Tensor]:
    """The gate, and the alarm that each image raises when it is left out of the fit."""
    classes, predicted = sample.classes, sample.predicted
    support = classes.bincount(minlength=sample.logits.shape[1])
    spans = {"means": sample.span("mean"), "peaks": sample.span("peak"), "grids": sample.span("grid")}
    measures, known = _cross_fitted(sample, spans, folds_by_class(classes))
    strangers = None
    if (known == 0).sum() >= SPREAD_PRIOR:  # With many classes, every fold lacks plenty of them.
        strangers = Measures(*(each[known == 0] for each in measures))
    elif support.min() < RARE:
        # Hiding whole classes shows how clean images of a class that calibration lacks will look.
        strangers = _cross_fitted(sample, spans, folds_by_class(predicted, whole=True))[0]
    by_class = _ClassAverages(predicted, known, support)
    usual = Usual(
        **{
            name: by_class(values, strangers and getattr(strangers, name), prior=OFFSET_PRIOR)
            for name, values in measures._asdict().items()
        }
    )
    clean = usual(measures, predicted)
    evidence = Evidence.fit(clean)
    scores = evidence(clean)
    centre = scores.mean()

    def excess_of(some: Tensor) -> Tensor:
        """False alarms come from the upper side alone, so that is the spread to even out."""
        return torch.relu(some.clamp(max=scores.quantile(WILD)) - centre).square()[:, None]

    excess, of_strangers = excess_of(scores), None
    if strangers:
        of_strangers = excess_of(evidence(Measures(*(each - each.mean(0) for each in strangers))))
    spreads = by_class(excess, of_strangers, prior=SPREAD_PRIOR)[:, 0].clamp(min=excess.mean() / 4)
    gains = ((excess.mean() + TINY) / (spreads + TINY)) ** (EVENING / 2)
    gate = LayeredGate(
        instruments=_instruments(sample, spans, torch.ones_like(classes, dtype=torch.bool)),
        usual=usual,
        evidence=evidence,
        centre=centre,
        class_gains=gains,
        surprise=Surprise.fit((scores - centre) * gains[predicted], zero_at=1 - STIRRED, tail=1 - STIRRED),
    )
    return gate, gate.alarm(measures, predicted)


def _instruments(sample: Sample, spans: dict[str, Span], rows: Tensor) -> Instruments:
    widths = [
        width for view, width in zip(sample.views, sample.widths, strict=True) if view.statistic == "mean"
    ]
    rank = min(MOST_COORDINATES, max(widths))
    fits = (
        ClassGaussians.fit(tap, sample.classes[rows], sample.logits.shape[1])
        for tap in spans["means"](sample.summaries)[rows].split(widths, 1)
    )
    whiteners, means = zip(*((w := fit.whitener(rank), fit.means @ w) for fit in fits), strict=True)
    geometry = Geometry(widths=widths, whitener=torch.cat(whiteners), class_means=torch.stack(means, 1))
    return Instruments(**spans, geometry=geometry)


def _cross_fitted(sample: Sample, spans: dict[str, Span], folds: Iterator[Tensor]) -> tuple[Measures, Tensor]:
    """Each image's measures from instruments that never saw it, and how many of its class those saw."""
    rows, measures, known = [], [], []
    for held in folds:
        part = sample.at(held)
        rows.append(held.nonzero().flatten())
        measures.append(_instruments(sample, spans, ~held)(part.summaries, part.logits, part.predicted))
        known.append(sample.classes[~held].bincount(minlength=sample.logits.shape[1])[part.predicted])
    order = torch.cat(rows).argsort()
    return Measures(*(torch.cat(each)[order] for each in zip(*measures, strict=True))), torch.cat(known)[
        order
    ]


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
        learned = self.known / (self.known + 1)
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
