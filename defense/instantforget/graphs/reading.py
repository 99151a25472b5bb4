"""Reads an untrusted ONNX file into a graph that names no other file and no machine code."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, NodeProto, TensorProto, external_data_helper

from instantforget.errors import ModelError

MOST_BYTES = onnx.checker.MAXIMUM_PROTOBUF
# The standard, and ONNX Runtime's own fused and quantised operators.
DOMAINS = "", "ai.onnx", "ai.onnx.ml", "com.microsoft"
CARRY_MACHINE_CODE = "EPContext", "Snpe"


def read_graph(path: Path) -> ModelProto:
    """With the weights from any files beside it."""
    try:
        _check_size(size := path.stat().st_size)
        model = _parsed(path.read_bytes())
        for tensor in _external_tensors(model):
            place = external_data_helper.ExternalDataInfo(tensor)
            file = _beside(path, place.location)
            stored = file.stat().st_size - (place.offset or 0)
            _check_size(size := size + (place.length or stored))
            if stored < (place.length or 0):
                raise ModelError(f"{file} is cut short.")
            with file.open("rb") as weights:
                weights.seek(place.offset or 0)
                tensor.raw_data = weights.read(place.length or stored)
            tensor.ClearField("external_data")
            tensor.data_location = TensorProto.DEFAULT
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read the model {path}: {error}") from error
    return model


def parse_graph(content: bytes) -> ModelProto:
    """One that a bundle holds."""
    model = _parsed(content)
    if _external_tensors(model):
        raise ModelError("The graph points at other files, which calibration never writes.")
    return model


def parts_of(message: Any, kind: type) -> Iterator[Any]:
    """However deep: subgraphs, attributes and functions hold nodes and tensors too."""
    for field in message.DESCRIPTOR.fields:
        if field.message_type is None:
            continue
        value = getattr(message, field.name)
        for part in [value] * message.HasField(field.name) if isinstance(value, Message) else value:
            if isinstance(part, kind):
                yield part
            yield from parts_of(part, kind)


def _parsed(content: bytes) -> ModelProto:
    try:
        model: ModelProto = ModelProto.FromString(content)
    except DecodeError as error:
        raise ModelError("The model is cut short, or is not an ONNX file.") from error
    if not model.graph.node:
        raise ModelError("The model is empty, or is not an ONNX file.")
    functions = {(function.domain, function.name) for function in model.functions}
    for node in parts_of(model, NodeProto):
        is_known = node.domain in DOMAINS or (node.domain, node.op_type) in functions
        if not is_known or node.op_type in CARRY_MACHINE_CODE:
            raise ModelError(
                f"The model's operator {node.op_type!r} of {node.domain!r} needs code from outside ONNX "
                "Runtime, which is never run. Ask for an export with standard operators."
            )
    return model


def _external_tensors(model: ModelProto) -> list[TensorProto]:
    return [each for each in parts_of(model, TensorProto) if external_data_helper.uses_external_data(each)]


def _beside(path: Path, location: str) -> Path:
    file = (path.parent / location).resolve()
    # In Hugging Face's cache, the model and its weights are both links into one other folder.
    folders = path.parent.resolve(), path.resolve().parent
    if not any(map(file.is_relative_to, folders)):
        raise ModelError(f"{path} takes weights from {location!r}, which is outside its folder.")
    if not file.is_file():
        raise ModelError(f"{path} keeps its weights in {location!r}, which is missing. Put that beside it.")
    return file


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise ModelError("The model is over 2 GB, the most that one ONNX graph holds. Give its checkpoint.")
