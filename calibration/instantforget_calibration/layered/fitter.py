"""Fits the layered method from one pass over the images to fit on."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from instantforget.errors import CalibrationRefused
from instantforget.methods import Correction, LayeredMethod
from instantforget.models import Classifier
from instantforget.models.classifier import trial_batch
from instantforget.observer import Observer
from instantforget.taps import TapObserver
from instantforget_calibration.checks import check_accuracy, check_finite, check_fit_count
from instantforget_calibration.layered.gate import RARE, fit_gate
from instantforget_calibration.layered.probe import fit_probe
from instantforget_calibration.layered.referee import fit_referee
from instantforget_calibration.layered.sample import Sample
from instantforget_calibration.layered.tap_choice import PIXELS, choose_views
from instantforget_calibration.moments import Moments
from instantforget_calibration.paper import Fitted, check_landing, paper_tensors
from instantforget_calibration.passes import Passes

MOST_FIT_IMAGES = 2000
COMFORTABLE_FIT_IMAGES = 500
MOST_NAMED_CLASSES = 5


@dataclass(frozen=True, kw_only=True)
class LayeredFitter:
    classifier: Classifier
    correction: Correction
    taps: Sequence[str] | None
    referee: Classifier | None
    target: int | None
    beta: float

    # A veto costs about a third of a point of accuracy per 1% flagged, and more on an unlucky split.
    default_fpr = 0.008
    fewest_images = 100
    """To fit, beside those that the threshold needs."""

    def plan(self, available: int, held_out_needed: int) -> dict[str, int]:
        fit = min(MOST_FIT_IMAGES, max(self.fewest_images, available // 2), available - held_out_needed)
        return {"fit": fit, "threshold": available - fit}

    def fit(self, passes: Passes) -> Fitted:
        sample, moments = self._observe(passes)
        check_accuracy(sample.predicted, sample.labels, self.classifier.num_classes)
        if min(len(sample.predicted.unique()), len(sample.classes.unique())) < 2:
            raise CalibrationRefused(
                "every image is of one class, or the model says so, and the gate would learn to flag all the "
                "others; add images of other classes, or check --mean, --std and --size"
            )
        tensors = paper_tensors(moments, self.target) | fit_gate(sample)
        notes = self._notes(sample)
        if self.correction == "probe":
            tensors |= fit_probe(sample, tensors["centre"], tensors["scale"])
        if self.correction == "reset":
            notes += check_landing(self.classifier, tensors["M_n"], self.target)
        if self.referee is not None:
            tensors |= fit_referee(self.referee, passes, sample)
        method = LayeredMethod(
            views=tuple(sample.views), correction=self.correction, beta=self.beta, target=self.target
        )
        return Fitted(method, tensors, notes)

    def _observe(self, passes: Passes) -> tuple[Sample, Moments]:
        model = self.classifier
        trial = trial_batch(model.preprocessing)
        observer = TapObserver(
            Observer(model.module, model.head), choose_views(model.module, model.preprocessing, self.taps)
        )
        _, features, vectors = observer.read(trial)
        widths = [vector.shape[1] for vector in vectors]
        moments = Moments(features.shape[1], model.num_classes)
        # Filled in place: many small kept tensors would fragment the heap between batches.
        count = len(passes.parts["fit"])
        kept = (
            torch.empty(count, sum(widths)),
            torch.empty(count, model.num_classes),
            torch.empty(count).long(),
        )
        for (logits, features, summaries), labels in passes.run(observer, "fit"):
            check_finite(logits, features, summaries)
            for column, values in zip(kept, (summaries, logits, labels), strict=True):
                column[moments.count : moments.count + len(values)] = values
            moments.update(features, labels.where(labels >= 0, logits.argmax(1)))
        check_fit_count(moments.count, self.fewest_images)
        summaries, logits, labels = (column[: moments.count] for column in kept)
        return Sample(observer.views, widths, summaries, logits, labels), moments

    def _notes(self, sample: Sample) -> tuple[str, ...]:
        notes = []
        if str(PIXELS) in map(str.strip, self.taps or ()) and not sample.columns("signs").any():
            notes.append(f"The tap {PIXELS} was not used: it needs colour images of 16 pixels or more.")
        if len(sample.labels) < COMFORTABLE_FIT_IMAGES:
            notes.append(
                f"The gate was fitted on {len(sample.labels)} images. The FPR holds, but faint triggers are "
                f"caught more often with {2 * MOST_FIT_IMAGES:,} in all."
            )
        counts = sample.classes.bincount(minlength=self.classifier.num_classes)
        if rare := (counts < RARE).nonzero().flatten().tolist():
            names = "; ".join(map(self.classifier.class_name, rare[:MOST_NAMED_CLASSES]))
            notes.append(
                f"{len(rare):,} of {len(counts):,} classes had under {RARE} images to fit on ({names}"
                f"{'; ...' * (len(rare) > MOST_NAMED_CLASSES)}). They are guarded, less sharply. The FPR is "
                "for traffic with the calibration set's mix of classes."
            )
        return tuple(notes)
