"""The architectures that `builtin:` names. Bundles store these names, so none may change its layers."""

from collections.abc import Callable
from functools import partial

from torch import nn

from instantforget.models import compact
from instantforget.models.cifar import CifarResNet18, CifarResNet34, PreActResNet18
from instantforget.models.pointnet import PointNet

BUILTINS: dict[str, Callable[..., nn.Module]] = {
    "cifar-resnet18": CifarResNet18,
    "preact-resnet18": PreActResNet18,
    "cifar-resnet34": CifarResNet34,
    "cifar-vgg11-bn": partial(compact.vgg, "A"),
    "cifar-vgg16-bn": partial(compact.vgg, "D"),
    "cifar-mobilenet-v2": compact.mobilenet_v2,
    "cifar-densenet121": compact.densenet121,
    "cifar-efficientnet-b0": compact.efficientnet_b0,
    "cifar-shufflenet-v2": compact.shufflenet_v2,
    "cifar-vit": compact.vision_transformer,
    "pointnet": PointNet,
}
