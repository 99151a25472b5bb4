"""Records a module as a graph, unless a recording could be wrong for other inputs."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from instantforget.errors import EngineError

INTO_PYTHON = {
    *("__bool__", "__int__", "__float__", "__index__", "__array__", "__contains__"),
    *("item", "tolist", "numpy", "is_nonzero", "equal", "allclose"),
}

_one_at_a_time = threading.Lock()


class NoReadingOfValues(TorchFunctionMode):
    """A trace keeps only the branch that its example took, and would be silently wrong on the other."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", None) in INTO_PYTHON:
            raise EngineError("the model's Python code reads a tensor's value, which a trace cannot follow")
        return func(*args, **(kwargs or {}))


@torch.no_grad()
def trace(module: nn.Module, example: Tensor) -> Any:
    with NoReadingOfValues():
        module(example)
    # Traces go into a global registry that is never emptied, so each reload would leak one.
    registry = torch.jit._state
    with _one_at_a_time:
        kept, registry._python_cu = registry._python_cu, torch._C.CompilationUnit()
        try:
            return torch.jit.trace(module, example, check_trace=False)
        finally:
            registry._python_cu = kept
