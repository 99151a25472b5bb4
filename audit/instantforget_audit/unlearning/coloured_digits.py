"""A biased data set whose groups are known: scikit-learn's handwritten digits, each in its class's colour."""

import colorsys
import csv
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.datasets import load_digits

from instantforget_audit.images import deal

CLASSES = 10
SIZE = 32
MOST_DEGREES = 15
MOST_SHIFT = 2


def write_coloured_digits(
    folder: Path, *, train: int = 5000, test: int = 2000, conflicting: float = 0.05, seed: int = 0
) -> None:
    """Writes the class folders `train` and `test`, and their groups as `train.csv` and `test.csv`.

    The two sets are drawn from different handwriting samples. An image's group is its colour.

    Args:
        conflicting: The share of training images in another class's colour. In the test set it is half.
    """
    digits, random = load_digits(), np.random.default_rng(seed)
    sources = deal(digits.target, {"train": 2 / 3, "test": 1 / 3}, seed)
    for name, count, share in ("train", train, conflicting), ("test", test, 0.5):
        rows = [("path", "group")]
        for index in range(count):
            label, turn = index % CLASSES, index // CLASSES
            conflicts = int((turn + 1) * share) > int(turn * share)
            colour = (label + conflicts * int(random.integers(1, CLASSES))) % CLASSES
            source = random.choice(sources[name][digits.target[sources[name]] == label])
            path = folder / name / str(label) / f"{index:05}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            _draw(digits.images[source], colour, random).save(path)
            rows.append((f"{label}/{path.name}", f"colour {colour}"))
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)


def _draw(digit: np.ndarray, colour: int, random: np.random.Generator) -> Image.Image:
    across, down = random.uniform(-MOST_SHIFT, MOST_SHIFT, 2)
    grey = Image.fromarray((digit * 255 / 16).astype(np.uint8)).resize(
        (SIZE, SIZE), Image.Resampling.BILINEAR
    )
    angle = random.uniform(-MOST_DEGREES, MOST_DEGREES)
    grey = grey.rotate(angle, Image.Resampling.BILINEAR, translate=(across, down))
    background = [round(160 * value) for value in colorsys.hsv_to_rgb(colour / CLASSES, 1, 1)]
    return ImageOps.colorize(grey, tuple(background), "white")
