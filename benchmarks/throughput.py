"""This server with the defence on, against a batched eager float32 server with none.

python -m benchmarks.throughput
"""

import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.load import post, saturate
from benchmarks.workload import cifar_jpegs, wide_resnet_bundle
from instantforget_cli.local_server import free_port, local_server
from instantforget_cli.printing import print_table

ROUNDS, SECONDS = 3, 4


@contextmanager
def eager_server(bundle: Path) -> Iterator[int]:
    port = free_port()
    with subprocess.Popen([sys.executable, "-m", "benchmarks.eager_server", bundle, str(port)]) as process:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield port
        finally:
            process.terminate()


def main(folder: Path) -> None:
    jpegs = cifar_jpegs(3000)
    bundle = wide_resnet_bundle(folder, jpegs[:1000])
    requests = [post("/v1/predict", jpeg) for jpeg in jpegs[1000:]]
    rows = [("Connections", "Server", "Requests/s", "p50 ms", "p99 ms", "Ratio")]
    with local_server(bundle, folder=folder) as ours, eager_server(bundle) as eager_port:
        (model,) = ours.client().models()
        ports = {"eager float32, no defence": eager_port, f"{model.engine}, {model.method}": ours.port}
        for port in ports.values():
            saturate(port, requests, connections=64, seconds=2)
        for connections in 1, 8, 64:
            # The servers take turns, so that a slow spell of the machine falls on both.
            rounds = [
                [
                    saturate(port, requests, connections=connections, seconds=SECONDS)
                    for port in ports.values()
                ]
                for _ in range(ROUNDS)
            ]
            rates = []
            for name, tallies in zip(ports, zip(*rounds, strict=True), strict=True):
                if failures := [tally.statuses for tally in tallies if tally.statuses.keys() != {200}]:
                    sys.exit(f"{name} failed requests: {failures}")
                rates.append(statistics.median(tally.per_second for tally in tallies))
                p50, p99 = (statistics.median(tally.milliseconds(p) for tally in tallies) for p in (50, 99))
                rows.append(
                    (
                        connections,
                        name,
                        f"{rates[-1]:.0f}",
                        f"{p50:.1f}",
                        f"{p99:.1f}",
                        f"{rates[-1] / rates[0]:.2f}",
                    )
                )
    print_table(rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
