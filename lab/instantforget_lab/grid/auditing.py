"""The audit's comparisons on one cell, cut down to the figures that the paper tabulates."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from instantforget import Bundle
from instantforget.engines import Engine, start_engine
from instantforget.models import Classifier
from instantforget_audit.comparisons import ablation, erasure, projection, repair, triplet
from instantforget_audit.comparisons.detectors import operating_point
from instantforget_audit.detectors import Detector, scale_up, strip
from instantforget_audit.evidence import gather
from instantforget_audit.images import AuditSets
from instantforget_audit.measures import Json, Stopwatch, objective
from instantforget_audit.request import AuditRequest
from instantforget_audit.study import Study, attempt
from instantforget_calibration.data import Example, ImageSet, open_dataset
from instantforget_calibration.measures import auroc
from instantforget_calibration.passes import silent
from instantforget_lab.trial import Trial

RATES = ("asr", "clean_accuracy", "target_accuracy", "fpr", "tpr")


class _TrialSets(AuditSets):
    """Takes the name of one of a trial's sets for a path."""

    def __init__(self, trial: Trial, classifier: Classifier, request: AuditRequest) -> None:
        super().__init__(classifier, request, silent)
        self.trial = trial

    def open(self, path: str, role: str) -> ImageSet:
        inputs, labels = getattr(self.trial, path)
        names = self.trial.twins if path == "triggered" else np.arange(len(labels))
        examples = list(map(Example, map(str, names), inputs.numpy(), labels.tolist()))
        return open_dataset(examples, class_names=None, num_classes=self.classifier.num_classes)


class _Study(Study):
    """Trains in bfloat16 where that is fast, as `auto` does, but a cell is too brief to repay compiling."""

    def start(self, module: nn.Module) -> Engine:
        return start_engine(module, self.classifier.preprocessing, "eager")


def audits(paper: Bundle, trial: Trial, request: AuditRequest) -> Json:
    """Figures by method. One that cannot run on this model has `not_run` instead."""
    study = _Study(
        classifier=paper.classifier,
        request=request,
        engine="auto",
        progress=silent,
        evidence=gather(request, _TrialSets(trial, paper.classifier, request)),
        bundle=paper,
    )
    comparisons: dict[str, Callable[[Study], Json]] = {
        "projection": _projection,
        "erasure": lambda study: _by_method(erasure.compare(study)["methods"]),
        "ablation": lambda study: _by_method(ablation.compare(study)["variants"]),
        "STRIP": partial(_detection, "STRIP", strip.build),
        "SCALE-UP": partial(_detection, "SCALE-UP", scale_up.build),
        "repair": lambda study: _by_method(repair.compare(study)["methods"]),
    }
    methods: Json = {}
    seconds = {}
    for name, compare in comparisons.items():
        torch.manual_seed(request.seed)
        with (watch := Stopwatch()).running():
            result = attempt(partial(compare, study))
        methods |= {name: result} if "not_run" in result else result
        seconds[name] = watch.cpu_seconds
    return {"methods": methods, "cpu_seconds_by_comparison": seconds}


def _rates(row: Json) -> Json:
    return (
        {"not_run": row["not_run"]} if "not_run" in row else {k: row[k]["value"] for k in RATES if row.get(k)}
    )


def _by_method(rows: list[Json]) -> Json:
    return {row["name"]: _rates(row) for row in rows}


def _projection(study: Study) -> Json:
    result = projection.compare(study)
    best = next(choice for choice in result["chosen"] if choice["kappa"] == 1)
    after, before = _rates(best["test"]), _rates(study.row(projection.PROJECTION, torch.clone))
    lost = before["clean_accuracy"] - after["clean_accuracy"]
    figures = {
        **after,
        "rank": best["rank"],
        "strength": best["strength"],
        "accuracy_lost": lost,
        "objective": objective(after["asr"], lost),
        "left_at_knee": result["spectrum"]["left_at_knee"],
        "angle": result["alignment"]["mean_angle"],
        "head_alignment": result["alignment"].get("head_alignment"),
    }
    if layers := result["shift"].get("layers"):
        for depth, layer in ("early", layers[0]), ("last", layers[-1]):
            figures |= {f"{depth}_shift": layer["relative_shift"], f"{depth}_sparsity": layer["sparsity"]}
    if "gap" in (terms := attempt(partial(triplet.compare, study))):
        figures |= {"gap": terms["gap"], "flip_rate": terms["flip_rate"]["value"]}
    return {"projection": figures}


def _detection(name: str, build: Callable[[Study], Detector], study: Study) -> Json:
    detector, tune, test = build(study), study.evidence.tune, study.evidence.test
    held_out, clean, triggered = (
        study.each(lambda batch: [detector.score(batch)], images.inputs, None)[0].float()
        for images in (tune.clean, test.clean, test.triggered)
    )
    point = operating_point(held_out, clean, triggered, ablation.FPR)
    return {
        name: {"auroc": auroc(clean.numpy(), triggered.numpy()), "tpr": point.get("tpr", {}).get("value")}
    }
