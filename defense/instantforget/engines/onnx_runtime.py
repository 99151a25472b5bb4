"""A module that holds an ONNX graph, as one graph in ONNX Runtime."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from onnx import ModelProto
from torch import Tensor

from instantforget.errors import EngineError
from instantforget.graphs import runtime
from instantforget.graphs.whole import INPUT


class OnnxRuntimeEngine:
    def __init__(self, graph: ModelProto, *, cuda: bool = False, threads: int = 0) -> None:
        self._session = runtime.start(graph, cuda=cuda, threads=threads)
        if cuda and runtime.CUDA not in self._session.get_providers():
            raise EngineError("ONNX Runtime finds no GPU. Install the onnx-gpu extra in place of onnx")
        self.description = f"ONNX Runtime, {'cuda' if cuda else 'cpu'}"
        self.lanes, self.full_batch = (2, 64) if cuda else (1, 16)

    def __call__(self, batch: NDArray[Any]) -> Sequence[Tensor]:
        return [torch.from_numpy(output) for output in self._session.run(None, {INPUT: batch})]
