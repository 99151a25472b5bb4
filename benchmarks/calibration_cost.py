"""Times calibration against the engine's bare forward passes over the same images, already decoded.

INSTANTFORGET_TEST_DATA=DIR python -m benchmarks.calibration_cost [resnet18] [resnet50]
"""

import io
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image, ImageOps

from benchmarks.gate_cost import Bare
from benchmarks.workload import ORDINARY, cifar_jpegs, cifar_resnet, photographs
from instantforget import load_classifier
from instantforget.engines import MOST_LANES, openvino, start_engine
from instantforget.models import Classifier
from instantforget_calibration import calibrate

# The bare passes are timed before and after, each time on this share of the images.
SAMPLE = 1 / 8
BARE_BATCH = 64


def resnet18(folder: Path) -> tuple[Classifier, Iterable[bytes]]:
    return cifar_resnet(folder, 64), cifar_jpegs(4000)


def resnet50(folder: Path) -> tuple[Classifier, Iterable[bytes]]:
    files = (file for photo in photographs(ORDINARY, 1900) for file in (photo, _mirrored(photo)))
    return load_classifier("timm:resnet50.a1_in1k"), files


def _mirrored(photo: bytes) -> bytes:
    ImageOps.mirror(Image.open(io.BytesIO(photo))).save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue()


class Stopwatch:
    """Books the time to whichever stage is under way. What follows a stage's last image is booked apart."""

    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()
        self._stage, self._since = "before fit", time.perf_counter()

    def switch(self, stage: str) -> str:
        previous, now = self._stage, time.perf_counter()
        self.seconds[previous] += now - self._since
        self._stage, self._since = stage, now
        return previous

    def progress(self, stage: str, done: int, total: int) -> None:
        self.switch(stage if done < total else f"after {stage}")

    def compiling(self, name: str) -> Any:
        original: Callable[..., Any] = getattr(openvino, name)

        def timed(*arguments: Any, **options: Any) -> Any:
            previous = self.switch("compiling")
            try:
                return original(*arguments, **options)
            finally:
                self.switch(previous)

        return patch.object(openvino, name, timed)


def measure(classifier: Classifier, folder: Path) -> None:
    files, preprocessing = sorted(folder.iterdir()), classifier.preprocessing
    sample = np.stack([preprocessing.prepare(file) for file in files[:: round(1 / SAMPLE)]])
    engine = start_engine(
        Bare(classifier.module), preprocessing, threads=torch.get_num_threads(), lanes=MOST_LANES
    )

    def bare_seconds() -> float:
        start = time.perf_counter()
        for first in range(0, len(sample), BARE_BATCH):
            engine(sample[first : first + BARE_BATCH])
        return (time.perf_counter() - start) * len(files) / len(sample)

    engine(sample[:BARE_BATCH])
    before, watch = bare_seconds(), Stopwatch()
    with watch.compiling("convert"), watch.compiling("OpenVinoEngine"):
        calibrate(classifier, folder, progress=watch.progress)
    watch.switch("done")
    bare, compiling = (before + bare_seconds()) / 2, watch.seconds.pop("compiling")
    total = watch.seconds.total()
    print(f"{len(files):,} images on {engine.description}: {total:.1f} s, {total / bare:.2f} times the bare")
    print(f"passes' {bare:.1f} s, and {compiling:.1f} s to compile")
    print(", ".join(f"{stage} {seconds:.2f} s" for stage, seconds in watch.seconds.items()), flush=True)


def main() -> None:
    # A first, tiny job takes the imports out of the timings.
    with tempfile.TemporaryDirectory() as scratch:
        calibrate(cifar_resnet(Path(scratch), 8), cifar_jpegs(300))
    for workload in resnet18, resnet50:
        if sys.argv[1:] and workload.__name__ not in sys.argv:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            classifier, files = workload(Path(scratch))
            (folder := Path(scratch, "images")).mkdir()
            for number, file in enumerate(files):
                (folder / f"{number}.jpg").write_bytes(file)
            print(workload.__name__)
            measure(classifier, folder)


if __name__ == "__main__":
    main()
