"""STRIP (Gao et al., 2019): a trigger keeps the model sure of itself under any overlay."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from instantforget_audit.detectors import Detector
from instantforget_audit.measures import entropy
from instantforget_audit.study import Study


def score(model: Callable[[Tensor], Tensor], overlays: Tensor, batch: Tensor) -> Tensor:
    """Minus the mean entropy of the answers to each image plus each overlay, clipped at white."""
    mixes = ((batch.short() + overlay).clamp(max=255).byte() for overlay in overlays)
    return -torch.stack([entropy(model(mix)) for mix in mixes]).mean(0)


def build(study: Study) -> Detector:
    study.require_images()
    overlays = study.evidence.fit.clean.sample(study.request.strip_overlays, study.request.seed).inputs
    return Detector(partial(score, study.run_model, overlays), 1 + len(overlays), {"overlays": len(overlays)})
