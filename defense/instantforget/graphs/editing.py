"""Surgery on a graph that has one input. Each function changes the model in place."""

from collections.abc import Iterable, Sequence
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, version_converter

from instantforget.graphs.reading import parts_of

OPSET = 18
IR_VERSION = 8


class Nodes(list[NodeProto]):
    """Writes nodes as calls: each returns its output's name, which starts with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self._prefix = f"instantforget/{prefix}"

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}{len(self)}"
        self.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def numbers(self, *values: int) -> str:
        return self("Constant", value_ints=values)


def replace(field: Any, items: Iterable[Any]) -> None:
    items = list(items)
    del field[:]
    field.extend(items)


def opset_of(model: ModelProto) -> int:
    return int(next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")))


def upgrade(model: ModelProto, opset: int = OPSET) -> None:
    model.ir_version = max(model.ir_version, IR_VERSION)
    if opset_of(model) < opset:
        model.CopyFrom(version_converter.convert_version(model, opset))


def operands(node: NodeProto) -> list[str]:
    """With those that its subgraphs take from outside."""
    return [name for each in (node, *parts_of(node, NodeProto)) for name in each.input if name]


def add_prefix(graph: GraphProto, prefix: str) -> None:
    """To every name. onnx.compose misses the weights that a subgraph takes from outside."""
    for node in parts_of(graph, NodeProto):
        for names in node.input, node.output:
            replace(names, (name and prefix + name for name in names))
    for kind in NodeProto, TensorProto, ValueInfoProto:
        for part in parts_of(graph, kind):
            part.name = part.name and prefix + part.name


def fixed_batch(model: ModelProto) -> int:
    """0 if any number of rows will do."""
    return int(model.graph.input[0].type.tensor_type.shape.dim[0].dim_value)


def set_batch(model: ModelProto, rows: int) -> None:
    first = model.graph.input[0].type.tensor_type.shape.dim[0]
    if rows:
        first.dim_value = rows
    else:
        first.dim_param = "batch"
    # Shapes that an exporter noted hold for its own batch.
    for graph in model.graph, *parts_of(model.graph, GraphProto):
        del graph.value_info[:]


def set_outputs(model: ModelProto, names: Sequence[str], kind: int = TensorProto.FLOAT) -> None:
    """Drops whatever they do not need."""
    graph, needed, nodes = model.graph, set(names), []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(operands(node))
    replace(graph.node, reversed(nodes))
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in needed:
            del graph.initializer[place]
    replace(graph.output, (helper.make_tensor_value_info(name, kind, None) for name in names))


def expose(model: ModelProto, names: Sequence[str]) -> None:
    """Makes these tensors the outputs, in float32 and for any number of rows."""
    add = Nodes("exposed")
    outputs = [add("Cast", name, to=TensorProto.FLOAT) for name in names]
    model.graph.node.extend(add)
    set_outputs(model, outputs)
    if fixed_batch(model):
        _piece_by_piece(model)


def _piece_by_piece(model: ModelProto) -> None:
    """Loops over pieces of the fixed size. The last row fills up the last piece."""
    graph, size, whole = model.graph, fixed_batch(model), "instantforget/rows"
    add, inner = Nodes("pieces"), Nodes("piece")
    count = add("Shape", whole, end=1)
    last = add("Sub", count, add.numbers(1))
    pieces = add("Squeeze", add("Add", add("Div", last, add.numbers(size)), add.numbers(1)))

    turn, goes_on = (
        helper.make_tensor_value_info(f"instantforget/{name}", kind, [])
        for name, kind in (("turn", TensorProto.INT64), ("goes_on", TensorProto.BOOL))
    )
    rows = inner("Add", inner("Mul", turn.name, inner.numbers(size)), inner.numbers(*range(size)))
    piece = inner("Gather", whole, inner("Min", rows, last))
    still = helper.make_tensor_value_info(inner("Identity", goes_on.name), TensorProto.BOOL, [])
    inner.append(helper.make_node("Identity", [piece], [graph.input[0].name]))
    body = helper.make_graph([*inner, *graph.node], "piece", [turn, goes_on], [still, *graph.output])

    stacks = [f"{output.name}/stack" for output in graph.output]
    always = add("Constant", value=helper.make_tensor("", TensorProto.BOOL, [], [True]))
    add.append(helper.make_node("Loop", [pieces, always], stacks, body=body))
    outputs = []
    for stack in stacks:
        joined = add("Reshape", stack, add("Concat", add.numbers(-1), add("Shape", stack, start=2), axis=0))
        outputs.append(add("Slice", joined, add.numbers(0), count))
    replace(graph.node, add)
    graph.input[0].name = whole
    set_batch(model, 0)
    set_outputs(model, outputs)
