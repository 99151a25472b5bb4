"""Where and when uploads are decoded. A request starts in the quickest lane that might hold it, and moves on
when it proves to need more, so that costly files only ever wait for each other."""

import asyncio
import math
import re
import threading
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from instantforget.images import Preprocessing
from instantforget.images.arrays import NPY_MAGIC
from instantforget_service.errors import Disconnected, Overloaded
from instantforget_service.serving.threads import LOWEST_PRIORITY, deferential_threads, trim_heap
from instantforget_service.serving.uploads import Decoded, Decoding, Lane, Upload
from instantforget_service.settings import Settings

MOST_DECODERS = 16
LIGHT_BYTES, LIGHT_PIXELS = 16 << 10, 128 * 128
"""So little is parsed and decoded sooner than a thread is woken and heard from."""
ON_THE_LOOP = Lane(inputs=1, pixels=LIGHT_PIXELS, seconds=0.005)
QUICK = Lane(inputs=math.inf, pixels=4_000_000, seconds=0.1)
TRIMMED_PIXELS = 16_000_000
"""Past this, what one thread has freed must go back before another takes as much again."""
JPEG, PNG = b"\xff\xd8", b"\x89PNG"
INFLATING_CHUNK = re.compile(b"zTXt|iTXt")
"""In a PNG these grow a thousandfold, however few its pixels."""


class PixelRoom:
    """The pixels that the slow lane's threads may hold between them, which bounds their memory."""

    def __init__(self, pixels: int) -> None:
        self._free = pixels
        self._held: dict[int, int] = {}
        self._changed = threading.Condition()

    def hold(self, pixels: int) -> None:
        """In place of what this thread held before."""
        if self._held.get(threading.get_ident(), 0) > TRIMMED_PIXELS:
            trim_heap()
        with self._changed:
            self._free += self._held.pop(threading.get_ident(), 0)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._free >= pixels)
            self._free -= pixels
            self._held[threading.get_ident()] = pixels


class Decoder:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        threads = min(max(4, settings.cores), MOST_DECODERS)
        self._quick = deferential_threads(threads, "decoder")
        self._slow = deferential_threads(threads, "slow decoder", niceness=LOWEST_PRIORITY)
        self._slow_lane = Lane(math.inf, math.inf, math.inf, hold=PixelRoom(settings.max_pixels).hold)
        self._slow_requests = 0

    async def decode(
        self,
        uploads: Iterable[Upload],
        preprocessing: Preprocessing,
        departure: Callable[[], Awaitable[None]],
    ) -> list[Decoded]:
        """A thread iterates `uploads`, which keeps a generator's parsing off the event loop.

        Args:
            departure: Returns when the caller has left.
        """
        decoding = Decoding(uploads, preprocessing, self._settings)
        is_light = isinstance(uploads, list) and len(uploads) == 1 and _looks_light(uploads[0], preprocessing)
        if not (is_light and decoding.run(ON_THE_LOOP)) and not await asyncio.wrap_future(
            self._quick.submit(decoding.run, QUICK)
        ):
            await self._slowly(decoding, departure)
        return decoding.decoded

    async def _slowly(self, decoding: Decoding, departure: Callable[[], Awaitable[None]]) -> None:
        if 2 * self._slow_requests >= self._settings.max_queue:  # They must not fill the queue.
            raise Overloaded("too many large images are waiting; try again shortly")
        self._slow_requests += 1
        work: asyncio.Future[Any] = asyncio.wrap_future(self._slow.submit(decoding.run, self._slow_lane))
        left = asyncio.ensure_future(departure())
        try:
            await asyncio.wait([work, left], return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise Disconnected("the caller left before the images were decoded")
            work.result()
        finally:
            self._slow_requests -= 1
            decoding.is_abandoned = True
            work.cancel()
            left.cancel()

    def close(self) -> None:
        for threads in self._quick, self._slow:
            threads.shutdown(cancel_futures=True)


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
