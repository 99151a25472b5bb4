"""Where the cores' time goes at 64 connections, and how long the light commands take.

python -m benchmarks.costs [FOLDER]

FOLDER is that of benchmarks.compare, whose bundles it shares.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.compare import workloads
from benchmarks.compare.launch import cores
from benchmarks.load import Ask, post, saturate, sending
from instantforget.bundle import read_manifest
from instantforget_cli.local_server import LocalServer, local_server
from instantforget_cli.printing import print_table

SECONDS = 4
COLUMNS = "Workload", "Event loop", "Other threads", "Load generator", "Idle", "In all", "Decoding, alone"


def core_microseconds(server: LocalServer, jpegs: list[bytes]) -> list[float]:
    """For each request: the event loop's, the other threads', the generator's, the unused, and their sum."""
    process, connect = (
        psutil.Process(server.process.pid),
        sending(server.port, [post("/v1/predict", jpeg) for jpeg in jpegs]),
    )
    sent = 0

    async def counting(closing: AsyncExitStack) -> Ask:
        ask = await connect(closing)

        async def counted() -> int:
            nonlocal sent
            sent += 1
            return await ask()

        return counted

    def clocks() -> np.ndarray:
        loop = next(
            thread.user_time + thread.system_time for thread in process.threads() if thread.id == process.pid
        )
        return np.array([loop, sum(process.cpu_times()[:2]) - loop, time.process_time()])

    before = clocks()
    whole = 1e6 * cores() / saturate(counting, connections=64, seconds=SECONDS).per_second
    spent = 1e6 * (clocks() - before) / sent
    return [*spent, whole - spent.sum(), whole]


def median_seconds(calls: list[Callable[[], object]]) -> float:
    ends = [time.perf_counter()]
    for call in calls:
        call()
        ends.append(time.perf_counter())
    return statistics.median(np.diff(ends))


def time_commands(server: LocalServer) -> None:
    variables = os.environ | {"INSTANTFORGET_URL": server.url, "INSTANTFORGET_ADMIN_TOKEN": server.token}
    for words in "--help", "streams list", "streams set uploads monitor":
        command = [sys.executable, "-m", "instantforget_cli", *words.split()]
        run = partial(subprocess.run, command, env=variables, capture_output=True, check=True)
        print(f"instantforget {words}: {median_seconds([run] * 5):.2f} s")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = [COLUMNS]
    for name in "resnet18", "resnet50", "tiny":
        bundle, jpegs = workloads.bundle(folder, name), workloads.traffic(folder, workloads.WORKLOADS[name])
        prepare = read_manifest(bundle)[0].preprocessing.prepare
        decoding = 1e6 * median_seconds([partial(prepare, jpeg) for jpeg in jpegs])
        cache = {"INSTANTFORGET_CACHE": str(folder.resolve() / "cache")}
        with (
            tempfile.TemporaryDirectory() as scratch,
            local_server(bundle, folder=Path(scratch), environment=cache) as server,
        ):
            rows.append((name, *(f"{each:,.0f}" for each in (*core_microseconds(server, jpegs), decoding))))
            if name == "tiny":
                time_commands(server)
    print("Microseconds of one core, for each request:")
    print_table(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "build/compare"))
