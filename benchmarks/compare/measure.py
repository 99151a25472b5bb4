"""Carries out trials, starting each server once."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import count, groupby
from pathlib import Path

import numpy as np

from benchmarks.compare import bodies, workloads
from benchmarks.compare.fleet import Fleet
from benchmarks.compare.launch import cores
from benchmarks.compare.results import BARE, Result, Results, Trial
from benchmarks.compare.workloads import WORKLOADS
from benchmarks.load import Tally, saturate
from instantforget import Bundle, Predictor
from instantforget.engines import MOST_LANES, default_cache

PROBE_CANDIDATES = 8
MOST_PREPARED = 512


@dataclass(frozen=True)
class Bench:
    folder: Path
    device: str
    peer_python: str
    seconds: float

    def run(self, stages: list[list[Trial]], results: Results) -> None:
        """A stage's trials are of one model, and their servers are in memory together."""
        stages = [stage for stage in map(results.missing, stages) if stage]
        for model, own in groupby(stages, lambda stage: WORKLOADS[stage[0].workload].model):
            Session(self, model).run(list(own), results)


class Session:
    def __init__(self, bench: Bench, model: str) -> None:
        self._bench = bench
        self._path = workloads.bundle(bench.folder, model)
        self._bundle = Bundle.load(self._path)
        self._traffic = {
            name: workloads.traffic(bench.folder, workload)
            for name, workload in WORKLOADS.items()
            if workload.model == model
        }

    def run(self, stages: list[list[Trial]], results: Results) -> None:
        bench, pending = self._bench, [trial for stage in stages for trial in stage]
        probe, label = self._probe()
        with Fleet(
            self._path, probe=probe, label=label, device=bench.device, peer_python=bench.peer_python
        ) as fleet:
            for stage in stages:
                fleet.keep(trial.setup for trial in stage if trial.setup.server != BARE)
                for trial in stage:
                    pending.remove(trial)
                    last = all(later.setup != trial.setup for later in pending)
                    result = (
                        self._bare(trial) if trial.setup.server == BARE else self._served(trial, fleet, last)
                    )
                    results.add(result)
                    _announce(result)

    def _probe(self) -> tuple[bytes, int]:
        """The image that is least likely to be flagged, or to change its class with the precision."""
        jpegs = next(iter(self._traffic.values()))[:PROBE_CANDIDATES]
        pairs = zip(jpegs, Predictor(self._bundle, engine="eager").predict(jpegs), strict=True)
        jpeg, prediction = max(pairs, key=lambda pair: (pair[1].p_value > 0.1, pair[1].confidence))
        return jpeg, prediction.original_label

    def _served(self, trial: Trial, fleet: Fleet, last: bool) -> Result:
        with fleet.running(trial.setup) as server:
            callers = bodies.callers(
                trial.setup.server, server.port, trial.body, self._traffic[trial.workload]
            )
            tally = saturate(
                callers, connections=trial.connections, seconds=self._seconds(trial), drain=not last
            )
            if tally.statuses.keys() != {200}:
                raise server.failure(f"failed requests: {dict(tally.statuses)}")
            result = _result(trial, server.engines[0], tally, server.megabytes())
        if last:
            fleet.discard(trial.setup)
        return result

    def _seconds(self, trial: Trial) -> float:
        return self._bench.seconds * (2 if trial.connections > 8 else 1)

    @cached_property
    def _engine(self):
        name = "cuda" if self._bench.device == "cuda" else "openvino"
        return Predictor(
            self._bundle, engine=name, threads=cores(), lanes=MOST_LANES, cache=default_cache()
        ).engine

    def _bare(self, trial: Trial) -> Result:
        """The engine with its gate, on prepared inputs: one at a time, or a full batch in every lane."""
        engine, alone = self._engine, trial.connections == 1
        size, lanes = (1, 1) if alone else (engine.full_batch, engine.lanes)
        jpegs = self._traffic[trial.workload][:MOST_PREPARED]
        inputs = np.stack([self._bundle.manifest.preprocessing.prepare(jpeg) for jpeg in jpegs])
        # All of the traffic in turn, since the engine runs near-ties twice.
        starts = count(trial.round * len(inputs) // 3, size)

        def batch() -> np.ndarray:
            return inputs.take(np.arange(size) + next(starts), axis=0, mode="wrap")

        def lane(end: float) -> Tally:
            tally = Tally()
            while (started := time.perf_counter()) < end or len(tally.finishes) < 3:
                engine(batch())
                tally.add(200, started)
            return tally

        with ThreadPoolExecutor(lanes) as threads:
            list(threads.map(engine, [batch()] * lanes))
            tallies = list(threads.map(lane, [time.perf_counter() + self._seconds(trial)] * lanes))
        # Without each lane's last batch, which may have had the cores to itself.
        rate = sum(size / np.mean(tally.latencies[:-1]) for tally in tallies)
        return Result(
            trial,
            engine.description,
            float(rate),
            tallies[0].milliseconds(50),
            tallies[0].milliseconds(99),
            None,
        )


def _result(trial: Trial, engine: str, tally: Tally, megabytes: float) -> Result:
    return Result(trial, engine, tally.per_second, tally.milliseconds(50), tally.milliseconds(99), megabytes)


def _announce(result: Result) -> None:
    trial, setup = result.trial, result.trial.setup
    server = f"{setup.server} ({result.engine}; {setup.describe()})"
    figures = f"{result.per_second:.1f}/s, p50 {result.p50_ms:.2f} ms"
    print(f"{trial.workload}, {server}, {trial.body}, {trial.connections}: {figures}", file=sys.stderr)
