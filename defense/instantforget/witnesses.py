"""Does another engine or machine keep a bundle's false-positive rate (FPR)? See docs/engines.md.

Witnesses are synthetic inputs that score near the threshold, kept with what calibration's engine made of
them. Another engine's errors on them are added to the clean scores, which gives the FPR that it would have.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from instantforget.conformal import CleanScores
from instantforget.corrections.veto import VETOED
from instantforget.engines import Engine, probe_inputs
from instantforget.engines.agreement import check_agreement, try_out
from instantforget.errors import EngineError
from instantforget.images import Preprocessing

CANDIDATES = 48
WITNESSES = 16


@dataclass(frozen=True)
class Promise:
    """The FPR that calibration set, and the bound that it stated."""

    clean_scores: CleanScores
    fpr: float
    bound: float

    @property
    def threshold(self) -> float:
        return self.clean_scores.threshold(self.fpr)

    def fpr_under(self, errors: Tensor) -> float:
        """The share of clean inputs flagged, if each one's score were off by any one of these."""
        return float(self.clean_scores.share_above(self.threshold - errors.double().numpy()).mean())


@dataclass(frozen=True)
class Witnesses:
    inputs: Tensor
    logits: Tensor
    scores: Tensor
    corrected_logits: Tensor

    @classmethod
    def record(cls, engine: Engine, preprocessing: Preprocessing, promise: Promise) -> Self:
        """`engine` runs the assessor. Errors far from the threshold say little about those at it."""
        candidates = probe_inputs(preprocessing, CANDIDATES)
        answers = [engine(batch) for batch in np.split(candidates, CANDIDATES // WITNESSES)]
        logits, scores, corrected_logits = map(torch.cat, zip(*answers, strict=True))
        nearest = (scores - promise.threshold).abs().argsort(stable=True)[:WITNESSES]
        return cls(
            *(rows[nearest] for rows in (torch.from_numpy(candidates), logits, scores, corrected_logits))
        )

    @classmethod
    def stored_in(cls, tensors: Mapping[str, Tensor]) -> Self | None:
        names = [f"witness_{field.name}" for field in fields(cls)]
        return cls(*(tensors[name] for name in names)) if set(names) <= tensors.keys() else None

    def as_tensors(self) -> dict[str, Tensor]:
        return {f"witness_{name}": tensor for name, tensor in vars(self).items()}

    def check(self, engine: Engine, promise: Promise) -> None:
        """Raises `EngineError` unless `engine` answers these inputs closely enough to keep the promise."""
        logits, scores, corrected_logits = try_out(engine, self.inputs.numpy())
        check_agreement(
            [logits, _unvetoed(corrected_logits)], [self.logits, _unvetoed(self.corrected_logits)]
        )
        # Where a near-tie goes to the other class, the score rightly jumps.
        errors = (scores - self.scores)[logits.argmax(1) == self.logits.argmax(1)]
        if 2 * len(errors) < len(scores):
            raise EngineError("it predicts other classes than were expected")
        if not scores.isfinite().all():
            raise EngineError("its scores are not finite")
        # A fall counts as much as a rise: it would let triggers through.
        if (fpr := max(promise.fpr_under(errors), promise.fpr_under(-errors))) > promise.bound:
            raise EngineError(
                f"its scores are off by {errors.abs().mean():.2g} on average, which is enough to take the "
                f"FPR from {promise.fpr:.2%} to {fpr:.2%}, past its bound of {promise.bound:.2%}"
            )


def _unvetoed(logits: Tensor) -> Tensor:
    """Beside a vetoed logit, any error in the others would look small."""
    return logits.masked_fill(logits < VETOED / 2, 0)
