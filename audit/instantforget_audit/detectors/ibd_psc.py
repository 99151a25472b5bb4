"""IBD-PSC (Hou et al., 2024): a triggered answer survives amplifying the last BatchNorm layers."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from instantforget.models import Classifier, logits_of
from instantforget_audit.detectors import Detector
from instantforget_audit.errors import NotApplicable
from instantforget_audit.layers import module_outputs
from instantforget_audit.measures import answers_of, mean
from instantforget_audit.study import Study
from instantforget_audit.workshop import Workshop

AMPLIFICATION = 1.5
CLEAN_ERROR = 0.6
DEPTHS = 5
SEARCH_IMAGES = 200


def batch_norms(classifier: Classifier) -> list[str]:
    """Those with a weight and a bias, from the last to run to the first."""
    names = [
        seen.site.module
        for seen, module in module_outputs(classifier)
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d) and module.affine
    ]
    return list(dict.fromkeys(reversed(names)))


@torch.no_grad()
def amplify(model: nn.Module, names: Sequence[str]) -> nn.Module:
    """Changes `model` in place."""
    for name in names:
        for parameter in model.get_submodule(name).parameters(recurse=False):
            parameter.mul_(AMPLIFICATION)
    return model


class Amplified(nn.Module):
    """A copy of the model for each depth. The original is left as it is."""

    def __init__(self, model: nn.Module, names: Sequence[str], depths: Sequence[int]) -> None:
        super().__init__()
        self.copies = nn.ModuleList(amplify(copy.deepcopy(model), names[:depth]) for depth in depths)

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(logits_of(model(inputs)) for model in self.copies)


def consistency(own_logits: Tensor, amplified_logits: Sequence[Tensor]) -> Tensor:
    """The mean probability that the amplified copies give to the original answer, as log-odds: amplified
    logits are so large that the probability itself would round to 1 and tie."""
    chances = torch.stack(list(amplified_logits)).double().log_softmax(2).logsumexp(0)
    answers = own_logits.argmax(1, keepdim=True)
    return chances.gather(1, answers)[:, 0] - chances.scatter(1, answers, -torch.inf).logsumexp(1)


def build(study: Study) -> Detector:
    if not (names := batch_norms(study.classifier)):
        raise NotApplicable("the model has no BatchNorm layers to amplify")
    clean = study.evidence.fit.clean.sample(SEARCH_IMAGES, study.request.seed)
    workshop = Workshop(study)
    model = workshop.copy()
    for first, name in enumerate(names, 1):
        error = mean(answers_of(workshop.logits(amplify(model, [name]), clean.inputs)) != clean.labels)
        study.progress("IBD-PSC, depth", len(names) if error > CLEAN_ERROR else first, len(names))
        if error > CLEAN_ERROR:
            break
    # Where no depth breaks the model, or too few layers remain, the deepest that exist stand in.
    last = min(first + DEPTHS - 1, len(names))
    depths = list(range(max(1, last - DEPTHS + 1), last + 1))
    copies = study.start(Amplified(study.classifier.module, names, depths))
    return Detector(
        lambda batch: consistency(study.run_model(batch), copies(batch.numpy())),
        1 + len(depths),
        {"depths": depths, "batch_norms": len(names), "clean_error": error},
    )
