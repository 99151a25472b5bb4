"""One pass of the frozen model, read through forward hooks."""

import threading
from typing import NamedTuple

from torch import Tensor, nn

from instantforget.models import head_vector, logits_of


class Readings(NamedTuple):
    logits: Tensor
    features: Tensor
    """The head's input, (N, D)."""


class Observer(nn.Module):
    """Runs a model and reads its head's input. Between calls the model carries no hook."""

    def __init__(self, model: nn.Module, head: str) -> None:
        super().__init__()
        self.model = model
        self.head = head

    def forward(self, inputs: Tensor) -> Readings:
        caller = threading.get_ident()
        features: list[Tensor] = []

        def read(_head: nn.Module, arguments: tuple[Tensor, ...], _output: Tensor) -> None:
            # Another thread's pass through the same model fires this hook too.
            if threading.get_ident() == caller:
                features.append(head_vector(arguments[0]).float())

        with self.model.get_submodule(self.head).register_forward_hook(read):
            logits = logits_of(self.model(inputs))
        return Readings(logits.float(), features[-1])
