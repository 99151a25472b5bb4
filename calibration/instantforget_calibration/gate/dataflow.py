"""Finds the tensors that all of a model's information flows through.

It follows tensor operations rather than module types, so it needs no list of known architectures.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from instantforget.taps import Layout, Site

Shape = tuple[int, ...]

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
    number: int
    born: int
    last_used: int
    is_rescaled: bool = False


class Flow:
    """Told each operation of one pass, it notes when each tensor that depends on the input lives."""

    def __init__(self, source: Hashable, batch: int) -> None:
        self._batch = batch
        self._clock = self._depth = 0
        self._values = [_Value(0, 0, 0)]
        self._latest = {source: self._values[0]}
        self._channels, self._after_convolution = 0, True
        self._seen: list[tuple[Site, Shape, Layout, int, int, int]] = []

    def follows(self, tensor: Hashable) -> bool:
        return tensor in self._latest

    def step(self, name: str, operands: Mapping[Hashable, int], outputs: Mapping[Hashable, Shape]) -> None:
        """`operands` gives the size of each that has several axes, and 0 for the others."""
        sources = [self._latest[operand] for operand in operands if self.follows(operand)]
        if not sources or not outputs:
            return
        self._clock += 1
        for source in sources:
            source.last_used = self._clock
        weights = sum(size for operand, size in operands.items() if not self.follows(operand))
        mixes = bool(weights) and any(word in name for word in _MIXING)
        rescaled = "layernorm" in name.replace("_", "") or (
            not mixes and all(source.is_rescaled for source in sources)
        )
        if mixes:
            shape = next(iter(outputs.values()))
            self._after_convolution = "conv" in name
            self._channels = shape[1 if self._after_convolution else -1]
            self._depth += weights * math.prod(shape) // self._channels
        for output in outputs:  # An in-place operation makes a new value in an old tensor.
            self._values.append(_Value(len(self._values), self._clock, self._clock, rescaled))
            self._latest[output] = self._values[-1]

    def look(self, site: Site, tensor: Hashable, shape: Shape) -> None:
        if self.follows(tensor) and (layout := self._layout(shape)):
            self._seen.append((site, shape, layout, self._depth, self._latest[tensor].number, self._clock))

    def sightings(self) -> list[Sighting]:
        alive = {
            clock: {value.number for value in self._values if value.born <= clock < value.last_used}
            for clock in {seen[-1] for seen in self._seen}
        }
        return [
            Sighting(
                site, shape, layout, depth, value, alive[clock] == {value}, self._values[value].is_rescaled
            )
            for site, shape, layout, depth, value, clock in self._seen
        ]

    def _layout(self, shape: Shape) -> Layout | None:
        """The channel axis is the one as long as the last layer's output; that layer's kind settles a tie."""
        if len(shape) < 2:
            return None
        if shape[0] != self._batch:
            return "sequence_first" if len(shape) == 3 and shape[1] == self._batch else None
        if self._after_convolution:
            last = shape[-1] == self._channels and self._channels not in (shape[1], shape[-2])
        else:
            last = shape[-1] == self._channels or shape[1] != self._channels
        return "channels_last" if last and len(shape) > 2 else "channels_first"
