"""Times `instantforget serve` from the command to its first ready answer, without and with a cached graph.

INSTANTFORGET_TEST_DATA=DIR python -m benchmarks.restart FOLDER [resnet18] [resnet50] [vit]

FOLDER keeps the bundles, and may be the one that benchmarks.compare uses.
"""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.compare.workloads import bundle
from instantforget_cli.local_server import local_server


def start(path: Path, scratch: Path) -> tuple[float, str, int]:
    """The seconds that it took, the engine, and the resident bytes."""
    began = time.perf_counter()
    with local_server(
        path, folder=scratch, environment={"INSTANTFORGET_CACHE": str(scratch / "cache")}
    ) as server:
        seconds = time.perf_counter() - began
        with server.client() as client:
            return seconds, client.models()[0].engine, psutil.Process(server.process.pid).memory_info().rss


def main() -> None:
    (folder := Path(sys.argv[1])).mkdir(exist_ok=True)
    print("| Model | Engine | First start | Restart | Memory after each |\n|---|---|---|---|---|")
    for model in sys.argv[2:] or ("resnet18", "resnet50", "vit"):
        path = bundle(folder, model)
        with tempfile.TemporaryDirectory() as scratch:
            seconds, engines, memory = zip(*(start(path, Path(scratch)) for _ in range(2)), strict=True)
        times = f"{seconds[0]:.1f} s | {seconds[1]:.1f} s"
        print(
            f"| {model} | {engines[-1]} | {times} | {memory[0] / 1e9:.1f}, {memory[-1] / 1e9:.1f} GB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
