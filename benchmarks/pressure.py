"""The server at ten times its capacity, and at half its capacity while an audit runs.

python -m benchmarks.pressure
"""

import io
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.load import get, pace, post, saturate, sending
from benchmarks.workload import cifar_jpegs, wide_resnet_bundle
from instantforget import Bundle, Predictor
from instantforget_cli.local_server import LocalServer, local_server

SECONDS = 10


def overload(server: LocalServer, requests: list[bytes], capacity: float) -> None:
    # From its own process, so that the probe never waits for the generator.
    with ProcessPoolExecutor(1) as elsewhere:
        probing = elsewhere.submit(
            pace, server.port, [get("/healthz")], rate=20, seconds=SECONDS, connections=20
        )
        flood = pace(server.port, requests, rate=10 * capacity, seconds=SECONDS)
    health = probing.result()
    sent = (flood.statuses.total() - flood.statuses[0]) / SECONDS
    print(
        f"Overload: sent {sent:.0f}/s, {sent / capacity:.1f} times capacity; statuses {dict(flood.statuses)}"
    )
    median, slowest = health.milliseconds(50), health.milliseconds(100)
    print(f"  /healthz: {dict(health.statuses)}, p50 {median:.1f} ms, slowest {slowest:.1f} ms")


def beside_an_audit(server: LocalServer, requests: list[bytes], capacity: float) -> None:
    def p99() -> float:
        return pace(server.port, requests, rate=capacity / 2, seconds=SECONDS, connections=256).milliseconds(
            99
        )

    client = server.client()
    before = p99()
    audit = client.start_audit("all", clean="clean.npz", trigger="badnets", target=0)
    while (audit := client.audit(audit.id)).progress is None and audit.state in ("queued", "running"):
        time.sleep(0.2)
    worker = psutil.Process(server.process.pid).children()[0]
    spent = sum(worker.cpu_times()[:2])
    during = p99()
    if (audit := client.audit(audit.id)).state != "running":
        sys.exit(f"the audit did not run throughout: {audit}")
    spent = sum(worker.cpu_times()[:2]) - spent
    client.cancel_audit(audit.id)
    alone = (before + p99()) / 2
    print(f"Half load: p99 {alone:.1f} ms alone, {during:.1f} ms beside an audit, ratio {during / alone:.2f}")
    print(f"  the audit used {spent / SECONDS:.2f} cores meanwhile")


def main(folder: Path) -> None:
    jpegs = cifar_jpegs(3000)
    bundle = wide_resnet_bundle(folder, jpegs[:1000])
    images = np.stack([Image.open(io.BytesIO(jpeg)).convert("RGB") for jpeg in jpegs[1000:]])
    labels = [prediction.original_label for prediction in Predictor(Bundle.load(bundle)).predict(images)]
    np.savez(folder / "clean.npz", images=images, labels=labels)
    requests = [post("/v1/predict", jpeg) for jpeg in jpegs[1000:]]
    with local_server(bundle, "--audit-data", folder, folder=folder) as server:
        capacity = saturate(sending(server.port, requests), connections=64, seconds=6).per_second
        print(f"Capacity: {capacity:.0f} requests/s")
        overload(server, requests, capacity)
        beside_an_audit(server, requests, capacity)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
