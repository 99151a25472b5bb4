"""gRPC's messages, to and from the documents that HTTP has in JSON."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from grpc_tools import protoc
from numpy.typing import NDArray

from instantforget_service.errors import BadRequest, ConfigurationError, TooLarge
from instantforget_service.http.body import SMALL_BODY_BYTES
from instantforget_service.inference import tensors
from instantforget_service.serving.uploads import Upload

MOST_ENTRIES = 64
# Two bytes on the wire can become eighty in memory, so only raw contents may be large.
MOST_CONTENTS_BYTES = 16 << 20


def _compiled() -> Any:
    """In a pool of its own: Triton's and KServe's clients each claim these names in the shared one."""
    source = Path(__file__).with_name("inference.proto")
    with tempfile.NamedTemporaryFile() as out:
        if protoc.main(["protoc", f"-I{source.parent}", f"--descriptor_set_out={out.name}", source.name]):
            raise ConfigurationError(f"{source} could not be compiled")
        (file,) = descriptor_pb2.FileDescriptorSet.FromString(out.read()).file
    return descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())


SERVICE = _compiled().services_by_name["GRPCInferenceService"]


def decoded(method: str, body: bytes) -> Any:
    try:
        if len(body) > SMALL_BODY_BYTES:
            _check_outline(body)
        return message_factory.GetMessageClass(SERVICE.methods_by_name[method].input_type).FromString(body)
    except DecodeError:
        raise BadRequest(f"the message is not a {method} request") from None


def _check_outline(body: bytes) -> None:
    outline = message_factory.GetMessageClass(SERVICE.file.message_types_by_name["Outline"])
    contents = len(outline.FromString((question := outline.FromString(body)).inner).inner)
    if contents > MOST_CONTENTS_BYTES or len(body) - len(question.raw) - contents > SMALL_BODY_BYTES:
        raise TooLarge(
            f"beside one input's raw_input_contents, a message may hold {MOST_CONTENTS_BYTES:,} bytes of its "
            f"contents, and {SMALL_BODY_BYTES:,} of anything else"
        )


def encoded(method: str, document: Mapping[str, Any]) -> bytes:
    kind = message_factory.GetMessageClass(SERVICE.methods_by_name[method].output_type)
    return bytes(kind(**document).SerializeToString())


def read_question(question: Any, max_images: int) -> tuple[tensors.InferenceRequest, list[Upload]]:
    if len(question.inputs) != 1 or len(question.raw_input_contents) > 1:
        raise BadRequest("a request has one input")
    (given,) = question.inputs
    tensor = {"name": given.name, "datatype": given.datatype, "shape": _few(given.shape)}
    raw = question.raw_input_contents[0] if question.raw_input_contents else None
    filled = [values for _, values in given.contents.ListFields()]
    if len(filled) + (raw is not None) != 1:
        raise BadRequest("a tensor has either raw_input_contents or one kind of contents")
    if files := given.contents.files:
        if len(files) > max_images:
            raise TooLarge(f"a request may hold at most {max_images} images")
        raw = tensors.with_lengths(files)
    if raw is not None:
        tensor["parameters"] = {"binary_data_size": len(raw)}
    elif len(filled[0]) > tensors.MOST_JSON_VALUES:
        raise TooLarge(
            f"contents may hold at most {tensors.MOST_JSON_VALUES:,} values; use raw_input_contents"
        )
    else:
        tensor["data"] = list(filled[0])
    document = {
        "id": question.id,
        "parameters": _values(question.parameters),
        "inputs": [tensor],
        "outputs": [
            {"name": each.name, "parameters": _values(each.parameters)} for each in _few(question.outputs)
        ],
    }
    return tensors.checked(document, memoryview(raw or b""), max_images)


def answer_of(fields: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    return {
        **fields,
        "parameters": {name: {"text": value} for name, value in fields["parameters"].items()},
        "outputs": [
            {"name": name, "datatype": tensors.DATATYPES[array.dtype], "shape": array.shape}
            for name, array in arrays.items()
        ],
        "raw_output_contents": [tensors.as_binary(array) for array in arrays.values()],
    }


def _values(parameters: Any) -> dict[str, Any]:
    return {name: value for name in _few(parameters) for _, value in parameters[name].ListFields()}


def _few(entries: Any) -> list[Any]:
    if len(entries) > MOST_ENTRIES:
        raise TooLarge(f"a request may have at most {MOST_ENTRIES} axes, parameters or outputs")
    return list(entries)
