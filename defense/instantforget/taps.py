"""Reads a few summaries of a model's inner activations during its one pass."""

import math
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from pydantic import BaseModel, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from instantforget.graphs.module import graph_in
from instantforget.observer import Observer

Side = Literal["input", "output"]
Layout = Literal["channels_first", "channels_last", "sequence_first"]
Statistic = Literal["mean", "peak", "grid"]

# Before a transformer's patches come a class token and perhaps a distillation token, or four registers.
LEADING_TOKENS = 1, 2, 5


class Site(BaseModel, frozen=True, extra="forbid"):
    """Where a hook reads. A module's input shows the functional activation before it."""

    module: str
    """Or a tensor of an ONNX graph."""
    side: Side = "output"
    call: NonNegativeInt = 0
    """Which call, for a module that runs more than once."""

    def __str__(self) -> str:
        return self.module + (f"#{self.call + 1}" if self.call else "") + (":input" * (self.side == "input"))


class View(BaseModel, frozen=True, extra="forbid"):
    """One vector per input, made from the activations at a site."""

    site: Site
    layout: Layout
    statistic: Statistic
    """Each channel's mean, its peak, or its means over a coarse grid."""
    cells: PositiveInt = 1
    """The grid's side."""

    def summarise(self, activations: Tensor) -> Tensor:
        if activations.dim() == 2:
            return activations.clone()  # The model may go on to change it in place.
        if self.layout == "sequence_first":
            activations = activations.transpose(0, 1)
        channels_first = self.layout == "channels_first"
        positions = tuple(range(1 + channels_first, activations.dim() - 1 + channels_first))
        is_tokens = activations.dim() == 3 and not channels_first
        if self.statistic == "peak":
            return activations.amax(positions, keepdim=True).flatten(1)
        if self.statistic == "mean" and activations.dim() == 4 and channels_first:
            return _pool(activations, 1).flatten(1)  # Engines pool faster than they reduce.
        if self.statistic == "grid" and (picture := _as_picture(activations, channels_first)) is not None:
            return _pool(picture, self.cells).flatten(1)
        if self.statistic == "mean" and is_tokens and _leading(activations) in LEADING_TOKENS:
            # The class token is the model's own mean, by attention, and it is what the head reads.
            return activations[:, 0].clone()
        # Without keepdim, OpenVINO fuses the next operation into a 3-D mean along the wrong axis.
        mean = activations.mean(positions, keepdim=True).flatten(1)
        if self.statistic == "grid":
            return torch.cat([mean, activations.amax(positions, keepdim=True).flatten(1)], 1)
        # Tokens that make no square may or may not start with a class token.
        return torch.cat([activations[:, 0], mean], 1) if is_tokens and _leading(activations) else mean


def _leading(tokens: Tensor) -> int:
    """How many tokens are left over from the largest square."""
    return int(tokens.shape[1]) - math.isqrt(int(tokens.shape[1])) ** 2


def _as_picture(activations: Tensor, channels_first: bool) -> Tensor | None:
    """(N, C, H, W), or None where positions lie on no plane, as in a point cloud."""
    if activations.dim() == 4:
        return activations if channels_first else activations.permute(0, 3, 1, 2)
    if activations.dim() != 3 or channels_first or _leading(activations) not in (0, *LEADING_TOKENS):
        return None
    side = math.isqrt(int(activations.shape[1]))
    return torch.unflatten(activations[:, -(side**2) :].transpose(1, 2), 2, (side, side))


def _pool(picture: Tensor, cells: int) -> Tensor:
    """Equal windows that overlap where they must: engines run these faster than adaptive pooling."""
    sides = [int(side) for side in picture.shape[2:]]
    strides = [max(1, side // cells) for side in sides]
    windows = [side - stride * (min(cells, side) - 1) for side, stride in zip(sides, strides, strict=True)]
    return nn.functional.avg_pool2d(picture, windows, strides)


def first_tensor(value: Any) -> Tensor | None:
    """Of a hook's arguments, or of an output that is a tuple or a dictionary."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return first_tensor(value[0]) if value else None
    return value if isinstance(value, Tensor) else None


class TapReadings(NamedTuple):
    logits: Tensor
    features: Tensor
    """The head's input."""
    summaries: Tensor
    """Every view's vector, end to end. With no view, the logits."""


class TapObserver(nn.Module):
    """An `Observer` that also reads views. Between calls the model carries no hook."""

    def __init__(self, observer: Observer, views: Sequence[View]) -> None:
        super().__init__()
        self.observer = observer
        self.views = tuple(views)
        self._has_graph = graph_in(observer.model) is not None

    def forward(self, inputs: Tensor) -> TapReadings:
        logits, features, summaries = self.read(inputs)
        return TapReadings(logits, features, torch.cat(summaries or [logits], 1))

    def read(self, inputs: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        caller = threading.get_ident()
        calls: Counter[tuple[str, Side]] = Counter()
        summaries: dict[View, Tensor] = {}

        def look(module: str, side: Side, *hook_arguments: Any) -> None:
            # Another thread's pass through the same model fires this hook too.
            if threading.get_ident() != caller:
                return
            site = Site(module=module, side=side, call=calls[module, side])
            calls[module, side] += 1
            for view in self.views:
                if view.site == site and (activations := first_tensor(hook_arguments[-1])) is not None:
                    summaries[view] = view.summarise(activations).float()

        with ExitStack() as hooks:
            sites = sorted({(view.site.module, view.site.side) for view in self.views})
            if self._has_graph and (graph := graph_in(self.observer.model)):
                names, sites = [name for name, _ in sites], []
                hooks.enter_context(graph.watching(names, lambda name, tensor: look(name, "output", tensor)))
            for name, side in sites:
                module = self.observer.model.get_submodule(name)
                register = (
                    module.register_forward_pre_hook if side == "input" else module.register_forward_hook
                )
                hooks.enter_context(register(partial(look, name, side)))
            logits, features = self.observer(inputs)
        return logits, features, [summaries[view] for view in self.views]
