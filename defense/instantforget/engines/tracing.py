"""Records a module as a graph that holds for any input and any size of batch, or raises."""

import threading

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

_one_at_a_time = threading.Lock()


@torch.no_grad()
def export(module: nn.Module, example: Tensor) -> ExportedProgram:
    """`example` has two rows or more. Python code that branches on a tensor's value is an error."""
    with _one_at_a_time:
        return torch.export.export(module, (example,), dynamic_shapes=({0: Dim.DYNAMIC},), strict=False)
