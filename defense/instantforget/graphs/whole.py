"""A recorded torch module as one ONNX graph, with any graphs that it held in their places."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from onnx import ModelProto, NodeProto, ValueInfoProto, helper
from torch import nn
from torch.export import ExportedProgram

from instantforget.graphs.editing import OPSET, add_prefix, opset_of, replace, set_batch, upgrade
from instantforget.graphs.module import STAND_IN_DOMAIN, OnnxGraph
from instantforget.graphs.reading import parts_of

INPUT = "image"


def converted(program: ExportedProgram, opset: int = OPSET, **names: Any) -> ModelProto:
    for chatty in "torch.onnx", "onnxscript", "onnx_ir":
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # of torch's own internals
        exported: Any = torch.onnx.export(program, verbose=False, opset_version=opset, **names)
    model: ModelProto = exported.model_proto
    # The exporter notes where each part came from, with the paths on this machine.
    for kind in NodeProto, ValueInfoProto:
        for part in parts_of(model, kind):
            part.ClearField("metadata_props")
    model.graph.ClearField("metadata_props")
    return model


def whole_graph(
    module: nn.Module, program: ExportedProgram, outputs: Sequence[str] | None = None
) -> ModelProto:
    graphs = {part.digest: part for part in module.modules() if isinstance(part, OnnxGraph)}
    opset = max([OPSET, *(opset_of(graph.parsed()) for graph in graphs.values())])
    model = converted(program, opset, input_names=[INPUT], output_names=outputs)
    domains = {each.domain: each for each in model.opset_import if each.domain != STAND_IN_DOMAIN}
    nodes = []
    for node in model.graph.node:
        if node.domain != STAND_IN_DOMAIN:
            nodes.append(node)
            continue
        digest, *names = (text.decode() for text in node.attribute[0].strings)
        upgrade(inner := graphs[digest].giving(names), opset)
        add_prefix(part := inner.graph, f"{node.name}/")
        nodes += [helper.make_node("Identity", node.input, [part.input[0].name]), *part.node]
        nodes += [
            helper.make_node("Identity", [given.name], [wanted])
            for given, wanted in zip(part.output, node.output, strict=True)
        ]
        model.graph.initializer.extend(part.initializer)
        domains = {each.domain: each for each in inner.opset_import} | domains
    replace(model.graph.node, nodes)
    replace(model.opset_import, domains.values())
    set_batch(model, 0)
    for output in model.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model
