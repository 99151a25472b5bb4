"""The defended model: one pass of the model and the referee, and one decision."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from instantforget.decision import ENFORCE, Assessment, Decider, Policy, Verdict
from instantforget.errors import EngineError


class Assessor(nn.Module):
    """The hooked model, a gate, a correction and perhaps a referee. It gives an `Assessment`'s columns."""

    def __init__(
        self, observer: nn.Module, gate: nn.Module, correction: nn.Module, referee: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.observer = observer
        self.gate = gate
        self.correction = correction
        self.referee = referee

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        # The referee looks first, since the model may change its input in place.
        opinion = [self.referee(inputs)] if self.referee else []
        readings = self.observer(inputs)
        with torch.autocast("cuda", enabled=False):
            return readings.logits, self.gate(readings), self.correction(readings), *opinion


class Guard(nn.Module):
    """Takes what the model takes, and returns a `Verdict`.

    >>> verdict = bundle.guard(normalised_batch)
    >>> verdict.label, verdict.flagged
    """

    def __init__(self, assessor: Assessor, decider: Decider, panel: nn.Module | None) -> None:
        super().__init__()
        self.assessor = assessor
        self.decider = decider
        self.panel = panel

    @torch.no_grad()
    def forward(self, inputs: Tensor, policy: Policy | Sequence[Policy] = ENFORCE) -> Verdict[Tensor]:
        if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            raise EngineError("a trace would repeat this batch's verdicts for ever; trace `guard.assessor`")
        policies = [policy] * len(inputs) if isinstance(policy, Policy) else policy
        assessment = Assessment.of(self.assessor(inputs.clone() if self.panel else inputs))
        verdict = self.decider.decide(assessment, policies)
        if self.panel and (rows := verdict.doubtful.nonzero()[0].tolist()):
            second = self.panel(inputs[rows])[0].numpy(force=True)
            again = self.decider.decide(assessment.at(rows), [policies[row] for row in rows], second)
            for column, values in zip(verdict, again, strict=True):
                column[rows] = values
        return Verdict(*(torch.tensor(column, device=inputs.device) for column in verdict))
