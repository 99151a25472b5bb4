"""Plain torch in float32: the reference that other engines are checked against."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from instantforget.engines.hardware import best_device


class EagerEngine:
    lanes = 1
    full_batch = 32

    def __init__(self, module: nn.Module) -> None:
        self._device = best_device()
        # Moving a module changes it in place, and this one holds the caller's model.
        self._module = module if self._device == "cpu" else copy.deepcopy(module).to(self._device)
        self.description = f"eager torch, float32, {self._device}"

    @torch.no_grad()
    def __call__(self, batch: NDArray[Any]) -> Sequence[Tensor]:
        return [output.cpu() for output in self._module(torch.from_numpy(batch).to(self._device))]
