"""torchvision's and timm's architectures, adapted to small images such as CIFAR-10's.

`width` is in 64ths of the published number of channels, as it is for the ResNets. `stride` is the first
layer's: at 1, a 32-pixel image ends as a map of 4x4, or 1x1 in a VGG.
"""

from collections import OrderedDict

from torch import nn

FULL_WIDTH = 64


def vgg(plan: str, num_classes: int = 10, width: int = FULL_WIDTH, in_channels: int = 3) -> nn.Module:
    """`plan` is the VGG paper's letter: A has 11 layers and D has 16. One linear layer is the head."""
    from torchvision.models.vgg import cfgs, make_layers

    steps = [step if step == "M" else _scaled(step, width) for step in cfgs[plan]]
    layers = OrderedDict(
        features=make_layers(steps, batch_norm=True),
        avgpool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        classifier=nn.Linear(steps[-2], num_classes),
    )
    return _with_stem(nn.Sequential(layers), "features.0", in_channels, 1)


def mobilenet_v2(
    num_classes: int = 10, width: int = FULL_WIDTH, in_channels: int = 3, stride: int = 1
) -> nn.Module:
    from torchvision.models import MobileNetV2

    model = MobileNetV2(num_classes, width_mult=width / FULL_WIDTH)
    model.get_submodule("features.2.conv.1.0").stride = (1, 1)
    return _with_stem(model, "features.0.0", in_channels, stride)


def efficientnet_b0(
    num_classes: int = 10, width: int = FULL_WIDTH, in_channels: int = 3, stride: int = 1
) -> nn.Module:
    from torchvision.models.efficientnet import EfficientNet, MBConvConfig

    # Expansion, kernel, stride, channels in and out, blocks.
    stages = (
        (1, 3, 1, 32, 16, 1),
        (6, 3, 1, 16, 24, 2),
        (6, 5, 2, 24, 40, 2),
        (6, 3, 2, 40, 80, 3),
        (6, 5, 1, 80, 112, 3),
        (6, 5, 2, 112, 192, 4),
        (6, 3, 1, 192, 320, 1),
    )
    blocks = [MBConvConfig(*stage, width_mult=width / FULL_WIDTH) for stage in stages]
    model = EfficientNet(blocks, dropout=0.2, num_classes=num_classes)
    return _with_stem(model, "features.0.0", in_channels, stride)


def densenet121(
    num_classes: int = 10, width: int = FULL_WIDTH, in_channels: int = 3, stride: int = 1
) -> nn.Module:
    from torchvision.models import DenseNet

    model = DenseNet(_scaled(32, width), num_init_features=width, num_classes=num_classes)
    model.features.pool0 = nn.Identity()
    return _with_stem(model, "features.conv0", in_channels, stride)


def shufflenet_v2(
    num_classes: int = 10, width: int = FULL_WIDTH, in_channels: int = 3, stride: int = 1
) -> nn.Module:
    from torchvision.models import ShuffleNetV2

    channels = [2 * _scaled(half, width) for half in (12, 58, 116, 232, 512)]
    model = ShuffleNetV2([4, 8, 4], channels, num_classes)
    model.maxpool = nn.Identity()
    return _with_stem(model, "conv1.0", in_channels, stride)


def vision_transformer(
    num_classes: int = 10, width: int = FULL_WIDTH, in_channels: int = 3, size: int = 32
) -> nn.Module:
    """Six blocks over 8x8 patches of a square image."""
    from timm.models.vision_transformer import VisionTransformer

    return VisionTransformer(
        size, size // 8, in_channels, num_classes, embed_dim=4 * width, depth=6, num_heads=4, mlp_ratio=2
    )


def _scaled(channels: int, width: int) -> int:
    return max(1, channels * width // FULL_WIDTH)


def _with_stem(model: nn.Module, name: str, in_channels: int, stride: int) -> nn.Module:
    outputs = len(model.get_parameter(f"{name}.weight"))
    model.set_submodule(name, nn.Conv2d(in_channels, outputs, 3, stride, padding=1, bias=False))
    return model
