"""Keeps 16-bit arithmetic from changing answers: a near-tie between two classes is run again in float32."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from instantforget.engines.base import Engine

# Half of the 1% that is promised, because it is estimated.
CHANGED_ANSWERS = 0.005
CONTENDERS = 5


def leads_of(logits: NDArray[Any]) -> NDArray[Any]:
    """Each row's top logit less its second."""
    second, first = np.partition(logits, -2)[:, -2:].T
    leads: NDArray[Any] = first - second
    return leads


def lead_error(logits: Tensor, exact: Tensor) -> float:
    """The deviation of an engine's error in the gap between two classes that could both win."""
    contenders = exact.topk(min(CONTENDERS, exact.shape[1])).indices
    return float((2 * (logits - exact).gather(1, contenders).var(1).mean()).sqrt())


def safe_lead(clean_leads: Tensor, error: float) -> float:
    """The least lead to trust, if all but `CHANGED_ANSWERS` of clean inputs are to keep their answer."""
    # A tie in 16 bits is none in float32.
    leads = clean_leads.sort(descending=True).values.clamp(min=1e-3)
    changed = torch.special.ndtr(-leads / max(error, 1e-12)).cumsum(0) / len(leads)
    doubtful = leads[changed > CHANGED_ANSWERS]
    return float(doubtful[0].nextafter(torch.tensor(torch.inf))) if len(doubtful) else 0.0


class SecondLook:
    """An engine whose rows with a lead under `safe_lead` come from `exact` instead. Logits come first."""

    def __init__(self, fast: Engine, exact: Engine, safe_lead: float) -> None:
        self._fast, self._exact, self._safe_lead = fast, exact, safe_lead
        self.lanes, self.full_batch = fast.lanes, fast.full_batch
        self.description = f"{fast.description}, near-ties in float32"

    def __call__(self, batch: NDArray[Any]) -> Sequence[Tensor]:
        outputs = self._fast(batch)
        close = leads_of(outputs[0].numpy()) < self._safe_lead
        if close.any():
            for output, again in zip(outputs, self._exact(batch[close]), strict=True):
                output.numpy()[close] = again.numpy()
        return outputs
