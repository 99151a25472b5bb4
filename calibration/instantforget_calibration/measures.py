"""What every defence is judged by: in `evaluate`, the audits, the lab and the demo."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

NEXT = "next"
"""As a target: each class c is sent to c + 1."""
Labels = NDArray[np.int64]
Answered = tuple[ArrayLike, ArrayLike]
"""Some images' true classes, and the answers that they got."""


def attacker_aims(truth: Labels, target: int | str | None, num_classes: int) -> Labels:
    """The label that the attacker wants for each image."""
    return np.full_like(truth, target) if isinstance(target, int) else (truth + 1) % num_classes


def hits(
    *, clean: Answered, triggered: Answered, target: int | str | None, num_classes: int
) -> dict[str, NDArray[np.bool_]]:
    """Whether each image counts towards each measure. No triggered image is of the attacker's class."""
    truth, answers, triggered_truth, triggered_answers = map(np.asarray, (*clean, *triggered))
    return {
        "asr": triggered_answers == attacker_aims(triggered_truth, target, num_classes),
        "clean_accuracy": answers == truth,
        "target_accuracy": (answers == truth)[(truth == target) | (target == NEXT)],
        "triggered_accuracy": triggered_answers == triggered_truth,
    }


def share(counted: NDArray[np.bool_]) -> float | None:
    return float(counted.mean()) if len(counted) else None


def auroc(clean_scores: NDArray[Any], triggered_scores: NDArray[Any]) -> float | None:
    """The chance that a triggered image scores above a clean one, ties counting half."""
    if not (len(clean_scores) and len(triggered_scores)):
        return None
    ranks = [np.sort(clean_scores).searchsorted(triggered_scores, side) for side in ("left", "right")]
    return float(np.mean(ranks) / len(clean_scores))
