"""caltech-resnet18 as a vendor's ONNX file: calibrated from that alone, and asked in each way.

INSTANTFORGET_TEST_DATA=DIR python -m benchmarks.exported FOLDER
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
import tritonclient.grpc as triton

from benchmarks.measuring import shared_folder
from benchmarks.subjects import IMAGENET, Subject, caltech_resnet18
from instantforget.graphs import runtime
from instantforget_cli.local_server import free_port, local_server

Ask = Callable[[np.ndarray], np.ndarray]


def command(*arguments: object) -> None:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "instantforget_cli", *map(str, arguments)], check=True)
    print(f"{arguments[0]} took {time.perf_counter() - started:.0f} s")


def answers(ask: Ask, subject: Subject) -> list[np.ndarray]:
    """For the clean images, and then for each backdoor's."""
    sets = subject.clean, *(backdoor.triggered for backdoor in subject.backdoors.values())
    return [
        np.concatenate([ask(batch) for batch in np.array_split(pixels, len(pixels) // 16)])
        for pixels, _ in sets
    ]


def report(ways: dict[str, Ask], subject: Subject) -> None:
    print("| Asked through | Mean ASR | Worst | Right | Clean accuracy | Same as HTTP | Images a second |")
    print("|---|---|---|---|---|---|---|")
    first = None
    for name, ask in ways.items():
        started = time.perf_counter()
        clean, *attacked = given = answers(ask, subject)
        seconds, everything = time.perf_counter() - started, np.concatenate(given)
        first = everything if first is None else first
        pairs = list(zip(attacked, subject.backdoors.values(), strict=True))
        rates = [np.mean(labels == backdoor.target) for labels, backdoor in pairs]
        right = np.mean([np.mean(labels == backdoor.triggered.labels) for labels, backdoor in pairs])
        shares = (
            np.mean(rates),
            max(rates),
            right,
            np.mean(clean == subject.clean.labels),
            np.mean(everything == first),
        )
        print(f"| {name} | {' | '.join(f'{share:.4f}' for share in shares)} | {len(first) / seconds:.0f} |")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    subject, vendor, bundle = caltech_resnet18(), folder / "vendor.onnx", folder / "bundle"
    if not bundle.exists():
        model = torch.nn.Sequential(subject.classifier.module, torch.nn.Softmax(1)).eval()
        torch.onnx.export(model, (torch.zeros(1, 3, 160, 160),), vendor, verbose=False)
        flags = [f"--{name}={','.join(map(str, values))}" for name, values in IMAGENET.items()]
        images = shared_folder() / "data/caltech101-calibration.parquet"
        command("calibrate", "--model", vendor, *flags, "--data", images, "--out", bundle)
    command("export", bundle, "--out", folder / "defended.onnx")
    session = runtime.start(onnx.load(folder / "defended.onnx"))

    with (
        local_server(bundle, "--grpc-port", port := free_port(), folder=folder) as server,
        server.client() as client,
        triton.InferenceServerClient(f"127.0.0.1:{port}") as stock,
    ):
        client.set_stream("undefended", "off")
        print(client.models()[0].engine)

        def over_http(batch: np.ndarray, stream: str = "default") -> np.ndarray:
            return np.array([each.label for each in client.predict(batch, stream=stream).predictions])

        def over_grpc(batch: np.ndarray) -> np.ndarray:
            image = triton.InferInput("image", batch.shape, "UINT8").set_data_from_numpy(batch)
            return stock.infer("bundle", [image]).as_numpy("label")

        ways: dict[str, Ask] = {
            "HTTP": over_http,
            "gRPC": over_grpc,
            "Exported, in ONNX Runtime": lambda batch: session.run(["label"], {"image": batch})[0],
            "HTTP, with the defence off": lambda batch: over_http(batch, "undefended"),
        }
        report(ways, subject)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
