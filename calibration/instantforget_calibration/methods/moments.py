"""Means and scatter, accumulated batch by batch in float64, in memory that the image count does not touch."""

import torch
from torch import Tensor


class Moments:
    def __init__(self, width: int, num_classes: int) -> None:
        self.count = 0
        self.mean = torch.zeros(width, dtype=torch.float64)
        self.scatter = torch.zeros(width, width, dtype=torch.float64)
        self.class_counts = torch.zeros(num_classes, dtype=torch.float64)
        self.class_sums = torch.zeros(num_classes, width, dtype=torch.float64)

    def update(self, features: Tensor, labels: Tensor) -> None:
        # Merging centred batches avoids the cancellation in E[xx'] - E[x]E[x]'.
        features = features.double()
        added, total = len(features), self.count + len(features)
        batch_mean = features.mean(0)
        centred, shift = features - batch_mean, batch_mean - self.mean
        rows = torch.cat([centred, shift[None] * (self.count * added / total) ** 0.5])
        self.scatter.addmm_(rows.T, rows)
        self.mean += shift * added / total
        self.count = total
        self.class_counts += labels.bincount(minlength=len(self.class_counts))
        self.class_sums.index_add_(0, labels, features)

    @property
    def covariance(self) -> Tensor:
        return self.scatter / (self.count - 1)

    @property
    def means_of_other_classes(self) -> Tensor:
        """Row c is the mean of every image that is not of class c."""
        return (self.class_sums.sum(0) - self.class_sums) / (self.count - self.class_counts)[:, None]
