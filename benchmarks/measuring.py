"""What the defence's benchmarks share: the data's folder, the common flags, and the table."""

import argparse
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor

from instantforget import Bundle
from instantforget.images import Preprocessing
from instantforget.models import Classifier
from instantforget_calibration import calibrate, evaluate

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)
CIFAR = Preprocessing(size=(32, 32), mean=MEAN, std=STD)
COLUMNS = "Accuracy", "ASR before", "ASR", "Lost", "Target lost", "Right", "AUROC", "FPR", "FPR bound"

Trigger = Callable[[Tensor], Tensor]
Rows = dict[str, list[Sequence[float]]]


def shared_folder() -> Path:
    if not (folder := os.environ.get("INSTANTFORGET_TEST_DATA")):
        sys.exit("Skipped: set INSTANTFORGET_TEST_DATA to the folder of real checkpoints and images.")
    return Path(folder)


def read_cifar(split: str) -> tuple[Tensor, Tensor]:
    """Images (N, 32, 32, 3) and labels."""
    table = pq.read_table(shared_folder() / f"data/cifar10-{split}.parquet").to_pydict()
    pixels = np.stack([CIFAR.prepare(image["bytes"]) for image in table["img"]])
    return torch.from_numpy(pixels), torch.tensor(table["label"])


def common_flags(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--engine", default="auto", help="for evaluating")
    parser.add_argument("--calibration-engine", default="auto")
    parser.add_argument("--seeds", type=int, default=1, help="how many splits to average over")
    parser.add_argument("--images", type=int, default=4000, help="to calibrate on; at most 5,000")
    parser.add_argument("--ignore-labels", action="store_true")
    parser.add_argument("--method", default="layered")
    parser.add_argument("--correction")
    parser.add_argument("--referee")
    return parser


class Trial:
    """CIFAR-10's test split: the first images calibrate; 2,500 others test, 1,200 with triggers."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.images, self.labels = read_cifar("test")
        self.rows: Rows = {}

    def run(self, name: str, classifier: Classifier, backdoors: Mapping[str, tuple[Trigger, int]]) -> None:
        for seed in range(self.options.seeds):
            bundle = self._calibrate(classifier, seed)
            for trigger_name, (trigger, target) in backdoors.items():
                triggered = [pair for pair in self._pairs(5000, 6200, trigger) if pair[1] != target]
                result = evaluate(
                    bundle, self._pairs(5000, 7500), triggered, target=target, engine=self.options.engine
                )
                before, after = result.undefended, result.defended
                self.rows.setdefault(f"{name}, {trigger_name}", []).append(
                    (
                        before.clean_accuracy,
                        before.asr,
                        after.asr,
                        before.clean_accuracy - after.clean_accuracy,
                        before.target_accuracy - after.target_accuracy,
                        after.triggered_accuracy,
                        result.auroc,
                        result.fpr,
                        bundle.manifest.report.fpr_bound_exact,
                    )
                )

    def print_table(self) -> None:
        """Each row is a mean over the seeds; the last lines give each seed's own worst."""
        values = np.array(list(self.rows.values()))
        lines = {**dict(zip(self.rows, values.mean(1), strict=True)), "Mean": values.mean((0, 1))}
        worst = np.where([column in ("Accuracy", "Right", "AUROC") for column in COLUMNS], -1, 1)
        lines["Worst"] = worst * (worst * values.mean(1)).max(0)
        if values.shape[1] > 1:
            lines |= {f"Worst, seed {seed}": worst * row for seed, row in enumerate((worst * values).max(0))}
        print("| Model, trigger |", " | ".join(COLUMNS), "|\n|" + "---|" * (len(COLUMNS) + 1))
        for name, row in lines.items():
            print(f"| {name} |", " | ".join(f"{value:.4f}" for value in row), "|")

    def _calibrate(self, classifier: Classifier, seed: int) -> Bundle:
        options = self.options
        return calibrate(
            classifier,
            self._pairs(0, min(options.images, 5000)),
            method=options.method,
            correction=options.correction,
            referee=options.referee,
            ignore_labels=options.ignore_labels,
            engine=options.calibration_engine,
            seed=seed,
        )

    def _pairs(self, start: int, stop: int, trigger: Trigger = torch.clone) -> list[tuple[np.ndarray, int]]:
        return list(
            zip(trigger(self.images[start:stop]).numpy(), self.labels[start:stop].tolist(), strict=True)
        )
