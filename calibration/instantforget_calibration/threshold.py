"""Scores the held-out images, on an engine whose threshold will also hold in float32."""

from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from instantforget.conformal import CleanScores, exact_bound
from instantforget.engines import Engine, start_engine
from instantforget.engines.close_calls import leads_of
from instantforget.errors import EngineError
from instantforget.guard import Assessment
from instantforget.witnesses import WITNESSES, Promise, Witnesses
from instantforget_calibration.checks import check_finite, check_held_out_count
from instantforget_calibration.passes import Passes


@dataclass(frozen=True)
class HeldOut:
    engine: Engine
    promise: Promise
    witnesses: Witnesses | None
    """None for a model that is random, or cannot take synthetic inputs. It runs on eager torch alone."""
    leads: Tensor
    """Each image's top logit less its second."""
    own: Tensor
    """Each image's undefended label."""
    defended: Tensor
    labels: Tensor


def set_threshold(assessor: nn.Module, passes: Passes, fpr: float) -> HeldOut:
    """Any machine can then serve the bundle, since any can fall back on eager torch."""
    eager = start_engine(assessor, passes.preprocessing, "eager")
    attempts = []

    def attempt(engine: Engine) -> None:
        held_out = _assess(engine, passes, fpr)
        witnesses = Witnesses.record(engine, passes.preprocessing, held_out.promise)
        if engine.description == eager.description:
            with suppress(EngineError):
                witnesses.check(eager, held_out.promise)
                held_out = replace(held_out, witnesses=witnesses)
        else:
            # Real images are the fairer test, and only now are there any.
            images = passes.sample("threshold", WITNESSES, seed=0)
            held_out.promise.check(Assessment(*engine(images)), Assessment(*eager(images)))
            held_out = replace(held_out, witnesses=witnesses.also_trusting(eager))
        attempts.append(held_out)

    passes.start(assessor, attempt)
    return attempts[-1]


def _assess(engine: Engine, passes: Passes, fpr: float) -> HeldOut:
    # Filled in place: thousands of small kept tensors would fragment the heap between batches.
    scores, leads = torch.empty(2, len(passes.parts["threshold"]))
    answers = torch.empty(3, len(scores), dtype=torch.int64)
    done = 0
    for (logits, score, corrected_logits), labels in passes.run(engine, "threshold"):
        check_finite(logits, score)
        rows = slice(done, done := done + len(score))
        scores[rows], leads[rows] = score, torch.from_numpy(leads_of(logits.numpy()))
        answers[:, rows] = torch.stack([logits.argmax(1), corrected_logits.argmax(1), labels])
    check_held_out_count(done, fpr)
    own, corrected, labels = answers[:, :done]
    promise = Promise(CleanScores(scores[:done]), fpr, exact_bound(done, fpr))
    defended = corrected.where(scores[:done] > promise.threshold, own)
    return HeldOut(engine, promise, None, leads[:done], own, defended, labels)
