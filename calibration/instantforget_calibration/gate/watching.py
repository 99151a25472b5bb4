"""Tells a `Flow` of one trial pass, through a torch model or an ONNX graph."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from instantforget.graphs.module import OnnxGraph, graph_in
from instantforget.taps import Side, Site, first_tensor
from instantforget_calibration.gate.dataflow import Flow, Sighting


@torch.no_grad()
def sightings(model: nn.Module, inputs: Tensor) -> list[Sighting]:
    """Every tensor that can be read and has one row per input, in running order."""
    if graph := graph_in(model):
        return _in_graph(graph, inputs)
    recorder = _Recorder(inputs)
    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if name:
                hooks.enter_context(module.register_forward_pre_hook(partial(recorder.look, name, "input")))
                hooks.enter_context(module.register_forward_hook(partial(recorder.look, name, "output")))
        with recorder:
            model(inputs)
    return recorder.flow.sightings()


class _Recorder(TorchDispatchMode):
    def __init__(self, inputs: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flow = Flow(id(inputs), len(inputs))
        self._kept = [inputs]
        """So that their ids are not reused."""
        self._calls: Counter[tuple[str, Side]] = Counter()

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name, outputs = func.__name__.partition(".")[0], _tensors_in(result)
        if not (name.startswith("new_") or name.endswith("_like")):
            self.flow.step(
                name,
                {id(operand): _size(operand) for operand in _tensors_in((args, kwargs))},
                {id(output): tuple(output.shape) for output in outputs},
            )
            self._kept += [output for output in outputs if self.flow.follows(id(output))]
        return result

    def look(self, module: str, side: Side, *hook_arguments: Any) -> None:
        site = Site(module=module, side=side, call=self._calls[module, side])
        self._calls[module, side] += 1
        if (tensor := first_tensor(hook_arguments[-1])) is not None and tensor.is_floating_point():
            self.flow.look(site, id(tensor), tuple(tensor.shape))


def _tensors_in(nested: Any) -> list[Tensor]:
    leaves: list[Any] = []
    map_aggregate(nested, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _size(operand: Tensor) -> int:
    if operand.dim() < 2:
        return 0
    # A batched product's weights are a view that repeats one matrix.
    return math.prod(operand.shape[operand.stride(0) == 0 :])


def _in_graph(graph: OnnxGraph, inputs: Tensor) -> list[Sighting]:
    from instantforget.graphs.editing import fixed_batch, operands
    from instantforget.graphs.shapes import shapes_in

    model = graph.parsed()
    batch = fixed_batch(model) or len(inputs)
    flow = Flow(model.graph.input[0].name, batch)
    shapes = shapes_in(graph.parsed(), inputs[torch.arange(batch) % len(inputs)].numpy())
    roots = {node.output[0] for node in model.graph.node if node.op_type == "Sqrt"}
    for node in model.graph.node:
        if node.op_type in ("Shape", "Size"):  # They carry nothing of the picture.
            continue
        sizes = {name: shapes.get(name, ()) for name in operands(node)}
        outputs = {name: shapes.get(name, ()) for name in node.output if name}
        # Before opset 17, a layer norm is written out.
        is_norm = node.op_type == "Div" and node.input[1] in roots
        flow.step(
            "layernorm" if is_norm else node.op_type.lower().replace("linear", ""),
            {name: math.prod(shape) * (len(shape) > 1) for name, shape in sizes.items()},
            outputs,
        )
        for name, shape in outputs.items():
            # The pieces of a fixed batch are joined along the first axis.
            if not fixed_batch(model) or shape[:1] == (batch,):
                flow.look(Site(module=name), name, shape)
    return flow.sightings()
