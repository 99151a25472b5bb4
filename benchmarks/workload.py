"""The model and the images that the serving benchmarks share."""

from pathlib import Path

import pyarrow.parquet as pq
import torch
from safetensors.torch import save_file

from benchmarks.measuring import MEAN, STD, shared_folder
from instantforget import load_classifier
from instantforget.models.cifar import CifarResNet18
from instantforget_calibration import calibrate


def cifar_jpegs(count: int) -> list[bytes]:
    column = pq.read_table(shared_folder() / "data/cifar10-test.parquet")["img"][:count]
    return [image["bytes"] for image in column.to_pylist()]


def wide_resnet_bundle(folder: Path, calibration: list[bytes]) -> Path:
    """A width-64 CIFAR ResNet-18 under the default defence. Speed does not depend on what the weights
    mean, so they are random."""
    torch.manual_seed(0)
    save_file(CifarResNet18().state_dict(), folder / "weights.safetensors")
    classifier = load_classifier(
        "builtin:cifar-resnet18", weights=folder / "weights.safetensors", size=32, mean=MEAN, std=STD
    )
    calibrate(classifier, calibration, engine="auto").save(folder / "resnet18")
    return folder / "resnet18"
