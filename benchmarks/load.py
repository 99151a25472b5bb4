"""A load generator light enough to share the cores with the server. It reaches loopback only, and every
run is bounded in time."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import uvloop


def post(path: str, body: bytes, *, declared_length: int | None = None) -> bytes:
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {declared_length or len(body)}\r\n\r\n"
    )
    return head.encode() + body


def get(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


@dataclass
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def open(cls, port: int) -> Self:
        return cls(*await asyncio.open_connection("127.0.0.1", port))

    async def ask(self, request: bytes) -> tuple[int, bytes]:
        self.writer.write(request)
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = int(head.lower().partition(b"content-length:")[2].partition(b"\r")[0])
        return int(head[9:12]), await self.reader.readexactly(length)

    def close(self) -> None:
        self.writer.close()


@dataclass
class Tally:
    seconds: float
    statuses: Counter[int] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)
    """Of the successes."""

    def add(self, status: int, started: float) -> None:
        self.statuses[status] += 1
        if status == 200:
            self.latencies.append(time.perf_counter() - started)

    @property
    def per_second(self) -> float:
        return self.statuses[200] / self.seconds

    def milliseconds(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))


def saturate(port: int, requests: Sequence[bytes], *, connections: int, seconds: float) -> Tally:
    """Each connection sends its next request as soon as it has an answer."""
    supply = itertools.cycle(requests)
    tally = Tally(seconds)

    async def caller(end: float) -> None:
        connection = await Connection.open(port)
        while (started := time.perf_counter()) < end:
            status, _ = await connection.ask(next(supply))
            if time.perf_counter() <= end:
                tally.add(status, started)
        connection.close()

    async def run() -> None:
        async with asyncio.timeout(seconds + 60):
            end = time.perf_counter() + seconds
            await asyncio.gather(*(caller(end) for _ in range(connections)))

    uvloop.run(run())
    return tally


def pace(
    port: int, requests: Sequence[bytes], *, rate: float, seconds: float, connections: int = 900
) -> Tally:
    """Requests arrive at random at `rate`, answered or not. Status 0 counts those with no free connection."""
    supply = itertools.cycle(requests)
    tally = Tally(seconds)
    arrivals = np.sort(np.random.default_rng(0).uniform(0, seconds, round(rate * seconds))).tolist()

    async def call(free: list[Connection], connection: Connection) -> None:
        started = time.perf_counter()
        status, _ = await connection.ask(next(supply))
        tally.add(status, started)
        free.append(connection)

    async def run() -> None:
        free = [await Connection.open(port) for _ in range(connections)]
        start = time.perf_counter()
        async with asyncio.timeout(seconds + 60), asyncio.TaskGroup() as calls:
            for arrival in arrivals:
                if (early := start + arrival - time.perf_counter()) > 0 or not free:
                    await asyncio.sleep(max(early, 0))
                if free:
                    calls.create_task(call(free, free.pop()))
                else:
                    tally.statuses[0] += 1
        for connection in free:
            connection.close()

    uvloop.run(run())
    return tally
