"""The calibration job: split, fit, threshold, report."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, get_args

import torch
from torch import Tensor

from instantforget import conformal
from instantforget.bundle import Bundle, CalibrationReport, Manifest
from instantforget.bundle.manifest import StoredReferee
from instantforget.errors import CalibrationRefused
from instantforget.methods import Correction
from instantforget.models import Classifier
from instantforget_calibration.checks import accuracy_note
from instantforget_calibration.data import open_dataset
from instantforget_calibration.labels import class_index
from instantforget_calibration.layered.fitter import LayeredFitter
from instantforget_calibration.layered.referee import load_referee
from instantforget_calibration.paper import PaperFitter
from instantforget_calibration.passes import Passes, Progress, silent, suitable_engine
from instantforget_calibration.rehearsal import rehearse
from instantforget_calibration.split import distinct, split
from instantforget_calibration.threshold import set_threshold

METHODS = ("layered", "paper")
UNUSED_OPTIONS = "--target and --beta were not used: only the reset needs them, and every class is guarded."

log = logging.getLogger(__name__)


def calibrate(
    classifier: Classifier,
    data: Any,
    *,
    method: str = "layered",
    target: int | str | None = None,
    fpr: float | None = None,
    beta: float = 1.0,
    correction: str | None = None,
    taps: Sequence[str] | None = None,
    referee: str | Classifier | None = None,
    ignore_labels: bool = False,
    seed: int = 0,
    engine: str = "auto",
    progress: Progress = silent,
) -> Bundle:
    """Fits a gate and a correction on clean images. The model's weights are never touched.

    Args:
        data: A path, a `Dataset` or an iterable of clean images, with or without labels.
        target: The attacker's class, if it is known. Only the paper's reset uses it.
        fpr: The share of clean inputs to flag. Lower costs less accuracy and lets more triggers through.
        beta: How far the paper's reset moves a flagged input, from 0 to 1.
        correction: How the layered method answers a flagged input: probe (default), veto or reset.
        taps: The modules that the layered method reads, instead of those it would choose.
        referee: A trusted pretrained model, which has a say on flagged inputs and is stored in the bundle.
        ignore_labels: Use the model's predictions, for a set labelled for another task.
        engine: `auto` takes the fastest whose scores agree with float32, or eager torch for a small job
            or a GPU.

    Raises:
        CalibrationRefused: The result would not be safe to serve.
    """
    if method not in METHODS:
        raise CalibrationRefused(f"unknown method {method!r}; choose from {', '.join(METHODS)}")
    if fpr is not None and not 0 < fpr < 1:
        raise CalibrationRefused(f"--fpr is a share between 0 and 1, such as 0.01, not {fpr:g}")
    if not 0 < beta <= 1:
        raise CalibrationRefused(f"--beta is above 0 and at most 1, not {beta:g}")
    chosen = _choose_correction(method, correction, taps, referee)
    images = open_dataset(
        data,
        class_names=classifier.class_names,
        num_classes=classifier.num_classes,
        ignore_labels=ignore_labels,
    )
    classifier = replace(classifier, class_names=images.class_names)
    target_index = None if target is None else class_index(target, classifier)
    resets = chosen == "reset"
    unused = () if resets or (target is None and beta == 1) else (UNUSED_OPTIONS,)
    encoder = None if referee is None else load_referee(referee, classifier.preprocessing)
    fitter: PaperFitter | LayeredFitter = PaperFitter(classifier, target_index, beta)
    if method == "layered":
        fitter = LayeredFitter(
            classifier=classifier,
            correction=chosen,
            taps=taps,
            referee=encoder,
            target=target_index if resets else None,
            beta=beta if resets else 1.0,
        )
    fpr = fpr or fitter.default_fpr

    usable = distinct(images.fingerprints())
    held_out_needed = conformal.images_needed(fpr)
    if len(usable) < (needed := held_out_needed + fitter.fewest_images):
        raise CalibrationRefused(
            f"an FPR of {fpr:g} needs at least {needed:,} distinct images ({fitter.fewest_images} to fit, "
            f"{held_out_needed:,} to set the threshold), and there are {len(usable):,}; "
            "add images or raise --fpr"
        )
    parts = split(usable, images.labels, fitter.plan(len(usable), held_out_needed), seed)
    engine = suitable_engine(engine, [classifier, *filter(None, [encoder])], len(usable))
    passes = Passes(images, parts, classifier.preprocessing, engine=engine, progress=progress)
    try:
        fitted = fitter.fit(passes)
        held_out = set_threshold(fitted.method.assessor(classifier, fitted.tensors), passes, fpr)
    finally:
        for image in passes.skipped:
            log.warning("Skipped %s: %s", image.name, image.reason)
    clean_scores, tau = held_out.promise.clean_scores, held_out.promise.threshold
    accuracy, accuracy_cost = _accuracy_and_cost(held_out.own, held_out.defended, held_out.labels)
    manifest = Manifest(
        model=classifier.recipe,
        head=classifier.head,
        preprocessing=classifier.preprocessing,
        num_classes=classifier.num_classes,
        class_names=classifier.class_names,
        method=fitted.method,
        referee=StoredReferee.of(encoder) if encoder else None,
        fpr=fpr,
        report=CalibrationReport(
            created=datetime.now(UTC).replace(microsecond=0),
            seed=seed,
            images=passes.used,
            duplicates=len(images) - len(usable) + len(passes.duplicates),
            unreadable=len(passes.skipped),
            tau=tau,
            fpr_bound_dkw=conformal.dkw_bound(len(clean_scores), fpr),
            fpr_bound_exact=held_out.promise.bound,
            accuracy=accuracy,
            accuracy_cost=accuracy_cost,
            notes=(*images.notes, *fitted.notes, *unused, *accuracy_note(accuracy)),
            rehearsals=rehearse(held_out.engine, passes, tau, seed),
        ),
    )
    tensors = {
        **fitted.tensors,
        **(held_out.witnesses.as_tensors() if held_out.witnesses else {}),
        "clean_leads": held_out.leads.sort().values,
        "tau": torch.tensor(tau),
        "clean_scores": torch.from_numpy(clean_scores.ascending),
    }
    return Bundle(classifier, manifest, tensors, referee=encoder)


def _choose_correction(method: str, correction: str | None, taps: object, referee: object) -> Correction:
    if method == "paper":
        if correction not in (None, "reset") or taps or referee:
            raise CalibrationRefused(
                "--method paper is the paper's algorithm exactly; --taps, --correction and --referee go with "
                "--method layered"
            )
        return "reset"
    choices: tuple[Correction, ...] = get_args(Correction)
    chosen = next((choice for choice in choices if choice == (correction or "probe")), None)
    if chosen is None:
        raise CalibrationRefused(f"unknown correction {correction!r}; choose from {', '.join(choices)}")
    if referee and chosen == "reset":
        raise CalibrationRefused("a referee upholds the veto, so it cannot go with --correction reset")
    return chosen


def _accuracy_and_cost(own: Tensor, defended: Tensor, labels: Tensor) -> tuple[float | None, float]:
    labelled = labels >= 0
    if not labelled.any():
        return None, float((own != defended).double().mean())
    before, after = ((answers == labels)[labelled].double().mean() for answers in (own, defended))
    return float(before), float(before - after)
