"""The defended model. The library, the commands, the audits and the server all answer through a `Guard`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from instantforget.decision import ENFORCE, Assessment, Decider, Policy, Verdict
from instantforget.errors import EngineError

Step = Callable[[Any], Sequence[Tensor]]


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

    Args:
        assessor: An `Assessor` or, in a `Predictor`, an engine that runs one.
        panel: The second referees, likewise.
    """

    def __init__(self, assessor: Step, decider: Decider, panel: Step | None = None) -> None:
        super().__init__()
        self.assessor = assessor
        self.decider = decider
        self.panel = panel

    @torch.no_grad()
    def forward(self, inputs: Tensor, policy: Policy | Sequence[Policy] = ENFORCE) -> Verdict[Tensor]:
        if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
            raise EngineError("a trace would repeat this batch's verdicts for ever; trace `guard.assessor`")
        verdict = self.judge(inputs, [policy] * len(inputs) if isinstance(policy, Policy) else policy)
        return Verdict(*(torch.tensor(column, device=inputs.device) for column in verdict))

    def judge(self, inputs: Any, policies: Sequence[Policy]) -> Verdict[NDArray[Any]]:
        """`screen`, then `refer` for the doubtful rows. The server gives each step a queue of its own."""
        # A copy for the panel, since the model may change its input in place.
        unchanged = inputs.clone() if self.panel and isinstance(inputs, Tensor) else inputs
        assessment, verdict = self.screen(inputs, policies)
        if self.panel and (rows := verdict.doubtful.nonzero()[0].tolist()):
            again = self.refer(unchanged[rows], assessment.at(rows), [policies[row] for row in rows])
            for column, values in zip(verdict, again, strict=True):
                column[rows] = values
        return verdict

    def screen(self, inputs: Any, policies: Sequence[Policy]) -> tuple[Assessment, Verdict[NDArray[Any]]]:
        assessment = Assessment.of(self.assessor(inputs))
        return assessment, self.decider.decide(assessment, policies)

    def refer(self, inputs: Any, assessment: Assessment, policies: Sequence[Policy]) -> Verdict[NDArray[Any]]:
        second = self.panel(inputs)[0].numpy(force=True) if self.panel else None
        return self.decider.decide(assessment, policies, second)
