"""A bundle on an engine: images in, answers out. The CLI, `evaluate` and the server all go through it."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from io import IOBase
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from instantforget.bundle import Bundle
from instantforget.decision import ENFORCE, REASONS, Assessment, Policy, Reason, Verdict
from instantforget.engines import Engine, Program, probe_inputs
from instantforget.engines.cache import CacheEntry
from instantforget.engines.choice import float32_twin
from instantforget.engines.close_calls import SecondLook, lead_error, safe_lead
from instantforget.engines.eager import EagerEngine
from instantforget.images import Source
from instantforget.witnesses import Promise, Scoring, Witnesses

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Prediction:
    label: int | None
    """None where there is no answer: the policy abstained, or the input could not be scored."""
    class_name: str | None
    confidence: float | None
    flagged: bool
    corrected: bool
    score: float
    p_value: float
    original_label: int
    """The undefended model's answer."""
    overruled: bool
    """That answer is judged wrong, whether or not the policy acts on it."""
    evidence: Reason | None
    """What spoke against an input that is flagged or overruled."""
    probabilities: NDArray[np.float32] = field(repr=False, compare=False)
    """Those of the answer given; all zero where there is none."""
    referral: tuple[Assessment, Policy] | None = field(default=None, repr=False, compare=False)
    """What `Predictor.refer` needs, for an answer that a second referee could change."""

    @property
    def reason(self) -> Reason | None:
        """Why the input was flagged, corrected or left without an answer."""
        return self.evidence if self.flagged or self.corrected or self.label is None else None

    def as_dict(self) -> dict[str, Any]:
        """The fields of an answer in JSON."""
        return {
            "label": self.label,
            "class_name": self.class_name,
            "confidence": self.confidence,
            "flagged": self.flagged,
            "corrected": self.corrected,
            "reason": self.reason,
            "score": self.score,
            "p_value": self.p_value,
        }


