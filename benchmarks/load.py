"""A load generator light enough to share the cores with the server. It reaches loopback only, and every
run is bounded in time."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import uvloop

LONGEST_RUN_SECONDS = 180
ENOUGH_ANSWERS = 64

Ask = Callable[[], Awaitable[int]]
"""Sends one request, and gives its status."""
Connect = Callable[[AsyncExitStack], Awaitable[Ask]]


def post(path: str, body: bytes, *headers: str, declared_length: int | None = None) -> bytes:
    lines = f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {declared_length or len(body)}"
    return "\r\n".join([*lines, *headers, "", ""]).encode() + body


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
    statuses: Counter[int] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)
    """Of the successes."""

    finishes: list[float] = field(default_factory=list)

    def add(self, status: int, started: float) -> None:
        self.statuses[status] += 1
        if status == 200:
            self.finishes.append(now := time.perf_counter())
            self.latencies.append(now - started)

    @property
    def per_second(self) -> float:
        """The slope of answers against time. A count would depend on where the run's ends cut a batch."""
        times = np.array(self.finishes) - self.finishes[0]
        return float(np.polyfit(times, np.arange(len(times)), 1)[0])

    def milliseconds(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))


def sending(port: int, requests: Sequence[bytes]) -> Connect:
    supply = itertools.cycle(requests)

    async def connect(closing: AsyncExitStack) -> Ask:
        connection = await Connection.open(port)
        closing.callback(connection.close)

        async def ask() -> int:
            return (await connection.ask(next(supply)))[0]

        return ask

    return connect


def saturate(connect: Connect, *, connections: int, seconds: float, drain: bool = True) -> Tally:
    """Each connection sends its next request as soon as it has an answer. The run settles for a quarter of
    `seconds` and counts for all of them, or for longer if a slow server has not yet answered several batches.
    Without `drain`, it leaves the server with requests under way."""
    settling, tally = Tally(), Tally()
    counting: Tally | None = settling

    async def caller(ask: Ask) -> None:
        while counting is not None:
            started = time.perf_counter()
            status = await ask()
            if counting is not None:
                counting.add(status, started)

    async def fill(phase: Tally, least_seconds: float, least_answers: int) -> None:
        await asyncio.sleep(least_seconds)
        while phase.statuses.total() < max(least_answers, 4):  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    async def run() -> None:
        nonlocal counting
        async with (
            asyncio.timeout(seconds + LONGEST_RUN_SECONDS),
            AsyncExitStack() as closing,
            asyncio.TaskGroup() as group,
        ):
            asks = []
            for _ in range(connections):
                asks.append(await connect(closing))
                await asyncio.sleep(0.002)  # or one of a server's workers could accept them all
            callers = [group.create_task(caller(ask)) for ask in asks]
            await fill(settling, seconds / 4, connections)
            counting = tally
            await fill(tally, seconds, min(3 * connections, ENOUGH_ANSWERS))
            counting = None
            for task in () if drain else callers:
                task.cancel()

    uvloop.run(run())
    tally.statuses += Counter({status: n for status, n in settling.statuses.items() if status != 200})
    return tally


def pace(
    port: int, requests: Sequence[bytes], *, rate: float, seconds: float, connections: int = 900
) -> Tally:
    """Requests arrive at random at `rate`, answered or not. Status 0 counts those with no free connection."""
    supply = itertools.cycle(requests)
    tally = Tally()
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
