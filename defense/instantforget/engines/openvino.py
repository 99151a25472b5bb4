"""The module traced into one OpenVINO graph, for CPUs."""

import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from instantforget.errors import EngineError

# Importing openvino reports to an analytics service through this package. Without it, it uses a stub.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino as ov  # noqa: E402


def has_bfloat16() -> bool:
    return "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoEngine:
    lanes = 1

    def __init__(
        self, module: nn.Module, example: NDArray[Any], *, bfloat16: bool, threads: int | None
    ) -> None:
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads or 0,
            # The cores are shared with decoding and HTTP; a pinned thread would wait behind them.
            "ENABLE_CPU_PINNING": False,
        }
        graph = _convert(module, torch.from_numpy(example))
        self._request = ov.Core().compile_model(graph, "CPU", settings).create_infer_request()
        self._turn = threading.Lock()
        self.description = f"OpenVINO, {'bfloat16' if bfloat16 else 'float32'}, cpu"

    def __call__(self, batch: NDArray[Any]) -> Sequence[Tensor]:
        with self._turn:
            outputs = self._request.infer([batch], share_inputs=True).to_tuple()
        return [torch.from_numpy(output) for output in outputs]


class _NoBranchingOnValues(TorchDispatchMode):
    """A trace keeps only the branch that its example took, and would be silently wrong on the other."""

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.Tag.data_dependent_output in getattr(func, "tags", ()):
            raise EngineError("the model's Python code reads a tensor's value, which a trace cannot follow")
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def _convert(module: nn.Module, example: Tensor) -> Any:
    with _NoBranchingOnValues():  # type: ignore[no-untyped-call]
        module(example)
    with warnings.catch_warnings(action="ignore"):  # harmless shape checks, given the pass above
        traced = torch.jit.trace(module, example, check_trace=False)
        return ov.convert_model(traced, example_input=example, input=[[-1, *example.shape[1:]]])