class Predictor:
    """
    >>> predictor = Predictor(Bundle.load("bundle"))
    >>> predictor.predict(["cat.jpg"])[0].class_name
    """

    def __init__(
        self,
        bundle: Bundle,
        *,
        engine: str = "auto",
        threads: int | None = None,
        lanes: int = 1,
        cache: Path | None = None,
    ) -> None:
        """
        Args:
            engine: It must show that it keeps the bundle's FPR. `auto` takes the fastest that does.
            cache: A folder that keeps converted graphs, for a bundle that is still as it was loaded.
        """
        self.bundle = bundle
        self.preprocessing = bundle.manifest.preprocessing
        self._promise = Promise(
            bundle.clean_scores, bundle.manifest.fpr, bundle.manifest.report.fpr_bound_exact
        )

        def program(role: str, build: Callable[[], Any]) -> Program:
            entry = (
                CacheEntry(cache, f"{bundle.digest} {role}") if cache and bundle.is_self_contained else None
            )
            return Program(build, self.preprocessing, entry)

        assessor = program("assessor", lambda: bundle.guard.assessor)
        self._safe_lead = 0.0
        check = partial(self._check, assessor)
        self.engine = assessor.start(engine, check, threads=threads, lanes=lanes)
        if (lead := self._safe_lead) and not isinstance(self.engine, EagerEngine):
            exact = assessor.start(float32_twin(engine), check, threads=threads, lanes=lanes, batches=False)
            self.engine = SecondLook(self.engine, exact, lead)
        self._panel = None
        if bundle.manifest.has_panel:
            panel = program("panel", lambda: bundle.guard.panel)
            self._panel = panel.start(engine, panel.check_against_eager, threads=threads)

    def _check(self, program: Program, engine: Engine) -> None:
        promise, benefit = self._promise, self.bundle.decider.benefit
        scoring = Scoring(engine, benefit)
        if witnesses := Witnesses.stored_in(self.bundle.tensors):
            error = lead_error(witnesses.check(scoring, promise).logits, witnesses.testimonies[-1].logits)
            self._safe_lead = safe_lead(self.bundle.tensors["clean_leads"], error)
        elif engine is not program.eager:  # Without witnesses, float32 stands for calibration's engine.
            Witnesses.record(scoring, self.preprocessing, promise).check(
                Scoring(program.eager, benefit), promise
            )
        elif not torch.equal(
            *(engine(probe_inputs(self.preprocessing, 1))[0].nan_to_num() for _ in range(2))
        ):
            log.warning("This bundle's model is random, so its answers vary. Is F.dropout left on?")

    def predict(
        self, sources: Source | Iterable[Source], *, policy: Policy = ENFORCE, batch_size: int = 32
    ) -> list[Prediction]:
        """Answers files, bytes, PIL images or arrays, in order. An array may hold a batch."""
        several = [sources] if _is_one_source(sources) else sources
        inputs = (row for source in several for row in self.preprocessing.prepare_all(source))  # type: ignore[union-attr,arg-type]
        predictions: list[Prediction] = []
        while batch := list(islice(inputs, batch_size)):
            predictions += self.answer(np.stack(batch), policy)
        return predictions

    def answer(self, batch: NDArray[Any], policy: Policy = ENFORCE) -> list[Prediction]:
        """Answers stacked prepared inputs: `screen`, then `refer` for the doubtful rows."""
        predictions = self.screen(batch, [policy] * len(batch))
        if rows := [row for row, p in enumerate(predictions) if p.referral]:
            for row, referred in zip(
                rows, self.refer(batch[rows], [predictions[r] for r in rows]), strict=True
            ):
                predictions[row] = referred
        return predictions

    def screen(self, batch: NDArray[Any], policies: Sequence[Policy]) -> list[Prediction]:
        """One pass of the guarded model and its referee, each row under its own policy."""
        assessment = Assessment.of(self.engine(batch))
        verdict = self.bundle.decider.decide(assessment, policies)
        doubtful = verdict.doubtful.nonzero()[0].tolist() if self._panel else []
        return self._predictions(verdict, {row: (assessment.at([row]), policies[row]) for row in doubtful})

    def refer(self, batch: NDArray[Any], predictions: Sequence[Prediction]) -> list[Prediction]:
        """Decides again with the second referees' opinion. Each of `predictions` has a `referral`."""
        if self._panel is None:
            return list(predictions)
        second = self._panel(batch)[0].numpy()  # A probe has no referral, and must try this engine too.
        if not (referrals := [prediction.referral for prediction in predictions if prediction.referral]):
            return list(predictions)
        assessments, policies = zip(*referrals, strict=True)
        return self._predictions(
            self.bundle.decider.decide(Assessment.joined(assessments), policies, second), {}
        )

    def _predictions(
        self, verdict: Verdict[NDArray[Any]], referrals: Mapping[int, tuple[Assessment, Policy]]
    ) -> list[Prediction]:
        probabilities = _probabilities(verdict.logits, verdict.label >= 0)
        column: Verdict[Any] = Verdict(None, *(each.tolist() for each in verdict[1:]))
        return [
            Prediction(
                label=label if label >= 0 else None,
                class_name=self.bundle.class_name(label) if label >= 0 else None,
                confidence=float(probabilities[row, label]) if label >= 0 else None,
                flagged=column.flagged[row],
                corrected=column.corrected[row],
                score=column.score[row],
                p_value=column.p_value[row],
                original_label=column.original_label[row],
                overruled=column.overruled[row],
                evidence=REASONS[column.reason[row]],
                probabilities=probabilities[row],
                referral=referrals.get(row),
            )
            for row, label in enumerate(column.label)
        ]


def _probabilities(logits: NDArray[np.float32], answered: NDArray[np.bool_]) -> NDArray[np.float32]:
    rows = answered[:, None]
    logits = np.where(rows, logits, 0)
    powers = np.exp(logits - logits.max(1, keepdims=True))
    probabilities: NDArray[np.float32] = powers * (rows / powers.sum(1, keepdims=True))
    return probabilities


def _is_one_source(sources: object) -> bool:
    return isinstance(sources, str | bytes | bytearray | Path | Image.Image | IOBase) or hasattr(
        sources, "shape"
    )
