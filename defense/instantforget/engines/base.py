from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray
from torch import Tensor


class Engine(Protocol):
    description: str
    lanes: int
    """How many threads should call it at once to keep the hardware busy."""
    full_batch: int
    """A larger batch would add waiting, and hardly any throughput."""

    def __call__(self, batch: NDArray[Any]) -> Sequence[Tensor]:
        """The module's outputs, on the CPU. Safe to call from several threads."""
