"""The shape of each tensor in a graph, from one real pass: inference misses those that are computed."""

from typing import Any

from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from instantforget.graphs import runtime
from instantforget.graphs.editing import Nodes, set_outputs

MAY_GIVE_SEQUENCES = "Sequence", "Loop", "Optional"


def shapes_in(model: ModelProto, inputs: NDArray[Any]) -> dict[str, tuple[int, ...]]:
    """It spoils `model`."""
    weights = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    nodes = [
        node for node in model.graph.node if not any(word in node.op_type for word in MAY_GIVE_SEQUENCES)
    ]
    add = Nodes("shape")
    asked = {name: add("Shape", name) for node in nodes for name in node.output if name}
    model.graph.node.extend(add)
    set_outputs(model, list(asked.values()), TensorProto.INT64)
    shapes = runtime.start(model).run(None, {model.graph.input[0].name: inputs})
    return weights | {name: tuple(shape.tolist()) for name, shape in zip(asked, shapes, strict=True)}
