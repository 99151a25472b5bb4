"""From a vendor's graph to an `OnnxModel`: float32, channels first, any batch, and a linear head."""

import copy
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from onnx import ModelProto, NodeProto, TensorProto, helper, inliner, numpy_helper
from torch import Tensor

from instantforget.errors import ModelError
from instantforget.graphs.editing import Nodes, fixed_batch, replace, set_batch, set_outputs, upgrade
from instantforget.graphs.module import OnnxGraph, OnnxModel

FLOATS = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE
RESHAPING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
QUANTISING = {"QuantizeLinear", "DequantizeLinear"}
# These take their range from the whole batch, so one caller's image would move another's answer.
MIXING_ROWS = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul"}
CHANNELS = 1, 3
# Room for 16-bit sums in another order, and for a quantised value that lands on the next step.
TOLERANCE = 0.02


@dataclass(frozen=True)
class Port:
    """A graph's one input."""

    name: str
    kind: int
    batch: int
    shape: tuple[int, ...]
    """Of one row. Here and in `batch`, 0 is free."""

    @classmethod
    def of(cls, model: ModelProto) -> Self:
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [each for each in model.graph.input if each.name not in weights]
        if len(inputs) != 1:
            raise ModelError(f"The model takes {[each.name for each in inputs]}, and a classifier one input.")
        tensor = inputs[0].type.tensor_type
        if tensor.elem_type not in (*FLOATS, TensorProto.UINT8):
            kind = helper.tensor_dtype_to_string(tensor.elem_type)
            raise ModelError(f"The model's input is {kind}; it must be floats or uint8 pixels.")
        batch, *shape = [max(0, each.dim_value) for each in tensor.shape.dim] or [0] * 4
        return cls(inputs[0].name, tensor.elem_type, batch, tuple(shape))

    @property
    def channels_last(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] not in CHANNELS and self.shape[2] in CHANNELS

    @property
    def takes_bytes(self) -> bool:
        return bool(self.kind == TensorProto.UINT8)

    def picture(self) -> tuple[int, ...]:
        """Channels, height and width."""
        shape = np.roll(self.shape, self.channels_last).tolist()
        if len(shape) != 3 or shape[0] not in (0, *CHANNELS):
            raise ModelError(
                f"The model takes rows of shape {tuple(side or 'any' for side in self.shape)}, which is not "
                "a picture of 1 or 3 channels. For other arrays, give --shape."
            )
        return shape[0] or 3, *shape[1:]


def adapted(model: ModelProto, trial: Tensor, *, is_picture: bool, output: str | None) -> OnnxModel:
    """`trial` is a few inputs as torch would take them, and `output` picks one of several."""
    port = Port.of(model)
    replace(model.graph.input, [each for each in model.graph.input if each.name == port.name])
    if model.functions:
        model = inliner.inline_local_functions(model, convert_version=True)
    upgrade(model)
    _feed(model, port, trial.shape[1:], is_picture and port.channels_last)
    ending = _before(model, last := _chosen_output(model, output), RESHAPING | QUANTISING)
    operator = ending.op_type if ending else None
    _end_at(model, ending.input[0] if ending and operator in ("Softmax", "LogSoftmax", "Sigmoid") else last)

    logits = _run(model, trial)
    if operator == "Sigmoid" and logits.shape[1] > 1:
        raise ModelError(
            "The model is multi-label: it ends in a sigmoid for each class, and InstantForget serves exactly "
            "one class an image. If its classes do exclude each other, export its logits instead."
        )
    if logits.shape[1] > 1 and logits.min() >= 0 and _agree(logits.sum(1), torch.ones(len(logits))):
        _end_at(model, model.graph.output[0].name, logarithm=True)  # a softmax that is written out
        logits = _run(model, trial)
    if port.batch and not _mixes_rows(model):
        with suppress(Exception):  # ONNX Runtime's errors share no base. The fixed batch then stays.
            if _agree(_run(freed := _with_free_batch(model), trial), logits):
                model = freed
    return _split_at_head(model, trial, logits)


def _mixes_rows(model: ModelProto) -> bool:
    return any(node.op_type in MIXING_ROWS for node in model.graph.node)


