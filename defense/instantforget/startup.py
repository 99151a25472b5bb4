"""Starts a bundle's `Guard` on the fastest engines that keep the bundle's false-positive rate."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from instantforget.bundle import Bundle
from instantforget.engines import Engine, Program, probe_inputs
from instantforget.engines.cache import CacheEntry
from instantforget.engines.choice import float32_twin
from instantforget.engines.close_calls import SecondLook, lead_error, safe_lead
from instantforget.engines.eager import EagerEngine
from instantforget.guard import Guard
from instantforget.witnesses import Promise, Scoring, Witnesses

log = logging.getLogger(__name__)


def start_guard(bundle: Bundle, name: str, *, threads: int | None, lanes: int, cache: Path | None) -> Guard:
    """It takes stacked prepared inputs."""

    def program(role: str, build: Callable[[], Any]) -> Program:
        entry = CacheEntry(cache, f"{bundle.digest} {role}") if cache and bundle.is_self_contained else None
        return Program(build, bundle.manifest.preprocessing, entry)

    assessor = program("assessor", lambda: bundle.guard.assessor)
    start = partial(assessor.start, check=partial(_check, bundle, assessor), threads=threads, lanes=lanes)
    engine, lead = start(name)
    if lead and not isinstance(engine, EagerEngine):
        engine = SecondLook(engine, start(float32_twin(name), batches=False)[0], lead)
    if not bundle.manifest.has_panel:
        return Guard(engine, bundle.decider)
    panel = program("panel", lambda: bundle.guard.panel)
    return Guard(engine, bundle.decider, panel.start(name, panel.check_against_eager, threads=threads)[0])


def _check(bundle: Bundle, program: Program, engine: Engine) -> float:
    """Raises `EngineError`, or returns the least lead of the top logit that this engine gets right."""
    manifest, benefit = bundle.manifest, bundle.decider.benefit
    promise = Promise(bundle.clean_scores, manifest.fpr, manifest.report.fpr_bound_exact)
    scoring = Scoring(engine, benefit)
    if witnesses := Witnesses.stored_in(bundle.tensors):
        error = lead_error(witnesses.check(scoring, promise).logits, witnesses.testimonies[-1].logits)
        return safe_lead(bundle.tensors["clean_leads"], error)
    probe = probe_inputs(manifest.preprocessing, 1)
    if not torch.equal(*(program.eager(probe)[0].nan_to_num() for _ in range(2))):
        log.warning("This bundle's model is random, so its answers vary. Is F.dropout left on?")
    if engine is not program.eager:  # Without witnesses, float32 stands for calibration's engine.
        Witnesses.record(scoring, manifest.preprocessing, promise).check(
            Scoring(program.eager, benefit), promise
        )
    return 0
