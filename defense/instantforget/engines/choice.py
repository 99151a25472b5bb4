"""Picks the fastest engine that passes a check, going from the least exact to the most."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial

import torch
from torch import nn

from instantforget.engines import cuda
from instantforget.engines.agreement import blaming_the_engine, check_agreement, try_out
from instantforget.engines.base import Engine
from instantforget.engines.cache import CacheEntry
from instantforget.engines.eager import EagerEngine
from instantforget.engines.probes import probe_inputs
from instantforget.errors import EngineError
from instantforget.images import Preprocessing

ENGINES = ("auto", "openvino", "openvino-float32", "cuda", "cuda-jpeg", "eager")
MOST_LANES = 4
PROBES = 5

Check = Callable[[Engine], None]
"""Raises `EngineError` for an engine that must not be used."""

log = logging.getLogger(__name__)


def start_engine(
    module: nn.Module,
    preprocessing: Preprocessing,
    name: str = "auto",
    *,
    threads: int | None = None,
    lanes: int = 1,
) -> Engine:
    """An engine that takes stacked prepared inputs, normalises them and runs `module`, as eager torch would.

    `module` returns a tuple of tensors with one row per input. `Program.start` explains the rest.
    """
    program = Program(lambda: module, preprocessing)
    return program.start(name, program.check_against_eager, threads=threads, lanes=lanes)


class Program:
    """A module on its way to an engine. It is not even built if its graph is `cached`."""

    def __init__(
        self, build: Callable[[], nn.Module], preprocessing: Preprocessing, cached: CacheEntry | None = None
    ) -> None:
        self.preprocessing = preprocessing
        self._build = build
        self._cached = cached

    @cached_property
    def eager(self) -> Engine:
        return EagerEngine(self._pipeline)

    def check_against_eager(self, engine: Engine) -> None:
        if engine is not self.eager:
            probes = probe_inputs(self.preprocessing, PROBES)
            check_agreement(try_out(engine, probes), self.eager(probes))

    def start(self, name: str, check: Check, *, threads: int | None = None, lanes: int = 1) -> Engine:
        """`auto` ends at eager torch; an engine that is asked for by name passes or raises `EngineError`.

        `threads` caps the cores that a compiled CPU engine takes, and `lanes` the pieces that it runs side
        by side.
        """
        if name not in ENGINES:
            raise EngineError(f"unknown engine {name!r}; choose from {', '.join(ENGINES)}")
        reasons: list[str] = []
        for candidate in self._candidates(name, threads, lanes):
            try:
                engine = candidate(check)
            except EngineError as error:
                reasons.append(str(error))
                continue
            if reasons:
                log.warning("Running on %s. A faster engine failed: %s", engine.description, reasons[-1])
            return engine
        if name in ("auto", "eager"):
            raise EngineError(f"even eager torch fails its check: {reasons[-1]}. Calibrate again here")
        raise EngineError(f"the {name} engine cannot run this model (try --engine eager): {reasons[-1]}")

    @cached_property
    def _pipeline(self) -> nn.Module:
        return nn.Sequential(self.preprocessing.normalizer(), self._build()).eval()

    def _candidates(self, name: str, threads: int | None, lanes: int) -> Iterator[Callable[[Check], Engine]]:
        if name in ("cuda", "cuda-jpeg") or (name == "auto" and torch.cuda.is_available()):
            yield partial(_checked, lambda: cuda.graph_engine(self._pipeline, self.preprocessing))
            yield partial(_checked, lambda: cuda.SteppingEngine(self._pipeline))
        elif name != "eager":
            yield from self._on_openvino(name, threads, lanes)
        if name in ("auto", "eager"):
            yield partial(_checked, lambda: self.eager)

    def _on_openvino(self, name: str, threads: int | None, lanes: int) -> Iterator[Callable[[Check], Engine]]:
        from instantforget.engines import openvino

        converted = cache(lambda: openvino.convert(self._pipeline, probe_inputs(self.preprocessing, 2)))

        def start(bfloat16: bool, check: Check) -> Engine:
            on = partial(openvino.OpenVinoEngine, bfloat16=bfloat16, threads=threads, lanes=lanes)
            if entry := self._cached:
                with suppress(EngineError):  # Only a fresh graph may condemn an engine.
                    return _checked(lambda: on(openvino.from_files(entry.read())), check)
            engine = _checked(lambda: on(converted()), check)
            if entry:
                entry.write(lambda: openvino.to_files(converted()))
            return engine

        if name != "openvino-float32" and openvino.has_bfloat16():
            yield partial(start, True)
        yield partial(start, False)


def _checked(build: Callable[[], Engine], check: Check) -> Engine:
    with blaming_the_engine():
        engine = build()
    check(engine)
    return engine