def _feed(model: ModelProto, port: Port, shape: tuple[int, ...], channels_last: bool) -> None:
    add, given = Nodes("feed"), "instantforget/input"
    fed = add("Transpose", given, perm=[0, 2, 3, 1]) if channels_last else given
    add.append(
        helper.make_node("Cast", [add("Round", fed) if port.takes_bytes else fed], [port.name], to=port.kind)
    )
    replace(model.graph.node, [*add, *model.graph.node])
    replace(model.graph.input, [helper.make_tensor_value_info(given, TensorProto.FLOAT, [None, *shape])])
    set_batch(model, port.batch or int(_mixes_rows(model)))


def _chosen_output(model: ModelProto, wanted: str | None) -> str:
    names = [each.name for each in model.graph.output if each.type.tensor_type.elem_type in FLOATS]
    chosen = [name for name in names if name == wanted] if wanted else names
    if len(chosen) > 1:
        chosen = [name for name in chosen if name.lower() == "logits"]
    if len(chosen) != 1:
        raise ModelError(f"The model's outputs in floats are {names}. Pick its scores with --head.")
    return str(chosen[0])


def _before(model: ModelProto, name: str, passing: Collection[str]) -> NodeProto | None:
    """The node that made this tensor, looking through some kinds."""
    nodes: Sequence[NodeProto] = model.graph.node
    for node in reversed(nodes):
        if name in node.output:
            if node.op_type not in passing:
                return node
            name = node.input[0]
    return None


def _end_at(model: ModelProto, name: str, *, logarithm: bool = False) -> None:
    add = Nodes(f"after {name}/")
    name = add("Cast", name, to=TensorProto.FLOAT)
    if logarithm:
        name = add("Log", add("Max", name, add("Constant", value_float=float(np.finfo(np.float32).tiny))))
    model.graph.node.extend(add)
    set_outputs(model, [name])


def _with_free_batch(model: ModelProto) -> ModelProto:
    """An exporter writes the batch's size into each reshape. A 0 there takes the input's own."""
    freed, add = copy.deepcopy(model), Nodes("free")
    for node in freed.graph.node:
        shape = _constant(model, node.input[1]) if node.op_type == "Reshape" else None
        if shape is not None and shape.size and shape[0] == fixed_batch(model):
            node.input[1] = add.numbers(0, *shape[1:].tolist())
            del node.attribute[:]
    replace(freed.graph.node, [*add, *freed.graph.node])
    set_batch(freed, 0)
    return freed


def _split_at_head(model: ModelProto, trial: Tensor, logits: Tensor) -> OnnxModel:
    """Where no plain linear layer explains the logits, they are themselves what the head reads."""
    if head := _linear_head(model, logits.shape[1]):
        features, weight, bias = head
        _end_at(body := copy.deepcopy(model), features)
        split = OnnxModel(body.SerializeToString(), weight, bias)
        with suppress(RuntimeError):  # The layer read something else than one vector a row.
            if _agree(split(trial), logits):
                return split
    return OnnxModel(model.SerializeToString(), torch.eye(logits.shape[1]), torch.zeros(logits.shape[1]))


def _linear_head(model: ModelProto, classes: int) -> tuple[str, Tensor, Tensor] | None:
    """Its input's name, weight and bias, as they seem to be."""
    node, bias = _before(model, model.graph.output[0].name, RESHAPING), None
    if node and node.op_type == "Add":
        product, addend = sorted(node.input, key=lambda name: _constant(model, name) is not None)
        node, bias = _before(model, product, RESHAPING), _constant(model, addend)
    if (
        not node
        or node.op_type not in ("Gemm", "MatMul")
        or (weight := _constant(model, node.input[1])) is None
    ):
        return None
    if not any(each.name == "transB" and each.i for each in node.attribute):
        weight = weight.T
    if len(node.input) == 3:
        bias = _constant(model, node.input[2])
    bias = np.zeros(classes) if bias is None else bias.ravel()
    if weight.shape[:-1] != (classes,) or len(bias) != classes:
        return None
    return node.input[0], torch.tensor(weight).float(), torch.tensor(bias).float()


def _constant(model: ModelProto, name: str) -> Any:
    found = [tensor for tensor in model.graph.initializer if tensor.name == name]
    if (
        (node := _before(model, name, ()))
        and node.op_type == "Constant"
        and node.attribute[0].name == "value"
    ):
        found.append(node.attribute[0].t)
    return numpy_helper.to_array(found[0]) if found else None


def _run(model: ModelProto, trial: Tensor) -> Tensor:
    return OnnxGraph(model.SerializeToString()).forward(trial)


def _agree(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and bool(
        (first - second).abs().max() <= TOLERANCE * second.abs().max()
    )
