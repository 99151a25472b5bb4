"""Fine-Pruning (Liu et al., 2018): drop the features that clean images barely use, then fine-tune."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils import prune

from instantforget_audit.images import Images
from instantforget_audit.measures import Json, mean
from instantforget_audit.study import Study
from instantforget_audit.workshop import Workshop

STEP = 0.01
ACCURACY_KEPT = 0.9


def kept_features(activity: Tensor, features: Tensor, labels: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A mask that prunes the least active first, up to the last step before accuracy falls by a tenth."""

    def accuracy(mask: Tensor) -> float:
        return mean(((features * mask) @ weight.T + bias).argmax(1) == labels)

    kept = torch.ones_like(activity)
    floor = ACCURACY_KEPT * accuracy(kept)
    for dropped in activity.argsort().split(math.ceil(STEP * len(activity)))[:-1]:
        if accuracy(fewer := kept.index_fill(0, dropped, 0)) < floor:
            break
        kept = fewer
    return kept


def repair(study: Study, workshop: Workshop, images: Images) -> tuple[nn.Module, Json]:
    fit, tune = study.evidence.fit, study.evidence.tune
    activity = study.features[fit].clean.abs().mean(0)
    kept = kept_features(activity, study.features[tune].clean, tune.clean.labels, *study.head)
    model = workshop.copy()
    head = model.get_submodule(workshop.head)
    weight = head.get_parameter("weight")
    prune.custom_from_mask(
        head, "weight", kept.expand(len(weight), -1).reshape(weight.shape).to(weight.device)
    )
    epochs = study.request.repair_epochs
    workshop.fine_tune(model, workshop.sgd(model.parameters()), images, epochs=epochs, stage="Fine-Pruning")
    prune.remove(head, "weight")
    return model, {"epochs": epochs, "pruned": 1 - mean(kept)}
