"""Input detectors. Each module's `build(study)` fits one on the fit part's clean images."""

from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from instantforget_audit.measures import Json


@dataclass(frozen=True)
class Detector:
    score: Callable[[Tensor], Tensor]
    """Takes a batch of prepared inputs. Higher is more suspicious."""
    passes: int = 1
    details: Json = field(default_factory=dict)
