import warnings

import torch
from torch import nn

PLAIN = {"mean": 0.5, "std": 0.25}
INPUTS = torch.randn(5, 3, 16, 16, generator=torch.Generator().manual_seed(0))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1))

    def forward(self, maps):
        return (maps + self.branch(maps)).relu()


class Attending(nn.Module):
    """With a class token, whose expansion ties an export to its batch."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 8, 4, 4)
        self.token = nn.Parameter(torch.randn(1, 1, 8))
        layers = (
            nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True, norm_first=True) for _ in range(2)
        )
        self.layers, self.head = nn.Sequential(*layers), nn.Linear(8, 4)

    def forward(self, pictures):
        tokens = self.patches(pictures).flatten(2).transpose(1, 2)
        return self.head(self.layers(torch.cat([self.token.expand(len(tokens), -1, -1), tokens], 1))[:, 0])


class Around(nn.Module):
    def __init__(self, model, before=torch.clone, after=torch.clone):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, inputs):
        return self.after(self.model(self.before(inputs)))


def residual(classes=4):
    torch.manual_seed(0)
    body = nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), *(Block() for _ in range(4))
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, classes)).eval()


def to_onnx(model, path, example=INPUTS[:1], free=False, dynamo=False, **options):
    if free:
        options |= {"input_names": ["x"], "dynamic_axes": {"x": free if isinstance(free, list) else [0]}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), (example,), path, dynamo=dynamo, verbose=False, **options)
    return path
