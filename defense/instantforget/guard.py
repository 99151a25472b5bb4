"""The defended model: one pass, a score per row, and a corrected answer for the rows that are flagged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from instantforget.conformal import CleanScores
from instantforget.errors import EngineError
from instantforget.observer import Observer
from instantforget.taps import TapObserver

Column = TypeVar("Column")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What to do with one row.

    Args:
        enforce: False scores and flags the row, but leaves its answer alone.
        abstain: When enforcing, a flagged row gets no label instead of a corrected one.
        fpr: The share of clean inputs to flag; None takes the calibrated one.
    """

    enforce: bool = True
    abstain: bool = False
    fpr: float | None = None

    def __post_init__(self) -> None:
        if self.fpr is not None and not 0 < self.fpr < 1:
            raise ValueError(f"fpr is a share between 0 and 1, such as 0.01, not {self.fpr:g}")


ENFORCE = Policy()


class Assessment(NamedTuple):
    """All that needs the model. No policy enters it, so engines compile it once for every stream."""

    logits: Tensor
    score: Tensor
    corrected_logits: Tensor


class Verdict(NamedTuple, Generic[Column]):
    logits: Column
    """Those of the answer given: the model's own, bit for bit, unless the row is `corrected`."""
    label: Column
    """-1 where there is no answer: the policy abstained, or the logits are not finite."""
    original_label: Column
    score: Column
    p_value: Column
    flagged: Column
    corrected: Column


class Assessor(nn.Module):
    """The hooked model, a gate and a correction."""

    def __init__(self, observer: Observer | TapObserver, gate: nn.Module, correction: nn.Module) -> None:
        super().__init__()
        self.observer = observer
        self.gate = gate
        self.correction = correction

    def forward(self, inputs: Tensor) -> Assessment:
        readings = self.observer(inputs)
        with torch.autocast("cuda", enabled=False):
            return Assessment(readings.logits, self.gate(readings), self.correction(readings))


class Guard(nn.Module):
    """Takes what the model takes, and returns a `Verdict`.

    >>> verdict = bundle.guard(normalised_batch)
    >>> verdict.label, verdict.flagged
    """

    def __init__(self, assessor: Assessor, clean_scores: CleanScores, fpr: float) -> None:
        super().__init__()
        self.assessor = assessor
        self.clean_scores = clean_scores
        self.fpr = fpr

    @torch.no_grad()
    def forward(self, inputs: Tensor, policy: Policy | Sequence[Policy] = ENFORCE) -> Verdict[Tensor]:
        if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            raise EngineError("a trace would repeat this batch's verdicts for ever; trace `guard.assessor`")
        policies = [policy] * len(inputs) if isinstance(policy, Policy) else policy
        assessment = (column.float().numpy(force=True) for column in self.assessor(inputs))
        verdict = decide(*assessment, policies=policies, clean_scores=self.clean_scores, fpr=self.fpr)
        return Verdict(*(torch.from_numpy(column).to(inputs.device) for column in verdict))


def decide(
    *assessment: NDArray[np.float32], policies: Sequence[Policy], clean_scores: CleanScores, fpr: float
) -> Verdict[NDArray[Any]]:
    """Applies each row's own policy to an `Assessment`. In NumPy, whose small steps are quicker."""
    logits, score, corrected_logits = assessment
    # A row that could not be scored is never clean.
    scored = np.isfinite(score) & np.isfinite(logits).all(1)
    score = np.where(scored, score, np.inf)
    thresholds = {each: clean_scores.threshold(each or fpr) for each in {policy.fpr for policy in policies}}
    flagged = score > [thresholds[policy.fpr] for policy in policies]
    enforced = flagged & np.array([policy.enforce for policy in policies], bool)
    abstains = np.array([policy.abstain for policy in policies], bool)
    answer = np.where(enforced[:, None], corrected_logits, logits)
    answered = np.isfinite(answer).all(1) & ~(enforced & (abstains | ~scored))
    return Verdict(
        logits=answer,
        label=np.where(answered, answer.argmax(1), -1),
        original_label=logits.argmax(1),
        score=score,
        p_value=clean_scores.p_values(score),
        flagged=flagged,
        corrected=enforced & answered,
    )
