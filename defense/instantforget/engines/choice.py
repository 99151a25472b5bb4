"""Picks an engine, and trusts a compiled one only after it agrees with plain torch."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from instantforget.engines.base import Engine
from instantforget.engines.cuda import CudaEngine
from instantforget.engines.eager import EagerEngine
from instantforget.errors import EngineError
from instantforget.images import Preprocessing

ENGINES = ("auto", "openvino", "openvino-float32", "cuda", "eager")
# 16-bit arithmetic moves outputs by a percent or two; a broken graph moves them by far more.
TOLERANCE = 0.1

log = logging.getLogger(__name__)


def start_engine(
    module: nn.Module,
    preprocessing: Preprocessing,
    name: str = "auto",
    *,
    threads: int | None = None,
    lanes: int = 1,
) -> Engine:
    """An engine that takes stacked prepared inputs, normalises them and runs `module`.

    `module` returns a tuple of tensors with one row per input. `auto` tries the fastest engine first and
    ends at eager torch; an engine that is asked for by name works or raises `EngineError`. `threads` caps the
    cores that a compiled CPU engine takes, and `lanes` the batches that it runs side by side.
    """
    if name not in ENGINES:
        raise EngineError(f"unknown engine {name!r}; choose from {', '.join(ENGINES)}")
    pipeline = nn.Sequential(preprocessing.normalizer(), module).eval()
    eager = EagerEngine(pipeline)
    if name == "eager":
        return eager
    probes = probe_inputs(preprocessing, 5)
    expected = eager(probes)
    for candidate in _candidates(name, pipeline, probes[:2], threads, lanes):
        try:
            engine = candidate()
            _check_agreement(engine(probes), expected)
        except Exception as error:  # a converter raises whatever it meets in a user's model
            reason = str(error).strip()
        else:
            return engine
    if name != "auto":
        raise EngineError(f"the {name} engine cannot run this model (--engine eager can): {reason}")
    log.warning("This model will not compile, so it runs on eager torch, which is slower: %s", reason)
    return eager


def probe_inputs(preprocessing: Preprocessing, count: int) -> NDArray[Any]:
    """Seeded stand-ins for prepared inputs: random walks, which are smooth as pictures are."""
    steps = np.random.default_rng(0).standard_normal((count, *preprocessing.input_shape))
    if preprocessing.input_dtype != np.uint8:
        return steps.astype(preprocessing.input_dtype)
    walks = steps.cumsum(1).cumsum(2)
    return np.array((127 + 60 * walks / walks.std()).clip(0, 255), np.uint8)


def _candidates(
    name: str, module: nn.Module, example: NDArray[Any], threads: int | None, lanes: int
) -> list[Callable[[], Engine]]:
    if name == "cuda" or (name == "auto" and torch.cuda.is_available()):
        return [lambda: CudaEngine(module)]
    from instantforget.engines.openvino import OpenVinoEngine, has_bfloat16

    precisions = (True, False) if name != "openvino-float32" and has_bfloat16() else (False,)
    return [
        partial(OpenVinoEngine, module, example, bfloat16=each, threads=threads, lanes=lanes)
        for each in precisions
    ]


def _check_agreement(outputs: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for output, reference in zip(outputs, expected, strict=True):
        if output.shape != reference.shape:
            raise EngineError("its outputs do not follow the batch size")
        # The median, because a near-tie between two classes rightly sends one row another way.
        gap = (output - reference).reshape(len(output), -1).norm(dim=1).median()
        scale = reference.reshape(len(output), -1).norm(dim=1).mean().clamp(min=1)
        if not (output.isfinite().all() and gap <= TOLERANCE * scale):
            raise EngineError("its outputs differ from eager torch's")
