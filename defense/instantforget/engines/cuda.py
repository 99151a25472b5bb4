"""Half precision on a CUDA device. Each lane has its own stream, so one's copies overlap another's work."""

import copy
import threading
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from instantforget.errors import EngineError


class _Lane(threading.local):
    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()


class CudaEngine:
    lanes = 2
    full_batch = 64
    description = "torch, float16, cuda"

    def __init__(self, module: nn.Module, preprocessing: object) -> None:
        if not torch.cuda.is_available():
            raise EngineError("torch finds no CUDA device")
        self._module = copy.deepcopy(module).cuda()
        self._lane = _Lane()
        torch.cuda.synchronize()

    @torch.no_grad()
    def __call__(self, batch: NDArray[Any]) -> Sequence[Tensor]:
        stream = self._lane.stream
        with torch.cuda.stream(stream), torch.autocast("cuda", torch.float16):
            inputs = torch.from_numpy(batch).pin_memory().cuda(non_blocking=True)
            # A non-blocking copy to the host lands in pinned memory.
            outputs = [output.float().to("cpu", non_blocking=True) for output in self._module(inputs)]
        stream.synchronize()
        return outputs
