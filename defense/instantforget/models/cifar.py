"""The 32x32 ResNets of the backdoor literature, with the layer names that its checkpoints use."""

from collections.abc import Callable, Collection, Sequence

from torch import Tensor, nn
from torch.nn.functional import relu


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


def _stages(
    block: Callable[[int, int, int], nn.Module], width: int, depths: Sequence[int]
) -> list[nn.Sequential]:
    plan = (width, width, 1), (width, 2 * width, 2), (2 * width, 4 * width, 2), (4 * width, 8 * width, 2)
    return [
        nn.Sequential(block(narrow, wide, stride), *(block(wide, wide, 1) for _ in range(depth - 1)))
        for (narrow, wide, stride), depth in zip(plan, depths, strict=True)
    ]


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        projection = [_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.shortcut = nn.Sequential(*projection)

    def forward(self, maps: Tensor) -> Tensor:
        hidden = relu(self.bn1(self.conv1(maps)))
        return relu(self.bn2(self.conv2(hidden)) + self.shortcut(maps))


class PreActBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), _conv(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), _conv(outputs, outputs, 3)
        self.shortcut = nn.Sequential(_conv(inputs, outputs, 1, stride)) if stride > 1 else None

    def forward(self, maps: Tensor) -> Tensor:
        active = relu(self.bn1(maps))
        residual: Tensor = self.conv2(relu(self.bn2(self.conv1(active))))
        skipped: Tensor = maps if self.shortcut is None else self.shortcut(active)
        return residual + skipped


class _ResNet(nn.Module):
    depths = 2, 2, 2, 2

    def __init__(self, *, preact: bool, num_classes: int, width: int, in_channels: int) -> None:
        super().__init__()
        self.conv1 = _conv(in_channels, width, 3)
        self.bn1 = None if preact else nn.BatchNorm2d(width)
        self.layer1, self.layer2, self.layer3, self.layer4 = _stages(
            PreActBlock if preact else BasicBlock, width, self.depths
        )
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.linear = nn.Linear(8 * width, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.conv1(images)
        if self.bn1 is not None:
            maps = relu(self.bn1(maps))
        for stage in self.layer1, self.layer2, self.layer3, self.layer4:
            maps = stage(maps)
        logits: Tensor = self.linear(self.avgpool(maps).flatten(1))
        return logits


class CifarResNet18(_ResNet):
    """backdoor-toolbox's model: a 3x3 stem and no max-pooling."""

    def __init__(self, num_classes: int = 10, width: int = 64, in_channels: int = 3) -> None:
        super().__init__(preact=False, num_classes=num_classes, width=width, in_channels=in_channels)


class CifarResNet34(CifarResNet18):
    depths = 3, 4, 6, 3


class PreActResNet18(_ResNet):
    """BackdoorBench's model. It has no normalisation after the stem or before the head."""

    def __init__(self, num_classes: int = 10, width: int = 64, in_channels: int = 3) -> None:
        super().__init__(preact=True, num_classes=num_classes, width=width, in_channels=in_channels)


def builtin_with(names: Collection[str]) -> str | None:
    """The built-in model that a checkpoint's names point to."""

    def has(layer: str) -> bool:
        return any(name.endswith(f"{layer}.weight") for name in names)

    if not (has("linear") and has("layer4.0.shortcut.0")) or has("layer3.2.conv1"):
        return None
    return "cifar-resnet18" if has("layer4.0.shortcut.1") else "preact-resnet18"
