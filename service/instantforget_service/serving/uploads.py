"""Decodes one request's uploads, within the limits."""

import asyncio
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from instantforget.errors import InputError, InputTooLarge
from instantforget.images import Preprocessing
from instantforget.images.arrays import NPY_MAGIC
from instantforget_service.errors import BadInput, TooLarge
from instantforget_service.serving.threads import deferential_threads
from instantforget_service.settings import Settings

Upload = bytes | NDArray[Any]
"""An image file, a .npy file or an array. The last two may hold a batch."""
Prepare = Callable[..., list[NDArray[Any]]]
"""Like `Preprocessing.prepare_all`."""
MOST_DECODERS = 16
LIGHT_BYTES, LIGHT_PIXELS = 16 << 10, 128 * 128
"""So little is parsed and decoded sooner than a thread is woken and heard from."""
JPEG, PNG = b"\xff\xd8", b"\x89PNG"
INFLATING_CHUNK = re.compile(b"zTXt|iTXt|iCCP")
"""In a PNG these grow a thousandfold, however few its pixels."""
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


class Decoder:
    """One small image is decoded on the event loop, and anything else in a thread."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        light = {"max_images": 1, "max_pixels": min(LIGHT_PIXELS, settings.max_pixels)}
        self._light_settings = settings.model_copy(update=light)
        self._threads = deferential_threads(min(max(4, settings.cores), MOST_DECODERS), "decoder")

    async def decode(
        self, uploads: Iterable[Upload], preprocessing: Preprocessing, prepare: Prepare
    ) -> list[Decoded]:
        """The thread iterates `uploads`, which keeps a generator's parsing off the event loop, and uses
        `prepare`, which may wait for a device."""
        if isinstance(uploads, list) and len(uploads) == 1 and _looks_light(uploads[0], preprocessing):
            with suppress(TooLarge):  # from its header: a few bytes can hold a huge picture
                return _decode(uploads, preprocessing.prepare_all, self._light_settings)
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, _decode, uploads, prepare, self._settings
        )

    def close(self) -> None:
        self._threads.shutdown()


def _looks_light(upload: Upload, preprocessing: Preprocessing) -> bool:
    if math.prod(preprocessing.size or ()) > LIGHT_PIXELS:
        return False
    if not isinstance(upload, bytes):
        return upload.nbytes <= LIGHT_BYTES
    if len(upload) > LIGHT_BYTES:
        return False
    return upload.startswith((JPEG, NPY_MAGIC)) or (
        upload.startswith(PNG) and not INFLATING_CHUNK.search(upload)
    )


def _decode(uploads: Iterable[Upload], prepare: Prepare, settings: Settings) -> list[Decoded]:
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
            rows = prepare(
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
