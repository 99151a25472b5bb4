"""The module traced into one OpenVINO graph, for CPUs."""

import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from instantforget.engines.tracing import trace

# Importing openvino reports to an analytics service through this package. Without it, it uses a stub.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino as ov  # noqa: E402

PIECES = (16, 8, 4, 2, 1)
"""It generates and keeps machine code for each batch size that it meets, so a batch runs in these sizes."""


def has_bfloat16() -> bool:
    return "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoEngine:
    """A batch that is alone gets every core. Batches side by side share the cores out, which is a fifth
    faster than taking turns: a layer's threads no longer wait for each other."""

    full_batch = PIECES[0]

    def __init__(
        self, module: nn.Module, example: NDArray[Any], *, bfloat16: bool, threads: int | None, lanes: int
    ) -> None:
        graph = _convert(module, torch.from_numpy(example))
        core = ov.Core()

        def requests(count: int) -> list[Any]:
            settings = {
                "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
                "NUM_STREAMS": count,
                "INFERENCE_NUM_THREADS": threads or 0,
                # The cores are shared with decoding and HTTP; a pinned thread would wait behind them.
                "ENABLE_CPU_PINNING": False,
            }
            compiled = core.compile_model(graph, "CPU", settings)
            return [compiled.create_infer_request() for _ in range(count)]

        (self._alone,) = requests(1)
        cores = self._alone.get_compiled_model().get_property("INFERENCE_NUM_THREADS")
        self.lanes: int = min(lanes, cores)
        self._shared = requests(self.lanes) if self.lanes > 1 else []
        self._warm_up_lanes(example)
        self._running = 0
        self._free_lane = threading.Semaphore(self.lanes)
        self._choosing = threading.Lock()
        self.description = f"OpenVINO, {'bfloat16' if bfloat16 else 'float32'}, cpu"

    def __call__(self, batch: NDArray[Any]) -> Sequence[Tensor]:
        with self._free_lane, self._request() as request:
            pieces = [request.infer([piece], share_inputs=True).to_tuple() for piece in _pieces(batch)]
        return [torch.from_numpy(np.concatenate(output)) for output in zip(*pieces, strict=True)]

    def _warm_up_lanes(self, example: NDArray[Any]) -> None:
        """No caller can choose its lane, so no caller could do this."""
        for size in PIECES:
            for request in self._shared:
                request.start_async([example[:1].repeat(size, axis=0)])
            for request in self._shared:
                request.wait()

    @contextmanager
    def _request(self) -> Iterator[Any]:
        with self._choosing:
            request = self._shared.pop() if self._running else self._alone
            self._running += 1
        try:
            yield request
        finally:
            with self._choosing:
                self._running -= 1
                if request is not self._alone:
                    self._shared.append(request)


def _pieces(batch: NDArray[Any]) -> Iterator[NDArray[Any]]:
    for size in PIECES:
        while len(batch) >= size:
            yield batch[:size]
            batch = batch[size:]


def _convert(module: nn.Module, example: Tensor) -> Any:
    with warnings.catch_warnings(action="ignore"):  # about checks on shapes, which a trace may well fix
        return ov.convert_model(
            trace(module, example), example_input=example, input=[[-1, *example.shape[1:]]]
        )
