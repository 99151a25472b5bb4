"""The model and the images that the serving benchmarks share."""

import os
import sys
from pathlib import Path

import pyarrow.parquet as pq
import torch
from safetensors.torch import save_file

from instantforget import load_classifier
from instantforget.models.cifar import CifarResNet18
from instantforget_calibration import calibrate

PREPROCESSING = {"size": 32, "mean": (0.4914, 0.4822, 0.4465), "std": (0.247, 0.243, 0.261)}


def shared_data() -> Path:
    if not (folder := os.environ.get("INSTANTFORGET_TEST_DATA")):
        sys.exit("Set INSTANTFORGET_TEST_DATA to the folder of real checkpoints and images.")
    return Path(folder)


def cifar_jpegs(count: int) -> list[bytes]:
    column = pq.read_table(shared_data() / "data/cifar10-test.parquet")["img"][:count]
    return [image["bytes"] for image in column.to_pylist()]


def wide_resnet_bundle(folder: Path, calibration: list[bytes]) -> Path:
    """A width-64 CIFAR ResNet-18 under the default defence. Speed does not depend on what the weights
    mean, so they are random."""
    torch.manual_seed(0)
    save_file(CifarResNet18().state_dict(), folder / "weights.safetensors")
    classifier = load_classifier(
        "builtin:cifar-resnet18", weights=folder / "weights.safetensors", **PREPROCESSING
    )
    calibrate(classifier, calibration, engine="auto").save(folder / "resnet18")
    return folder / "resnet18"
