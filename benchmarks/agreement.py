"""Does speed change answers? Calibrates as the command does, then sets each engine against eager float32.

INSTANTFORGET_TEST_DATA=DIR python -m benchmarks.agreement [zoo] [resnet50]
"""

import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq
import torch

from benchmarks.measuring import shared_folder
from benchmarks.subjects import subjects
from instantforget import Predictor, load_classifier
from instantforget.engines import MOST_LANES
from instantforget.models import Classifier
from instantforget_calibration import calibrate

ENGINES = ["openvino-float32", "openvino", *["cuda"] * torch.cuda.is_available()]


class Case(NamedTuple):
    name: str
    classifier: Classifier
    calibration: list[object]
    clean: np.ndarray | list[bytes]
    triggered: Mapping[int, np.ndarray]
    """By the attacker's class."""


class Answers(NamedTuple):
    engine: str
    labels: np.ndarray
    fpr: float
    asr: np.ndarray
    """For each trigger, undefended and defended."""


def zoo() -> Iterator[Case]:
    for name, load in subjects():
        subject = load()
        triggered = {backdoor.target: backdoor.triggered.pixels for backdoor in subject.backdoors.values()}
        calibration = list(zip(subject.calibration.pixels, subject.calibration.labels.tolist(), strict=True))
        yield Case(name, subject.classifier, calibration, subject.clean.pixels, triggered)


def resnet50() -> Iterator[Case]:
    """BAR's test photographs show other places on purpose, so all of these are from its training set."""
    column = pq.read_table(shared_folder() / "data/bar-train.parquet")["image"].to_pylist()
    files = [column[index]["bytes"] for index in np.random.default_rng(0).permutation(len(column))]
    yield Case("ResNet-50, BAR", load_classifier("timm:resnet50.a1_in1k"), files[:600], files[600:1300], {})


def answers(predictor: Predictor, case: Case) -> Answers:
    clean = predictor.predict(case.clean)
    asr = [
        np.mean([(p.original_label == target, p.label == target) for p in predictor.predict(images)], 0)
        for target, images in case.triggered.items()
    ]
    labels = np.array([p.original_label for p in clean])
    return Answers(predictor.engine.description, labels, np.mean([p.flagged for p in clean]), np.array(asr))


def main() -> None:
    print("| Model | Engine | Top-1 agreement | Largest change in ASR | FPR | Eager's FPR | Bound |")
    print("|---" * 7 + "|")
    for cases in zoo, resnet50:
        if sys.argv[1:] and cases.__name__ not in sys.argv:
            continue
        for case in cases():
            bundle = calibrate(case.classifier, case.calibration)
            with patch("torch.cuda.is_available", return_value=False):  # The reference is the CPU's.
                reference = Predictor(bundle, engine="eager")
            eager = answers(reference, case)
            others = (answers(Predictor(bundle, engine=name, lanes=MOST_LANES), case) for name in ENGINES)
            for other in others:
                change = f"{np.abs(other.asr - eager.asr).max():.4f}" if case.triggered else ""
                rates = " | ".join(
                    f"{x:.4f}" for x in (other.fpr, eager.fpr, bundle.manifest.report.fpr_bound_exact)
                )
                agreement = np.mean(other.labels == eager.labels)
                print(f"| {case.name} | {other.engine} | {agreement:.2%} | {change} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
