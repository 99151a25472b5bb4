"""Decodes one request's uploads, within the limits. Runs off the event loop."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from instantforget.errors import InputError, InputTooLarge
from instantforget.images import Preprocessing
from instantforget_service.errors import BadInput, TooLarge
from instantforget_service.settings import Settings

Upload = bytes | NDArray[Any]
"""An image file, a .npy file or an array. The last two may hold a batch."""
TEXT_HINT = (
    ". It is text: send a file with curl --data-binary @FILE or -F image=@FILE, base64 as "
    '{"images": [...]}, and a stream\'s name as ?stream=NAME'
)


@dataclass(slots=True)
class Decoded:
    prepared: NDArray[Any]
    upload: Upload
    row: int | None
    """Its place in the upload, if that holds several."""


def decode(uploads: Iterable[Upload], preprocessing: Preprocessing, settings: Settings) -> list[Decoded]:
    limit = settings.max_images
    decoded: list[Decoded] = []
    pixels = 0

    def spend(more: int) -> None:
        nonlocal pixels
        if (pixels := pixels + more) > settings.max_request_pixels:
            raise InputTooLarge(
                f"the request's images are over {settings.max_request_pixels:,} pixels in all"
            )

    for index, upload in enumerate(uploads):
        if len(decoded) == limit:
            raise TooLarge(f"a request may hold at most {limit} images")
        try:
            rows = preprocessing.prepare_all(
                upload, max_pixels=settings.max_pixels, max_inputs=limit - len(decoded), spend=spend
            )
        except InputTooLarge as error:
            raise TooLarge(f"input {index}: {error}") from None
        except InputError as error:
            is_text = (
                isinstance(upload, bytes)
                and upload
                and upload[:64].isascii()
                and upload[:64].decode().isprintable()
            )
            raise BadInput(f"input {index}: {error}{TEXT_HINT if is_text else ''}") from None
        decoded += [Decoded(each, upload, row if len(rows) > 1 else None) for row, each in enumerate(rows)]
    if not decoded:
        raise BadInput("the request holds no image")
    return decoded
