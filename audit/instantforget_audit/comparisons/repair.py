"""Four repairs, each on its own copy of the model and the same clean images."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from instantforget_audit.evidence import Part
from instantforget_audit.images import Images
from instantforget_audit.measures import Json, Method, Stopwatch, answers_of
from instantforget_audit.repairs import fine_pruning, ibau, nad, npd
from instantforget_audit.study import Both, Study, attempt
from instantforget_audit.workshop import Workshop

Repair = Callable[[Study, Workshop, Images], tuple[nn.Module, Json]]
REPAIRS: dict[str, Repair] = {
    "Fine-Pruning": fine_pruning.repair,
    "NAD": nad.repair,
    "I-BAU": ibau.repair,
    "NPD": npd.repair,
}


def compare(study: Study) -> Json:
    workshop, test = Workshop(study), study.evidence.test
    images = study.evidence.fit.clean.sample(study.request.repair_images, study.request.seed)

    def row(method: Method) -> Json:
        torch.manual_seed(study.request.seed)
        with (setup := Stopwatch()).running():
            model, details = REPAIRS[method.name](study, workshop, images)
        return {**method.row(test, *answers(workshop, model, test), setup), "details": details}

    methods = [
        Method(name=name, family="repair", access="labelled clean images, gradients", changes_weights=True)
        for name in REPAIRS
    ]
    return {"images": len(images), "methods": [attempt(partial(row, method), method) for method in methods]}


def answers(workshop: Workshop, model: nn.Module, part: Part) -> Both:
    return Both(
        *(answers_of(workshop.logits(model, images.inputs)) for images in (part.clean, part.triggered))
    )
