"""Decodes one request's uploads, within the limits."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

from numpy.typing import NDArray

from instantforget.errors import InputError, InputTooLarge
from instantforget.images import Preprocessing
from instantforget_service.errors import BadInput, TooLarge
from instantforget_service.settings import Settings

Upload = bytes | NDArray[Any]
"""An image file, a .npy file or an array. The last two may hold a batch."""
# Processor time, at several times what the slowest ordinary files take.
SECONDS_A_REQUEST, SECONDS_AN_INPUT, SECONDS_A_PIXEL = 2, 0.05, 2e-7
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


@dataclass(frozen=True)
class Lane:
    """What a request may use in one place."""

    inputs: float
    pixels: float
    seconds: float
    hold: Callable[[int], None] = lambda pixels: None
    """Waits until there is room for a file of so many pixels."""


class _Interrupted(InputError):
    pass


class Decoding:
    def __init__(self, uploads: Iterable[Upload], preprocessing: Preprocessing, settings: Settings) -> None:
        self.decoded: list[Decoded] = []
        self.is_abandoned = False
        self._waiting: Iterable[tuple[int, Upload]] = enumerate(uploads)
        self._preprocessing, self._settings = preprocessing, settings
        self._pixels = self._file_pixels = 0

    def run(self, lane: Lane) -> bool:
        """False if the request outgrew the lane. Another lane goes on from the upload that it had reached."""
        self._lane, self._started = lane, time.thread_time()
        for index, upload in self._waiting:
            try:
                self._add(upload)
            except _Interrupted:
                self._waiting = chain([(index, upload)], self._waiting)
                return False
            except InputTooLarge as error:
                raise TooLarge(f"input {index}: {error}") from None
            except InputError as error:
                raise BadInput(f"input {index}: {error}{TEXT_HINT if _is_text(upload) else ''}") from None
            finally:
                lane.hold(0)
        if not self.decoded:
            raise BadInput("the request holds no image")
        return True

    def _add(self, upload: Upload) -> None:
        settings, self._file_pixels = self._settings, 0
        if not (room := settings.max_images - len(self.decoded)):
            raise TooLarge(f"a request may hold at most {settings.max_images} images")
        self._spend(0)
        try:
            rows = self._preprocessing.prepare_all(
                upload,
                max_pixels=settings.max_pixels,
                max_inputs=int(min(room, self._lane.inputs)),
                spend=self._spend,
            )
        except InputTooLarge:
            if self._lane.inputs < room:
                raise _Interrupted from None
            raise
        self._pixels += self._file_pixels
        self.decoded += [
            Decoded(each, upload, row if len(rows) > 1 else None) for row, each in enumerate(rows)
        ]

    def _spend(self, more: int) -> None:
        self._file_pixels += more
        pixels, seconds = self._pixels + self._file_pixels, time.thread_time() - self._started
        if pixels > (most := self._settings.max_request_pixels):
            raise InputTooLarge(f"the request's images are over {most:,} pixels in all")
        if seconds > SECONDS_A_REQUEST + SECONDS_AN_INPUT * len(self.decoded) + SECONDS_A_PIXEL * pixels:
            raise InputTooLarge("it takes far longer to decode than pictures of its size do")
        if more and pixels <= self._lane.pixels and not self.is_abandoned:
            self._lane.hold(self._file_pixels)
        if self.is_abandoned or pixels > self._lane.pixels or seconds > self._lane.seconds:
            raise _Interrupted


def _is_text(upload: Upload) -> bool:
    start = upload[:64] if isinstance(upload, bytes) else b""
    return bool(start) and start.isascii() and start.decode().isprintable()
