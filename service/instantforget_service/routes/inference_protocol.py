"""The Open Inference Protocol (V2). Its health routes are with the others, in `health`."""

import asyncio
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
from fastapi import APIRouter, Request, Response
from numpy.typing import NDArray

from instantforget_service.errors import Forbidden, NotFound, Unavailable
from instantforget_service.http import tensors
from instantforget_service.routes.context import BEARER, body_of, caller_of, departure_of, header, service_of
from instantforget_service.service import Answered
from instantforget_service.serving.decoders import LIGHT_BYTES
from instantforget_service.serving.model import ServedModel

router = APIRouter(tags=["Open Inference Protocol"])

MODEL = "/v2/models/{name}"
VERSIONED = MODEL + "/versions/{version}"
INFER = MODEL + "/infer"
ONLY_VERSION = "1"
WITHHELD = {"flagged", "corrected", "reason", "score", "p_value", "probabilities"}
"""The probabilities of a corrected answer give it away."""

_request_schema = tensors.InferenceRequest.model_json_schema(ref_template="#/components/schemas/{model}")
SCHEMAS = _request_schema.pop("$defs")
DESCRIPTION = {
    "security": [{}, {"HTTPBearer": []}],
    "requestBody": {"required": True, "content": {"application/json": {"schema": _request_schema}}},
}


def _model(request: Request, name: str) -> ServedModel:
    if request.path_params.get("version", ONLY_VERSION) != ONLY_VERSION:
        raise NotFound(f"a model's only version is {ONLY_VERSION}")
    return service_of(request).models.get(name)


@router.get("/v2")
async def server_metadata() -> dict[str, Any]:
    return {
        "name": "instantforget",
        "version": version("instantforget"),
        "extensions": ["binary_tensor_data"],
    }


@router.get(MODEL + "/ready")
@router.get(VERSIONED + "/ready", include_in_schema=False)
async def model_ready(request: Request, name: str) -> dict[str, Any]:
    if not _model(request, name).ready:
        raise Unavailable("the model's engine is restarting")
    return {"name": name, "ready": True}


@router.get(MODEL, dependencies=[BEARER])
@router.get(VERSIONED, include_in_schema=False)
async def model_metadata(request: Request, name: str) -> dict[str, Any]:
    caller_of(request)
    manifest = _model(request, name).bundle.manifest
    shape = manifest.preprocessing.shape
    outputs = [
        ("label", "INT64", [-1]),
        ("flagged", "BOOL", [-1]),
        ("score", "FP32", [-1]),
        ("p_value", "FP32", [-1]),
        ("probabilities", "FP32", [-1, manifest.num_classes]),
        ("corrected", "BOOL", [-1]),
        ("reason", "BYTES", [-1]),
    ]
    return {
        "name": name,
        "versions": [ONLY_VERSION],
        "platform": "instantforget",
        "inputs": [_tensor("image", "FP32", [-1, *shape]) if shape else _tensor("image", "BYTES", [-1])],
        "outputs": [_tensor(*output) for output in outputs],
    }


def _tensor(name: str, datatype: str, shape: list[int]) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": shape}


@router.post(INFER, openapi_extra=DESCRIPTION)
@router.post(VERSIONED + "/infer", include_in_schema=False)
async def infer(request: Request, name: str) -> Response:
    """The `stream` parameter chooses the stream. `parameters.feedback_id` in the reply is for feedback."""
    service, caller = service_of(request), caller_of(request)
    _model(request, name).check_room()
    body = await body_of(request)
    parse = partial(
        tensors.read_request, body, header(request, tensors.HEADER_LENGTH), service.settings.max_images
    )
    message, uploads = parse() if len(body) <= LIGHT_BYTES else await asyncio.to_thread(parse)
    asked = (message.parameters or {}).get("stream", request.query_params.get("stream"))
    answered = await service.predict(
        uploads,
        model_name=name,
        stream_name=caller.stream(None if asked is None else str(asked)),
        request_id=request.scope["request_id"],
        departure=partial(departure_of, request),
    )
    arrays = _outputs(answered)
    if hidden := {output.name for output in message.outputs or ()} - arrays.keys():
        raise Forbidden(f"this stream withholds {', '.join(sorted(hidden))}")
    fields = {
        "model_name": name,
        "model_version": ONLY_VERSION,
        "id": message.id or answered.id,
        "parameters": {"feedback_id": answered.id},
    }
    content, json_length = tensors.render_response(message, arrays, fields)
    if json_length is None:
        return Response(content, media_type="application/json")
    return Response(
        content, headers={tensors.HEADER_LENGTH: str(json_length)}, media_type="application/octet-stream"
    )


def _outputs(answered: Answered) -> dict[str, NDArray[Any]]:
    """No label is -1, no score is NaN, and no reason is empty."""
    shown = answered.shown()
    arrays: dict[str, NDArray[Any]] = {
        "label": np.array([-1 if row["label"] is None else row["label"] for row in shown], np.int64),
        "flagged": np.array([row["flagged"] for row in shown], bool),
        "score": np.array([row["score"] for row in shown], np.float32),
        "p_value": np.array([row["p_value"] for row in shown], np.float32),
        "probabilities": np.stack([prediction.probabilities for prediction in answered.predictions]),
        "corrected": np.array([row["corrected"] for row in shown], bool),
        "reason": np.array([row["reason"] or "" for row in shown], object),
    }
    return {
        name: array for name, array in arrays.items() if not (answered.stream.withhold and name in WITHHELD)
    }
