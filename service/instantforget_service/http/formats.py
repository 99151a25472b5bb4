"""The bodies that /v1/predict takes. Each parser is a generator, so it runs where it is iterated."""

import base64
from collections.abc import Iterator

from pydantic import BaseModel, ValidationError
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from instantforget_service.errors import BadRequest, TooLarge
from instantforget_service.http.envelope import invalid


class Base64Images(BaseModel, extra="forbid", use_attribute_docstrings=True):
    images: list[str]
    """Image or .npy files in base64. A `data:` URL will do."""


def uploads_in(body: bytes, content_type: str, max_images: int) -> Iterator[bytes]:
    media_type, options = parse_options_header(content_type)
    if media_type.lower() == b"multipart/form-data":
        yield from _parts(body, options.get(b"boundary", b""), max_images)
    # No image file starts with a brace, and `curl -d` sends JSON under another type.
    elif body.startswith(b"{") or (
        media_type.lower() == b"application/json" and body.lstrip().startswith(b"{")
    ):
        yield from _base64_files(body, max_images)
    else:
        yield body


def from_base64(text: str, place: str) -> bytes:
    encoded = text.partition(",")[2] if text.startswith("data:") else text
    try:
        return base64.b64decode(encoded.replace("\r", "").replace("\n", ""), validate=True)
    except ValueError as error:
        raise BadRequest(f"{place} is not base64: {error}") from None


def _base64_files(body: bytes, max_images: int) -> Iterator[bytes]:
    # Base64 has no comma, and a data URL one. Counting them spares parsing millions of tiny items.
    if body.count(b",") > 2 * max_images + 100:
        raise TooLarge(f"a request may hold at most {max_images} images, each one a base64 string")
    try:
        images = Base64Images.model_validate_json(body).images
    except ValidationError as error:
        raise BadRequest(f'{invalid(error).detail}; send {{"images": ["BASE64", ...]}}') from None
    for index, text in enumerate(images):
        yield from_base64(text, f"images.{index}")


def _parts(body: bytes, boundary: bytes, max_images: int) -> Iterator[bytes]:
    if not boundary:
        raise BadRequest("a multipart Content-Type needs its boundary")
    parts: list[list[bytes]] = []
    ended: list[bool] = []

    def begin_part() -> None:
        if len(parts) == max_images:
            raise TooLarge(f"a request may hold at most {max_images} images")
        parts.append([])

    try:
        MultipartParser(
            boundary,
            {
                "on_part_begin": begin_part,
                "on_part_data": lambda data, start, end: parts[-1].append(data[start:end]),
                "on_end": lambda: ended.append(True),
            },
        ).write(body)
    except FormParserError as error:
        raise BadRequest(f"the multipart body is malformed: {error}") from None
    if not ended:
        raise BadRequest("the multipart body is cut short")
    yield from map(b"".join, parts)
