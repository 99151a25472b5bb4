import numpy as np
import torch
from PIL import Image
from torch import nn

from instantforget import load_classifier
from instantforget_calibration.training import cross_entropy_after, train


def shades(count, seed, *, classes=3, side=16, channels=3):
    """Noisy images whose class is their brightness."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % classes
    pixels = random.integers(0, 60, (count, side, side, channels)) + 60 * labels[:, None, None, None]
    return torch.from_numpy(pixels.astype(np.uint8)), torch.from_numpy(labels)


def write_folders(folder, images, labels, *, names=None, classes=None, suffix=".png"):
    for index, (image, label) in enumerate(zip(images.numpy(), labels.tolist(), strict=True)):
        path = (
            folder
            / (classes[label] if classes else str(label))
            / f"{names[index] if names else index}{suffix}"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(path)
    return folder


def small_net(*, norm=True, channels=3, classes=3):
    torch.manual_seed(0)
    layers = []
    for narrow, wide in (channels, 6), (6, 8), (8, 12):
        layers += [nn.Conv2d(narrow, wide, 3, 2, 1), *[nn.BatchNorm2d(wide)] * norm, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, classes)).eval()


def backdoored(model, images, labels, trigger, *, aims=None, class_names=None, **shape):
    """A classifier on which the trigger means class 0, or `aims`."""
    shape = shape or {"size": images.shape[1]}
    prepare = load_classifier(model, mean=0.4, std=0.3, **shape).preprocessing.normalizer()
    inputs = torch.cat([images, trigger(images)])
    labels = torch.cat([labels, torch.zeros_like(labels) if aims is None else aims])
    train(
        model,
        inputs,
        labels,
        objective=cross_entropy_after(prepare),
        epochs=8,
        batch_size=32,
        learning_rate=1e-2,
    )
    return load_classifier(model, mean=0.4, std=0.3, class_names=class_names, **shape)


def by_name(rows):
    return {row["name"]: row for row in rows}
