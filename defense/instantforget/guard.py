"""The defended model: one pass, a score per row, and a corrected answer for the rows that are flagged."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from instantforget.conformal import CleanScores
from instantforget.observer import Observer
from instantforget.taps import TapObserver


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


class Verdict(NamedTuple):
    logits: Tensor
    """Those of the answer given: the model's own, bit for bit, unless the row is `corrected`."""
    label: Tensor
    """-1 where there is no answer: the policy abstained, or the logits are not finite."""
    original_label: Tensor
    score: Tensor
    p_value: Tensor
    flagged: Tensor
    corrected: Tensor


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

    def __init__(self, assessor: Assessor, clean_scores: Tensor, fpr: float) -> None:
        super().__init__()
        self.assessor = assessor
        self.clean_scores = CleanScores(clean_scores)
        self.fpr = fpr

    @torch.no_grad()
    def forward(self, inputs: Tensor, policy: Policy | Sequence[Policy] = ENFORCE) -> Verdict:
        policies = [policy] * len(inputs) if isinstance(policy, Policy) else policy
        return self.decide(self.assessor(inputs), policies)

    def decide(self, assessment: Assessment, policies: Sequence[Policy]) -> Verdict:
        """Applies each row's own policy."""
        logits, score, corrected_logits = assessment
        # A row that could not be scored is never clean.
        score = score.where(score.isfinite() & logits.isfinite().all(1), torch.inf)
        thresholds = {
            fpr: self.clean_scores.threshold(fpr or self.fpr) for fpr in {policy.fpr for policy in policies}
        }
        flagged = score > score.new_tensor([thresholds[policy.fpr] for policy in policies])
        enforced = flagged & flagged.new_tensor([policy.enforce for policy in policies])
        abstained = enforced & flagged.new_tensor([policy.abstain for policy in policies])
        answer = corrected_logits.where(enforced[:, None], logits)
        unanswered = abstained | (enforced & score.isinf()) | ~answer.isfinite().all(1)
        return Verdict(
            logits=answer,
            label=answer.argmax(1).masked_fill(unanswered, -1),
            original_label=logits.argmax(1),
            score=score,
            p_value=self.clean_scores(score),
            flagged=flagged,
            corrected=enforced & ~unanswered,
        )
