"""Keeps 16-bit arithmetic from changing answers: a near-tie is run again in float32."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instantforget.engines.base import Engine

# Under half of the 0.5% that is promised, because it is estimated.
CHANGED_ANSWERS = 0.002
CONTENDERS = 5

IsClose = Callable[[Sequence[Tensor]], NDArray[np.bool_]]


def leads_of(logits: NDArray[Any]) -> NDArray[Any]:
    """Each row's top logit less its second."""
    second, first = np.partition(logits, -2)[:, -2:].T
    leads: NDArray[Any] = first - second
    return leads


def lead_error(logits: Tensor, exact: Tensor) -> float:
    """The deviation of an engine's error in the gap between two classes that could both win."""
    contenders = exact.topk(min(CONTENDERS, exact.shape[1])).indices
    return float((2 * (logits - exact).gather(1, contenders).var(1).mean()).sqrt())


def safe_lead(*clean_leads: Tensor) -> float:
    """The least lead to trust, if all but `CHANGED_ANSWERS` of clean inputs are to keep their answer.

    Each tensor is one way for an answer to change. All are in deviations of the engine's error.
    """
    leads = torch.cat(clean_leads).sort(descending=True).values
    changed = torch.special.ndtr(-leads).cumsum(0) / len(clean_leads[0])
    doubtful = leads[changed > CHANGED_ANSWERS]
    return float(doubtful[0].nextafter(torch.tensor(torch.inf))) if len(doubtful) else 0.0


def in_deviations(leads: Tensor, error: float) -> Tensor:
    # A tie in 16 bits is none in float32.
    return leads.abs().clamp(min=1e-3) / max(error, 1e-12)


class SecondLook:
    """An engine whose rows come from `exact` instead, where `is_close` finds a near-tie in their outputs."""

    def __init__(self, fast: Engine, exact: Engine, is_close: IsClose) -> None:
        self._fast, self._exact, self._is_close = fast, exact, is_close
        self.lanes, self.full_batch = fast.lanes, fast.full_batch
        self.description = f"{fast.description}, near-ties in float32"

    def __call__(self, batch: NDArray[Any]) -> Sequence[Tensor]:
        outputs = self._fast(batch)
        close = self._is_close(outputs)
        if close.any():
            for output, again in zip(outputs, self._exact(batch[close]), strict=True):
                output.numpy()[close] = again.numpy()
        return outputs
