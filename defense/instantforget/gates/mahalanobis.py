"""The paper's gate (equation 12): the squared Mahalanobis distance of the head's input."""

import torch
from torch import Tensor, nn

from instantforget.observer import Readings


class MahalanobisGate(nn.Module):
    def __init__(self, mu: Tensor, sigma_inv: Tensor) -> None:
        super().__init__()
        self.mu = nn.Buffer(mu.float())
        # A sum of squares keeps its accuracy in 16 bits; the quadratic form's large terms would cancel.
        self.whitener = nn.Buffer(torch.linalg.cholesky(sigma_inv.double()).float().contiguous())

    def forward(self, readings: Readings) -> Tensor:
        return ((readings.features - self.mu) @ self.whitener).square().sum(1)
