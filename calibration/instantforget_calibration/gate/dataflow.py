"""Watches one trial pass to find the tensors that all of a model's information flows through.

It follows tensor operations rather than module types, so it needs no list of known architectures.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from instantforget.taps import Layout, Side, Site, first_tensor

# An operation that mixes channels with learned weights. The work that they do measures depth.
_MIXING = ("conv", "mm", "linear", "matmul", "attention", "transformer")


@dataclass(frozen=True)
class Sighting:
    """A tensor that a hook can read."""

    site: Site
    shape: tuple[int, ...]
    layout: Layout
    depth: int
    """Multiply-adds so far. Counting layers would overrate the many small ones that end some models."""
    value: int
    """The same number for every sighting of the same tensor."""
    is_bottleneck: bool
    """Nothing bypasses it: the rest of the pass depends on the input through this tensor alone."""
    is_rescaled: bool
    """A layer norm has removed its size, since the last layer."""

    @property
    def channels(self) -> int:
        return self.shape[1 if self.layout == "channels_first" else -1]

    @property
    def positions(self) -> int:
        return math.prod(self.shape) // (self.shape[self.layout == "sequence_first"] * self.channels)


@dataclass
class _Value:
    tensor: Tensor
    """Kept, so that its id is not reused."""
    number: int
    born: int
    last_used: int
    is_rescaled: bool = False


def _tensors_in(nested: Any) -> list[Tensor]:
    leaves: list[Any] = []
    map_aggregate(nested, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


class _Recorder(TorchDispatchMode):
    """Records when each tensor that depends on the input is made and last used."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.batch = len(inputs)
        self.clock = self.depth = 0
        self.values = [_Value(inputs, 0, 0, 0)]
        self.latest = {id(inputs): self.values[0]}
        self.channels, self.after_convolution = 0, True
        self.calls: Counter[tuple[str, Side]] = Counter()
        self.seen: list[tuple[Site, tuple[int, ...], Layout, int, int, int]] = []

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        operands = _tensors_in((args, kwargs))
        sources = [self.latest[id(operand)] for operand in operands if id(operand) in self.latest]
        outputs = _tensors_in(result)
        name = func.__name__.partition(".")[0]
        if not sources or not outputs or name.startswith("new_") or name.endswith("_like"):
            return result
        self.clock += 1
        for source in sources:
            source.last_used = self.clock
        weights = [operand for operand in operands if operand.dim() > 1 and id(operand) not in self.latest]
        mixes = bool(weights) and any(word in name for word in _MIXING)
        rescaled = "layer_norm" in name or (not mixes and all(source.is_rescaled for source in sources))
        if mixes:
            self.after_convolution = "conv" in name
            self.channels = outputs[0].shape[1 if self.after_convolution else -1]
            # A batched product's weights are a view that repeats one matrix.
            size = sum(weight[0].numel() if weight.stride(0) == 0 else weight.numel() for weight in weights)
            self.depth += size * outputs[0].numel() // self.channels
        for output in outputs:  # An in-place operation makes a new value in an old tensor.
            self.values.append(_Value(output, len(self.values), self.clock, self.clock, rescaled))
            self.latest[id(output)] = self.values[-1]
        return result

    def look(self, module: str, side: Side, *hook_arguments: Any) -> None:
        site = Site(module=module, side=side, call=self.calls[module, side])
        self.calls[module, side] += 1
        tensor = first_tensor(hook_arguments[-1])
        if tensor is not None and id(tensor) in self.latest and (layout := self._layout(tensor)):
            number = self.latest[id(tensor)].number
            self.seen.append((site, tuple(tensor.shape), layout, self.depth, number, self.clock))

    def _layout(self, tensor: Tensor) -> Layout | None:
        """The channel axis is the one as long as the last layer's output; that layer's kind settles a tie."""
        shape = tensor.shape
        if len(shape) < 2 or not tensor.is_floating_point():
            return None
        if shape[0] != self.batch:
            return "sequence_first" if len(shape) == 3 and shape[1] == self.batch else None
        if self.after_convolution:
            last = shape[-1] == self.channels and self.channels not in (shape[1], shape[-2])
        else:
            last = shape[-1] == self.channels or shape[1] != self.channels
        return "channels_last" if last and len(shape) > 2 else "channels_first"

    def alive(self, clock: int) -> set[int]:
        return {value.number for value in self.values if value.born <= clock < value.last_used}


@torch.no_grad()
def sightings(model: nn.Module, inputs: Tensor) -> list[Sighting]:
    """Every module's input and output that has one row per input, in running order."""
    recorder = _Recorder(inputs)
    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if name:
                hooks.enter_context(module.register_forward_pre_hook(partial(recorder.look, name, "input")))
                hooks.enter_context(module.register_forward_hook(partial(recorder.look, name, "output")))
        with recorder:
            model(inputs)
    alive = {clock: recorder.alive(clock) for clock in {seen[-1] for seen in recorder.seen}}
    return [
        Sighting(
            site, shape, layout, depth, value, alive[clock] == {value}, recorder.values[value].is_rescaled
        )
        for site, shape, layout, depth, value, clock in recorder.seen
    ]
