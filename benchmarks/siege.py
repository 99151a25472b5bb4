"""The chaos run's second half: well-behaved callers alone, and then beside ones that try to stop the server.

The server runs under a cap on memory, which a watcher enforces by killing it, as a container's limit would.
"""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import uvloop

from benchmarks import hostile
from benchmarks.load import Connection, post
from instantforget_cli.local_server import LocalServer, local_server
from instantforget_client import AsyncClient
from instantforget_lab.demo.digits import Demo

MOST_BYTES = 3 << 30
CALLERS, CANVASES, STALLED = 4, 4, 4
STALLED_BYTES = 4 << 20
OPTIONS = "--max-body-bytes", STALLED_BYTES, "--max-buffered-bytes", 2 * STALLED_BYTES, "--log-level", "error"
PAUSE_SECONDS = 0.2


@dataclass
class Siege:
    server: LocalServer
    picture: bytes
    statuses: Counter = field(default_factory=Counter)
    """By kind of caller and status."""
    p99: list[float] = field(default_factory=list)
    """Of the well-behaved: alone, besieged, and also beside huge pictures that have to be decoded."""
    acknowledged: list[str] = field(default_factory=list)
    lost: int = 0
    peak_bytes: int = 0

    async def run(self, seconds: float) -> None:
        await self.behave(seconds / 5)
        self.p99.append(await self.behave(seconds))
        attacks = [self.send("tiles", hostile.many_tiles()), self.send("scans", hostile.many_scans())]
        attacks += [self.send("canvas", hostile.large_canvas()) for _ in range(CANVASES)]
        attacks += [self.stall() for _ in range(STALLED)]
        tasks = [
            asyncio.create_task(each)
            for each in (*attacks, self.flood_headers(), self.operate(), self.watch())
        ]
        self.p99.append(await self.behave(seconds))
        padded = hostile.large_canvas().ljust(8000, b"\0")
        tasks += [asyncio.create_task(self.send("huge", padded)) for _ in range(CANVASES)]
        self.p99.append(await self.behave(seconds))
        for task in tasks:
            if not task.cancel():
                task.result()

    async def behave(self, seconds: float) -> float:
        end, latencies = time.monotonic() + seconds, []

        async def call() -> None:
            connection = await Connection.open(self.server.port)
            while (sent := time.monotonic()) < end:
                status, _ = await connection.ask(post("/v1/predict", self.picture))
                self.statuses["good", status] += 1
                latencies.append(time.monotonic() - sent)
            connection.close()

        await asyncio.gather(*(call() for _ in range(CALLERS)))
        return float(np.quantile(latencies, 0.99))

    async def send(self, kind: str, file: bytes) -> None:
        connection = await Connection.open(self.server.port)
        try:
            while True:
                self.statuses[kind, (await connection.ask(post("/v1/predict", file)))[0]] += 1
                await asyncio.sleep(PAUSE_SECONDS)
        finally:
            connection.close()

    async def stall(self) -> None:
        connection = await Connection.open(self.server.port)
        try:
            connection.writer.write(
                post("/v1/predict", bytes(STALLED_BYTES - 1), declared_length=STALLED_BYTES)
            )
            await asyncio.Event().wait()
        finally:
            connection.close()

    async def flood_headers(self) -> None:
        while True:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.server.port)
            writer.write(b"GET /healthz HTTP/1.1\r\nX-Long: " + b"a" * (1 << 20))
            with suppress(ConnectionError):
                await reader.read()
            writer.close()
            self.statuses["headers", "closed"] += 1
            await asyncio.sleep(PAUSE_SECONDS)

    async def operate(self) -> None:
        async with AsyncClient(self.server.url, token=self.server.token, retries=0) as admin:
            while True:
                self.acknowledged.append(
                    (await admin.set_stream(f"s{len(self.acknowledged)}", "monitor")).name
                )
                await asyncio.sleep(2 * PAUSE_SECONDS)

    async def watch(self) -> None:
        process = psutil.Process(self.server.process.pid)
        while self.peak_bytes <= MOST_BYTES:
            self.peak_bytes = max(self.peak_bytes, process.memory_info().rss)
            await asyncio.sleep(0.02)
        process.kill()


def run_siege(demo: Demo, folder: Path, seconds: float) -> Siege:
    """It ends with a kill and a restart, after which every acknowledged change must be there."""
    with local_server(demo.bundle, *OPTIONS, folder=folder) as server:
        siege = Siege(server, demo.clean[0].read_bytes())
        uvloop.run(siege.run(seconds))
        server.process.kill()
    with local_server(demo.bundle, folder=folder) as server, server.client() as admin:
        siege.lost = len(set(siege.acknowledged) - {stream.name for stream in admin.streams()})
    return siege
