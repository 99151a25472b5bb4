"""CUPID as a backdoor remover: the forget set is triggered images, under the attacker's label."""

from dataclasses import replace

import torch
from torch import nn

from instantforget_audit.comparisons.repair import answers
from instantforget_audit.measures import Json, Method, hits, mean
from instantforget_audit.overview import spread
from instantforget_audit.plotted import thumbnail
from instantforget_audit.study import Study
from instantforget_audit.unlearning.contest import Contest
from instantforget_audit.unlearning.cupid import Cupid
from instantforget_audit.unlearning.grad_cam import PICTURES
from instantforget_audit.workshop import Workshop

UNLEARNING = Method(name="", family="unlearning", access="triggered images, gradients", changes_weights=True)


def compare(study: Study) -> Json:
    workshop, fit, tune, test = Workshop(study), study.evidence.fit, study.evidence.tune, study.evidence.test

    def judge(model: nn.Module) -> tuple[float, float]:
        counted = hits(tune, *answers(workshop, model, tune))
        return mean(counted["asr"]), mean(counted["clean_accuracy"])

    shown = replace(test.triggered, labels=test.aims)[
        torch.tensor(spread(torch.arange(len(test.aims)), PICTURES))
    ]
    cupid = Cupid(workshop, replace(fit.triggered, labels=fit.aims))
    contest = Contest(
        workshop=workshop,
        cupid=cupid,
        retained=fit.clean,
        method=UNLEARNING,
        judge=judge,
        measure=lambda method, model, setup: method.row(test, *answers(workshop, model, test), setup),
        shown=shown,
    )
    rows, ablation = contest.run()
    return {
        "methods": rows,
        "ablation": ablation,
        "partition": {"forget": len(fit.triggered), "causal": len(cupid.causal_rows)} if ablation else None,
        "shown": [*map(thumbnail, shown.inputs)] if study.classifier.preprocessing.size else [],
        "original_grad_cam": contest.pictures(workshop.copy()),
    }
