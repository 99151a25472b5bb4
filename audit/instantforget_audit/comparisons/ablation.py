"""The paper's method taken apart (its Table 3), and its grid of operating points (appendix A.4)."""

from dataclasses import dataclass, replace
from itertools import product

import torch
from torch import Tensor

from instantforget.conformal import CleanScores, images_needed
from instantforget.gates.mahalanobis import MahalanobisGate
from instantforget.observer import Readings
from instantforget_audit.errors import NotApplicable
from instantforget_audit.evidence import Part
from instantforget_audit.images import sample_rows
from instantforget_audit.measures import Json, Method, answers_of, hits, mean, rate
from instantforget_audit.study import Both, Study
from instantforget_calibration.methods.moments import Moments
from instantforget_calibration.methods.paper import paper_tensors

FPR = 0.10
FIT_SIZES = (500, 1000, 2000, 5000)
FPRS = (0.01, 0.02, 0.05, 0.10)
BETAS = (0.25, 0.5, 0.75, 1.0)
PAPER = Method(name="InstantForget (paper, 10% FPR)", family="ours", access="clean images, the target")


def guarded_score(asr: float, accuracy: float, target_accuracy: float) -> float:
    """Equation 17. Lower is better."""
    return asr + max(0.0, 0.90 - accuracy) + max(0.0, 0.85 - target_accuracy)


@dataclass(frozen=True)
class GatedReset:
    """Algorithm 1 on features that are already extracted."""

    study: Study
    scores: dict[Part, Both]
    threshold: float
    towards: Tensor
    """One row for each class that the model might predict."""
    beta: float = 1.0

    def flagged(self, part: Part) -> Both:
        return Both(*(scores > self.threshold for scores in self.scores[part]))

    def answers(self, part: Part) -> Both:
        answers = []
        for features, flagged in zip(self.study.features[part], self.flagged(part), strict=True):
            neutral = self.towards[self.study.logits(features).argmax(1)]
            reset = torch.lerp(features, neutral.float(), self.beta)
            answers.append(answers_of(self.study.logits(reset.where(flagged[:, None], features))))
        return Both(*answers)

    def row(self, method: Method) -> Json:
        test = self.study.evidence.test
        flagged = self.flagged(test)
        detection = {"fpr": rate(flagged.clean), "tpr": rate(flagged.triggered)}
        return {**method.row(test, *self.answers(test)), **detection}


def compare(study: Study) -> Json:
    tensors, fit = study.require_bundle().tensors, study.evidence.fit
    moments = _moments(study, len(fit.clean))
    scores = _scores(study, tensors["mu"], tensors["sigma_inv"])
    class_means = (moments.class_sums / moments.class_counts[:, None]).nan_to_num()
    target = study.evidence.target
    if not all(torch.isin(part.clean.labels, part.aims).any() for part in (fit, study.evidence.tune)):
        raise NotApplicable("the clean images include too few of the target class")
    full = GatedReset(study, scores, _threshold(study, scores, FPR), _neutral(moments, target))
    variants = {
        "No edit": replace(full, beta=0.0, threshold=torch.inf),
        "Detector only": replace(full, beta=0.0),
        "Gate + zero reset": replace(full, towards=torch.zeros_like(class_means)),
        "Gate + clean mean": replace(full, towards=moments.mean.expand_as(class_means)),
        "Gate + target mean": replace(
            full, towards=class_means if target is None else class_means[target].expand_as(class_means)
        ),
        "Reset all to non-target mean": replace(full, threshold=-torch.inf),
        "Gate + non-target mean": full,
    }
    return {
        "methods": [full.row(PAPER)],
        "variants": [variant.row(replace(PAPER, name=name)) for name, variant in variants.items()],
        **_grid(study),
    }


def _grid(study: Study) -> Json:
    fit, tune = study.evidence.fit, study.evidence.tune
    fprs = [fpr for fpr in FPRS if images_needed(fpr) <= len(tune.clean)]
    points: list[tuple[Json, GatedReset]] = []
    for size in sorted({min(size, len(fit.clean)) for size in FIT_SIZES}):
        moments = _moments(study, size)
        tensors = paper_tensors(moments, None)
        scores = _scores(study, tensors["mu"], tensors["sigma_inv"])
        neutral = _neutral(moments, study.evidence.target)
        for fpr, beta in product(fprs, BETAS):
            reset = GatedReset(study, scores, _threshold(study, scores, fpr), neutral, beta)
            figures = {name: mean(counted) for name, counted in hits(tune, *reset.answers(tune)).items()}
            score = guarded_score(figures["asr"], figures["clean_accuracy"], figures["target_accuracy"])
            points.append(
                ({"n_fit": size, "fpr": fpr, "beta": beta, **figures, "guarded_score": score}, reset)
            )
    cell, best = min(points, key=lambda point: point[0]["guarded_score"])
    return {"grid": [cell for cell, _ in points], "best": {**cell, "test": best.row(PAPER)}}


def _moments(study: Study, size: int) -> Moments:
    features, labels = study.features[study.evidence.fit].clean, study.evidence.fit.clean.labels
    if len(labels.unique()) < 2:
        raise NotApplicable("the clean images are all of one class, so there is no other to reset towards")
    rows = torch.from_numpy(sample_rows(labels.numpy(), size, study.request.seed))
    moments = Moments(features.shape[1], study.classifier.num_classes)
    moments.update(features[rows], labels[rows])
    return moments


def _neutral(moments: Moments, target: int | None) -> Tensor:
    """Where the target varies, the predicted class stands for it, as in a bundle that was not told it."""
    neutral = moments.means_of_other_classes
    return neutral if target is None else neutral[target].expand_as(neutral)


def _scores(study: Study, mu: Tensor, sigma_inv: Tensor) -> dict[Part, Both]:
    gate = MahalanobisGate(mu, sigma_inv)
    return {
        part: Both(*(gate(Readings(study.logits(rows), rows)) for rows in study.features[part]))
        for part in (study.evidence.tune, study.evidence.test)
    }


def _threshold(study: Study, scores: dict[Part, Both], fpr: float) -> float:
    return CleanScores(scores[study.evidence.tune].clean).threshold(fpr)
