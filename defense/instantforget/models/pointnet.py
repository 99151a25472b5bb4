"""PointNet (Qi et al., 2017) without its learned alignments."""

from itertools import pairwise

from torch import Tensor, nn


class PointNet(nn.Module):
    """Takes clouds of shape (N, points, coordinates), in any order of points."""

    def __init__(self, num_classes: int = 10, width: int = 64, in_channels: int = 3) -> None:
        super().__init__()
        per_point = pairwise([in_channels, width, width, 2 * width, 16 * width])
        self.points = nn.Sequential(*(_stage(nn.Conv1d(*sizes, 1), sizes[1]) for sizes in per_point))
        per_cloud = pairwise([16 * width, 8 * width, 4 * width])
        self.cloud = nn.Sequential(*(_stage(nn.Linear(*sizes), sizes[1]) for sizes in per_cloud))
        self.classifier = nn.Linear(4 * width, num_classes)

    def forward(self, clouds: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.cloud(self.points(clouds.transpose(1, 2)).amax(2)))
        return logits


def _stage(layer: nn.Module, channels: int) -> nn.Module:
    return nn.Sequential(layer, nn.BatchNorm1d(channels), nn.ReLU())
