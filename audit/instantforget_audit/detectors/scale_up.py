"""SCALE-UP (Guo et al., 2023): a triggered answer survives multiplying every pixel."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from instantforget_audit.detectors import Detector
from instantforget_audit.study import Study

FACTORS = (3, 5, 7, 9, 11)


def score(model: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    """The share of the factors that leave the answer as it was."""
    own, *scaled = (
        model((batch.short() * factor).clamp(max=255).byte()).argmax(1) for factor in (1, *FACTORS)
    )
    return (torch.stack(scaled) == own).double().mean(0)


def build(study: Study) -> Detector:
    study.require_images()
    return Detector(partial(score, study.run_model), 1 + len(FACTORS))
