"""Small models, written as a user's own file would be."""

from types import SimpleNamespace

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, num_classes=10, width=8, channels=3):
        super().__init__()
        self.width = width
        self.body = nn.Sequential(nn.Conv2d(channels, width, 3), nn.BatchNorm2d(width), nn.ReLU())
        self.mlp = nn.Sequential(nn.Linear(width, 12), nn.ReLU(), nn.Dropout(), nn.Linear(12, num_classes))

    def forward(self, images):
        return self.mlp(self.body(images).mean((2, 3)))


class NoDefault(Net):
    def __init__(self, n_classes):
        super().__init__(n_classes)


class Tied(Net):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)
        self.second.weight = self.first.weight

    def forward(self, images):
        return super().forward(self.second(self.first(images)))


class Ending(nn.Module):
    """Every way of finishing that `kind` names."""

    def __init__(self, kind, num_classes=5):
        super().__init__()
        self.kind = kind
        self.stem = nn.Conv2d(3, 6, 3)
        self.conv = nn.Conv2d(6, num_classes, 1, bias=False)
        self.fc = nn.Linear(6, num_classes)
        self.other = nn.Linear(6, num_classes)

    def forward(self, images):
        maps = self.stem(images).relu()
        features = maps.mean((2, 3))
        return {
            "conv": lambda: self.conv(maps).mean((2, 3)),
            "pooled conv": lambda: self.conv(maps.mean((2, 3), keepdim=True)),
            "tuple": lambda: (self.fc(features), features),
            "features first": lambda: (features, self.fc(features)),
            "dict": lambda: {"features": features, "logits": self.fc(features)},
            "object": lambda: SimpleNamespace(logits=self.fc(features)),
            "softmax": lambda: self.fc(features).softmax(1),
            "log_softmax": lambda: self.fc(features).log_softmax(1),
            "sigmoid": lambda: self.fc(features).sigmoid().squeeze(1),
            "relu": lambda: self.conv(maps).relu().mean((2, 3)),
            "averaged": lambda: (self.fc(features) + self.other(features)) / 2,
            "two heads": lambda: (self.fc(features), self.other(features)),
            "tempered softmax": lambda: (3 * self.fc(features)).softmax(1),
            "headless": lambda: features,
        }[self.kind]()


class Points(nn.Module):
    def __init__(self, num_classes=4):
        super().__init__()
        self.embed = nn.Conv1d(3, 8, 1)
        self.fc = nn.Linear(8, num_classes)

    def forward(self, points):
        return self.fc(torch.amax(self.embed(points.transpose(1, 2)), 2))
