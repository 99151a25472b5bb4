"""Runs a module by replaying recordings of it, one for each batch size. `cuda.py` supplies the device."""

import math
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.overrides import TorchFunctionMode

from instantforget.errors import EngineError
from instantforget.images import Preprocessing

SIZES = 1, 2, 4, 8, 16, 24, 32, 48, 64
"""A batch is padded to the next of these."""
MOST_VALUES_A_BATCH = 64 * 3 * 256**2
INTO_PYTHON = {
    *("__bool__", "__int__", "__float__", "__index__", "__array__", "__contains__"),
    *("item", "tolist", "numpy", "is_nonzero", "equal", "allclose"),
}


class Recording(NamedTuple):
    replay: Callable[[], None]
    outputs: Sequence[Tensor]
    """Each replay fills these again. A replay of another recording may spoil them."""


class Device(Protocol):
    name: str

    def on_host(self, like: Tensor) -> Tensor:
        """A buffer that the device can copy to and from while the host goes on."""

    def record(self, step: Callable[[], Sequence[Tensor]]) -> Recording: ...

    def enqueue(self, work: Callable[[], None]) -> Callable[[], None]:
        """The device does this after all earlier work. Returns a function that waits for it."""


class _Recordable(TorchFunctionMode):
    """Refuses beforehand what cannot be recorded: a recording that fails half way can spoil the stream."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", None) in INTO_PYTHON:
            raise EngineError("the model's Python code reads a tensor's value, which cannot be recorded")
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.device == self._device and not result.is_cpu:
            given = [each for part in args for each in (part if isinstance(part, tuple | list) else [part])]
            from_values = func in (torch.tensor, torch.as_tensor, Tensor.new_tensor)
            if from_values or any(isinstance(each, Tensor) and each.is_cpu and each.dim() for each in given):
                raise EngineError("the model copies data from the host as it runs, which cannot be recorded")
        return result


@dataclass(frozen=True)
class _Lane:
    inputs: Tensor
    outputs: Sequence[Tensor]


class ReplayEngine:
    """While the device runs one lane's batch, the other lane prepares its own and queues it."""

    lanes = 2

    def __init__(
        self,
        step: Callable[[Tensor], Sequence[Tensor]],
        preprocessing: Preprocessing,
        device: Device,
        *,
        description: str,
    ) -> None:
        shape, dtype = preprocessing.input_shape, torch.float32 if preprocessing.shape else torch.uint8
        sizes = [size for size in SIZES if size == 1 or size * math.prod(shape) <= MOST_VALUES_A_BATCH]
        self.description, self.full_batch = description, sizes[-1]
        # A recording holds addresses only, so the weights and the input must be kept alive here.
        self._device, self._step = device, step
        self._inputs = torch.zeros(self.full_batch, *shape, dtype=dtype, device=device.name)
        with _Recordable(self._inputs.device):
            step(self._inputs[:1])
        # The largest first, so that the others fit in its memory.
        recordings = {size: device.record(partial(step, self._inputs[:size])) for size in reversed(sizes)}
        self._recordings = {
            rows: recordings[next(size for size in sizes if size >= rows)]
            for rows in range(1, self.full_batch + 1)
        }
        self._free: queue.SimpleQueue[_Lane] = queue.SimpleQueue()
        for _ in range(self.lanes):
            outputs = [device.on_host(output) for output in recordings[self.full_batch].outputs]
            self._free.put(_Lane(device.on_host(self._inputs), outputs))
        self._in_turn = threading.Lock()

    def __call__(self, batch: NDArray[Any]) -> Sequence[Tensor]:
        lane = self._free.get()
        try:
            starts = range(0, len(batch), self.full_batch)
            pieces = [self._run(lane, batch[start : start + self.full_batch]) for start in starts]
        finally:
            self._free.put(lane)
        return pieces[0] if len(pieces) == 1 else [torch.cat(each) for each in zip(*pieces, strict=True)]

    def _run(self, lane: _Lane, piece: NDArray[Any]) -> list[Tensor]:
        rows = len(piece)
        recording = self._recordings[rows]
        lane.inputs.numpy()[:rows] = piece

        def work() -> None:
            # The padding is whatever an earlier batch left. Rows do not mix, and its outputs stay behind.
            self._inputs[:rows].copy_(lane.inputs[:rows], non_blocking=True)
            recording.replay()
            for target, output in zip(lane.outputs, recording.outputs, strict=True):
                target[:rows].copy_(output[:rows], non_blocking=True)

        with self._in_turn:
            wait = self._device.enqueue(work)
        wait()
        return [output[:rows].clone() for output in lane.outputs]
