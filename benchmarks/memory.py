"""Peak memory of `instantforget calibrate` on 5,000 and on 50,000 CIFAR-10 images.

    INSTANTFORGET_TEST_DATA=DIR python -m benchmarks.memory [--form parquet|folder|npz]... [OPTION]...

Other options go to calibrate. Exits with 1 if the larger run peaks at over 1.2 times the smaller.
"""

import argparse
import io
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COUNTS = 5_000, 50_000
MOST_GROWTH = 1.2
FORMS = {"parquet": "set.parquet", "folder": "set", "npz": "set.npz"}


def write_set(source: Path, target: Path, count: int) -> None:
    import numpy as np
    import pyarrow.parquet as pq
    from PIL import Image

    table = pq.read_table(source)
    table = table.take(np.random.default_rng(0).permutation(len(table))[:count])
    files, labels = [image["bytes"] for image in table["img"].to_pylist()], table["label"].to_pylist()
    if target.suffix == ".parquet":
        pq.write_table(table, target)
    elif target.suffix == ".npz":
        np.savez(target, images=np.stack([Image.open(io.BytesIO(file)) for file in files]), labels=labels)
    else:
        for index, (file, label) in enumerate(zip(files, labels, strict=True)):
            (target / str(label)).mkdir(parents=True, exist_ok=True)
            (target / str(label) / f"{index}.jpg").write_bytes(file)


def peak_megabytes(shared: Path, form: str, count: int, options: list[str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, FORMS[form])
        # In another process: a child's peak starts from its parent's, so this one has to stay small.
        writer = multiprocessing.Process(
            target=write_set, args=(shared / "data/cifar10-train.parquet", data, count)
        )
        writer.start()
        writer.join()
        settings = {
            "model": "builtin:cifar-resnet18",
            "weights": shared / "zoo/resnet18-badnets.safetensors",
            "size": 32,
            "mean": "0.4914,0.4822,0.4465",
            "std": "0.247,0.243,0.261",
            "data": data,
            "out": Path(scratch, "bundle"),
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]
        command = [sys.executable, "-m", "instantforget_cli", "calibrate", *flags, *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("calibration failed")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--form", action="append", choices=FORMS)
    arguments, options = parser.parse_known_args()
    if not (shared := os.environ.get("INSTANTFORGET_TEST_DATA")):
        print("Skipped: INSTANTFORGET_TEST_DATA is not set.")
        return 0
    ratios = []
    for form in arguments.form or FORMS:
        start = time.monotonic()
        small, large = (peak_megabytes(Path(shared), form, count, options) for count in COUNTS)
        ratios.append(large / small)
        seconds = time.monotonic() - start
        print(
            f"{form}: {small:.0f} MB, then {large:.0f} MB: {ratios[-1]:.3f} times ({seconds:.0f} s)",
            flush=True,
        )
    return int(max(ratios) > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
