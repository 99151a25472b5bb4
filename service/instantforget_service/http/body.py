"""Reads a request's body within its limits of size, time and memory, and undoes its compression."""

import asyncio
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from starlette.types import Message, Receive

from instantforget_service.errors import (
    BadRequest,
    BodyTimeout,
    Disconnected,
    Overloaded,
    TooLarge,
    UnsupportedEncoding,
)

GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


# Less than this is no more than a socket holds anyway, so no upload can keep it out.
SMALL_BODY_BYTES = 64 << 10
# An upload that has taken this long gives way to a smaller one, when there is no room for both.
PATIENCE_SECONDS = 1
TOO_MANY_UPLOADS = "the server is holding too many uploads; try again shortly"


class Budget:
    """The bytes of body that a worker may still hold."""

    def __init__(self, free: int) -> None:
        self.free = free
        self.arriving: dict[BodyReader, float] = {}
        """Since when, the oldest first."""

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """For a body that arrived whole."""
        size *= size > SMALL_BODY_BYTES
        self.take(size, for_body_of=size)
        try:
            yield
        finally:
            self.free += size

    def take(self, size: int, *, for_body_of: int) -> None:
        if size > self.free:
            self._make_room(size, for_body_of)
        if size > self.free:
            raise Overloaded(TOO_MANY_UPLOADS)
        self.free -= size

    def _make_room(self, size: int, for_body_of: int) -> None:
        for reader, since in list(self.arriving.items()):
            if self.free >= size or time.monotonic() - since < PATIENCE_SECONDS:
                return
            if reader.held > for_body_of:
                reader.give_way()


class BodyReader:
    """Stands in for ASGI's `receive`. Nothing is read until a route asks, so refusals come before uploads."""

    def __init__(
        self, receive: Receive, headers: Mapping[str, str], *, limit: int, timeout: float, budget: Budget
    ) -> None:
        self._receive = receive
        self._headers = headers
        self._limit = limit
        self._timeout = timeout
        self._budget = budget
        self.held = self._size = 0
        self._started = self._gave_way = False

    async def __call__(self) -> Message:
        if self._started:
            return await self._receive()
        self._started = True
        self._check_size(int(self._headers.get("content-length", 0)))
        encoding = self._headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise UnsupportedEncoding("a body may be compressed with gzip or deflate")
        try:
            async with asyncio.timeout(self._timeout) as self._deadline:
                body = await self._read()
        except TimeoutError:
            if self._gave_way:
                raise BodyTimeout("the body was slow to arrive, and the server needed its room") from None
            raise BodyTimeout(f"the body took over {self._timeout:g} seconds to arrive") from None
        finally:
            self._budget.arriving.pop(self, None)
        if encoding != "identity":
            body = await asyncio.to_thread(self._inflate, body)
            self._hold(len(body))
        return {"type": "http.request", "body": body}

    def release(self) -> None:
        self._budget.free += self.held
        self.held = 0

    def give_way(self) -> None:
        self._gave_way = True
        del self._budget.arriving[self]
        if not self._deadline.expired():
            self._deadline.reschedule(0)
        self.release()

    async def _read(self) -> bytes:
        chunks = []
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise Disconnected("the caller left before the body had arrived")
            chunks.append(message.get("body", b""))
            self._check_size(self._size + len(chunks[-1]))
            self._hold(len(chunks[-1]))
            if not message.get("more_body"):
                return b"".join(chunks)
            self._budget.arriving.setdefault(self, time.monotonic())

    def _inflate(self, body: bytes) -> bytes:
        inflater = zlib.decompressobj(GZIP_OR_ZLIB)
        try:
            inflated = inflater.decompress(body, self._limit + 1)
        except zlib.error as error:
            raise BadRequest(f"the body is not compressed as Content-Encoding says: {error}") from None
        self._check_size(len(inflated))
        if not inflater.eof or inflater.unused_data:
            raise BadRequest("the compressed body is cut short, or is more than one stream")
        return inflated

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise TooLarge(f"the body is over the limit of {self._limit:,} bytes")

    def _hold(self, size: int) -> None:
        self._size += size
        if self._size <= SMALL_BODY_BYTES:
            return
        if self._gave_way:
            raise Overloaded(TOO_MANY_UPLOADS)
        self._budget.take(self._size - self.held, for_body_of=self._size)
        self.held = self._size
