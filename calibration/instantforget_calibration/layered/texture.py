"""Fits the gate's model of clean pixels: one Gaussian over the logarithms of the bands' energies."""

import statistics

import torch
from torch import Tensor

from instantforget.gates.texture import BLOCK, levels
from instantforget.images import Preprocessing

# In grey levels. Below this lie grain, rounding, and the differences between one camera and another.
SILENCE = 2
# No band is taken to be more predictable than this share of its energy.
LEAST_DEVIATION = 0.15


def grey_level(preprocessing: Preprocessing) -> float:
    """The size of one in the model's input."""
    return 1 / (255 * statistics.fmean(preprocessing.std))


def fit_texture(energies: Tensor, grey_level: float) -> dict[str, Tensor]:
    """The tensors of `Texture`."""
    silence = SILENCE * grey_level
    logarithms = levels(energies, silence).log()
    covariance = logarithms.T.cov(correction=0).double()
    covariance.diagonal().add_(LEAST_DEVIATION**2)
    precision = covariance.inverse()
    # Stripes and fences fill the bands of brightness, but few real pictures have fine detail in colour.
    watched = slice(BLOCK**2 if len(precision) > BLOCK**2 else 0, None)
    return {
        "texture_silence": torch.tensor(silence),
        "texture_centre": logarithms.mean(0),
        "texture_weights": (precision / precision.diagonal().sqrt()[:, None])[watched].float().contiguous(),
    }
