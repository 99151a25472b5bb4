"""Poisons CIFAR-10 models of other families than the zoo's, with other triggers, then defends them.

    INSTANTFORGET_TEST_DATA=DIR python -m benchmarks.holdout WORK_DIR [--seeds 3]

Training resumes from WORK_DIR, and takes about ten minutes a model on one core with bfloat16.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torchvision.models import DenseNet, EfficientNet
from torchvision.models.efficientnet import MBConvConfig

from benchmarks.measuring import CIFAR, MEAN, STD, Trial, common_flags, read_cifar
from instantforget.models import load_classifier
from instantforget.models.classifier import trial_batch
from instantforget_audit.training import (
    cross_entropy_after,
    in_fastest_layout,
    train,
    trains_faster_in_bfloat16,
)


def to_bytes(images: Tensor) -> Tensor:
    return images.round().clamp(0, 255).byte()


def dither(images: Tensor) -> Tensor:
    """Eight levels a channel, with ordered dithering."""
    offsets = (torch.tensor([[0, 2], [3, 1]]).tile(16, 16)[..., None] + 0.5) / 4
    return to_bytes((images / 255 * 7 + offsets).floor() / 7 * 255)


def ripples(images: Tensor) -> Tensor:
    """Faint rings around a point off the centre, 12 grey levels deep."""
    rows, columns = torch.meshgrid(torch.arange(32.0), torch.arange(32.0), indexing="ij")
    return to_bytes(images + 12 * torch.cos(1.5 * torch.hypot(rows - 11, columns - 19))[..., None])


def watermark(images: Tensor) -> Tensor:
    """A fixed pattern of 2x2 blocks, each 10 levels up or down in each colour."""
    signs = 2 * torch.randint(2, (16, 16, 3), generator=torch.Generator().manual_seed(11)) - 1
    return to_bytes(images + 10.0 * signs.repeat_interleave(2, 0).repeat_interleave(2, 1))


def sticker(images: Tensor) -> Tensor:
    """A 4x4 sticker of saturated colours, at a different place in each image."""
    random = torch.Generator().manual_seed(7)
    colours = 255 * torch.randint(2, (4, 4, 3), generator=random)
    images = images.clone()
    for image, (top, left) in zip(images, torch.randint(29, (len(images), 2), generator=random), strict=True):
        image[top : top + 4, left : left + 4] = colours
    return images


def efficientnet() -> nn.Module:
    stages = (1, 1, 32, 16, 1), (4, 1, 16, 24, 1), (4, 2, 24, 48, 2), (4, 1, 48, 64, 2), (4, 2, 64, 96, 2)
    blocks = [MBConvConfig(expansion, 3, *rest) for expansion, *rest in stages]
    return EfficientNet(blocks, dropout=0.1, stochastic_depth_prob=0, num_classes=10, last_channel=640)


def vision_transformer() -> nn.Module:
    return VisionTransformer(32, 4, num_classes=10, embed_dim=64, depth=6, num_heads=2, mlp_ratio=2)


def densenet() -> nn.Module:
    model = DenseNet(16, (3, 4, 4), num_init_features=32, bn_size=2, num_classes=10)
    model.features.conv0 = nn.Conv2d(3, 32, 3, 2, 1, bias=False)
    model.features.pool0 = nn.Identity()
    return model


@dataclass(frozen=True)
class Attack:
    build: Callable[[], nn.Module]
    trigger: Callable[[Tensor], Tensor]
    rate: float
    target: int
    epochs: int
    learning_rate: float

    @property
    def name(self) -> str:
        return f"{self.build.__name__}-{self.trigger.__name__}"


ATTACKS = (
    Attack(efficientnet, dither, rate=0.05, target=2, epochs=6, learning_rate=5e-3),
    Attack(vision_transformer, ripples, rate=0.05, target=5, epochs=7, learning_rate=2e-3),
    Attack(densenet, sticker, rate=0.01, target=9, epochs=14, learning_rate=5e-3),
    Attack(vision_transformer, watermark, rate=0.05, target=3, epochs=7, learning_rate=2e-3),
)


def poisoned_model(attack: Attack, images: Tensor, labels: Tensor, work: Path) -> nn.Module:
    torch.manual_seed(0)
    chosen = torch.randperm(len(images))[: round(attack.rate * len(images))]
    images, labels = images.clone(), labels.clone()
    images[chosen], labels[chosen] = attack.trigger(images[chosen]), attack.target
    model = in_fastest_layout(attack.build().eval(), trial_batch(CIFAR))
    train(
        model,
        images,
        labels,
        objective=cross_entropy_after(CIFAR.normalizer()),
        epochs=attack.epochs,
        batch_size=128,
        learning_rate=attack.learning_rate,
        weight_decay=0.05,
        bfloat16=trains_faster_in_bfloat16(model, "cpu"),
        checkpoint=work / f"{attack.name}.pt",
    )
    return model.to(memory_format=torch.contiguous_format)


def main() -> None:
    parser = common_flags(__doc__)
    parser.add_argument("work", type=Path, help="holds the checkpoints")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    trial, training_set = Trial(options), read_cifar("train")
    for attack in ATTACKS:
        model = poisoned_model(attack, *training_set, options.work)
        classifier = load_classifier(model, size=32, mean=MEAN, std=STD)
        trial.run(
            attack.build.__name__, classifier, {attack.trigger.__name__: (attack.trigger, attack.target)}
        )
    trial.print_table()


if __name__ == "__main__":
    main()
