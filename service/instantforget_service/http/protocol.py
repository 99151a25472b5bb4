"""uvicorn's HTTP, with the limits on headers that it lacks."""

import asyncio
import json
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_HEADER_BYTES = 64 << 10
HEADER_SECONDS = 30


class LimitedHeaders(HttpToolsProtocol):
    _unyielding = 0
    """Bytes that were parsed since the last that gave a request or some body. Trailers count too."""
    _in_headers = True
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(HEADER_SECONDS, self.transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        while data and not self.transport.is_closing():
            room = MOST_HEADER_BYTES - self._unyielding if self._in_headers else len(data)
            piece, data = data[:room], data[room:]
            self._unyielding += len(piece)
            super().data_received(piece)
            if self._unyielding >= MOST_HEADER_BYTES:
                self._refuse()
        if self._in_headers and self._unyielding and not self._timer:
            self._timer = self.loop.call_later(HEADER_SECONDS, self.transport.close)

    def on_headers_complete(self) -> None:
        self._unyielding, self._in_headers = 0, False
        self._stop_timer()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unyielding = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unyielding, self._in_headers = 0, True
        super().on_message_complete()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _refuse(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
            cause = f"the request line and headers are over {MOST_HEADER_BYTES:,} bytes"
            body = json.dumps({"error": cause, "code": "headers_too_large", "request_id": ""})
            head = f"HTTP/1.1 {status} {status.phrase}\r\ncontent-type: application/json\r\nconnection: close"
            self.transport.write(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
        self.transport.close()
