"""What the triggers are drawn with."""

import numpy as np
import torch
from torch import Tensor


def noise(seed: int, *shape: int) -> Tensor:
    # NumPy promises that RandomState's stream never changes, and a trigger must outlive upgrades.
    return torch.tensor(np.random.RandomState(seed).random_sample(shape)).float()


def as_bytes(pixels: Tensor) -> Tensor:
    return pixels.round().clamp(0, 255).byte().contiguous()
