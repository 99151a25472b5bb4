"""Measures a bundle on labelled clean images and, if there are any, triggered ones."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from instantforget import Bundle, Predictor
from instantforget.errors import DataError
from instantforget_calibration.data import ImageSet, Skipped, open_dataset
from instantforget_calibration.labels import class_index
from instantforget_calibration.passes import Progress, batches, silent

NEXT = "next"
"""As a target: each class c is sent to c + 1."""

Labels = NDArray[np.int64]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measures:
    """None where the images to measure it on were not given."""

    asr: float | None
    clean_accuracy: float | None
    target_accuracy: float | None
    triggered_accuracy: float | None


@dataclass(frozen=True)
class Evaluation:
    undefended: Measures
    defended: Measures
    fpr: float | None
    tpr: float | None
    auroc: float | None


@dataclass(frozen=True)
class Outcomes:
    """What happened to each image of a set."""

    truth: Labels
    undefended: Labels
    defended: Labels
    score: NDArray[np.float64]
    flagged: NDArray[np.bool_]


def evaluate(
    bundle: Bundle,
    clean: Any,
    triggered: Any = None,
    *,
    target: int | str | None = None,
    engine: str = "eager",
    progress: Progress = silent,
) -> Evaluation:
    """Triggered images are filed under their true class. Those of the target class are left out, since
    for them the attacker's answer is the right one."""
    if triggered is not None and target is None:
        raise DataError("triggered images need the attacker's class: --target CLASS, or --target next")
    aim = target if target is None or target == NEXT else class_index(target, bundle.classifier)
    clean_set = open_labelled(clean, bundle)
    triggered_set = None if triggered is None else open_labelled(triggered, bundle)
    predictor = Predictor(bundle, engine=engine, threads=torch.get_num_threads())
    on_clean = outcomes(predictor, clean_set, "clean", progress)
    on_triggered = outcomes(predictor, triggered_set, "triggered", progress)
    aims = attacker_aims(on_triggered.truth, aim, bundle.manifest.num_classes)
    attacked = on_triggered.truth != aims
    if len(attacked) and not attacked.any():
        raise DataError(
            "every triggered image is filed under the target class; file each under its true class"
        )

    def measures(clean_answers: Labels, triggered_answers: Labels) -> Measures:
        right = clean_answers == on_clean.truth
        return Measures(
            asr=share((triggered_answers == aims)[attacked]),
            clean_accuracy=share(right),
            target_accuracy=share(right if aim == NEXT else right[on_clean.truth == aim]),
            triggered_accuracy=share((triggered_answers == on_triggered.truth)[attacked]),
        )

    return Evaluation(
        undefended=measures(on_clean.undefended, on_triggered.undefended),
        defended=measures(on_clean.defended, on_triggered.defended),
        fpr=share(on_clean.flagged),
        tpr=share(on_triggered.flagged[attacked]),
        auroc=auroc(on_clean.score, on_triggered.score[attacked]),
    )


def open_labelled(data: Any, bundle: Bundle) -> ImageSet:
    images = open_dataset(
        data, class_names=bundle.manifest.class_names, num_classes=bundle.manifest.num_classes
    )
    if (images.labels < 0).any():
        unlabelled = images.name(int(images.labels.argmin()))
        raise DataError(f"measuring needs each image's true class, and {unlabelled} has none")
    return images


def outcomes(predictor: Predictor, images: ImageSet | None, stage: str, progress: Progress) -> Outcomes:
    rows: list[tuple[int, int, int, float, bool]] = []
    skipped: list[Skipped] = []
    if images is not None:
        indices = np.arange(len(images))
        for batch in batches(
            images, indices, predictor.preprocessing, stage=stage, progress=progress, skipped=skipped
        ):
            rows += [
                (truth, p.original_label, -1 if p.label is None else p.label, p.score, p.flagged)
                for truth, p in zip(batch.labels, predictor.answer(batch.inputs), strict=True)
            ]
        for image in skipped:
            log.warning("Skipped %s: %s", image.name, image.reason)
    table = np.array(rows, dtype="i8,i8,i8,f8,?")
    return Outcomes(*(table[column] for column in table.dtype.names or ()))


def attacker_aims(truth: Labels, target: int | str | None, num_classes: int) -> Labels:
    """The label that the attacker wants for each image."""
    return np.full_like(truth, target) if isinstance(target, int) else (truth + 1) % num_classes


def share(hits: NDArray[np.bool_]) -> float | None:
    return float(hits.mean()) if len(hits) else None


def auroc(clean_scores: NDArray[Any], triggered_scores: NDArray[Any]) -> float | None:
    """The chance that a triggered image scores above a clean one, ties counting half."""
    pairs = len(clean_scores) * len(triggered_scores)
    return float(mannwhitneyu(triggered_scores, clean_scores).statistic / pairs) if pairs else None
