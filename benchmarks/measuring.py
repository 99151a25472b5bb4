"""The test data, for the benchmarks that need it."""

import os
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor

from instantforget.images import Preprocessing

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)
CIFAR = Preprocessing(size=(32, 32), mean=MEAN, std=STD)


def shared_folder() -> Path:
    if not (folder := os.environ.get("INSTANTFORGET_TEST_DATA")):
        sys.exit("Skipped: set INSTANTFORGET_TEST_DATA to the folder of real checkpoints and images.")
    return Path(folder)


def read_cifar(split: str) -> tuple[Tensor, Tensor]:
    """Images (N, 32, 32, 3) and labels."""
    table = pq.read_table(shared_folder() / f"data/cifar10-{split}.parquet").to_pydict()
    pixels = np.stack([CIFAR.prepare(image["bytes"]) for image in table["img"]])
    return torch.from_numpy(pixels), torch.tensor(table["label"])
