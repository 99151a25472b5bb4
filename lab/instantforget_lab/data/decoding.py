"""From a source to tensors, through the readers and the preprocessing that calibration uses."""

import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from instantforget.errors import DataError
from instantforget.images import Preprocessing
from instantforget_audit.images import Reader, deal
from instantforget_calibration.data import ImageSet
from instantforget_calibration.data.labels import match_labels, plain_label
from instantforget_calibration.data.listing import Listing
from instantforget_calibration.passes import Progress
from instantforget_calibration.split import Indices
from instantforget_lab.data.layouts import list_splits
from instantforget_lab.data.sets import DataSet, DataSource, Split

MOST_CLASSES = 100_000
IMAGES_FOR_STATISTICS = 2000


def decode(source: DataSource, progress: Progress) -> DataSet:
    size = source.size, source.size
    plain = Preprocessing(shape=(source.points, 3)) if source.points else Preprocessing(size=size)
    with tempfile.TemporaryDirectory() as scratch:
        listings = list_splits(source, Path(scratch))
        names = _class_names(listings[0], str(source.train))
        sets = [
            ImageSet(each, match_labels(each, names, len(names))).require_labels("lab") for each in listings
        ]
        rows = [np.arange(len(each)) for each in sets]
        if len(sets) == 1:
            shares = {"train": 1 - source.test_share, "test": source.test_share}
            sets, rows = sets * 2, list(deal(sets[0].labels, shares, 0).values())
        reader = Reader(plain, 0, progress, "--most-train or --most-test")
        train = _read(reader, sets[0], rows[0], source.most_train, "training")
        test = _read(reader, sets[1], rows[1], source.most_test, "test")
    digest = hashlib.sha256(json.dumps([names, train.inputs.shape]).encode())
    for tensor in *train, *test:
        digest.update(tensor.numpy().data)
    stated = source.model_dump(include={"mean", "std"}, exclude_none=True)
    return DataSet(
        train=train,
        test=test,
        class_names=names,
        preprocessing=plain if source.points else plain.model_copy(update=_statistics(train.inputs) | stated),
        digest=digest.hexdigest(),
        notes=tuple(dict.fromkeys([*sets[0].notes, *sets[1].notes, *reader.notes])),
    )


def _class_names(listing: Listing, where: str) -> tuple[str, ...]:
    """Those that the data states; else its indices; else its names, sorted as `ImageFolder` does."""
    given = {plain_label(label) for label in (() if listing.labels is None else listing.labels)}
    labels = {str(label) for label in given - {None}}
    if len(labels) < 2:
        raise DataError(f"training needs labels of two classes or more, and {where} has {len(labels)}")
    if listing.classes:
        return tuple(listing.classes)
    if all(map(str.isdecimal, labels)) and (highest := max(map(int, labels))) < MOST_CLASSES:
        return tuple(map(str, range(highest + 1)))
    return tuple(sorted(labels))


def _read(reader: Reader, listed: ImageSet, rows: Indices, most: int | None, role: str) -> Split:
    images = reader.read(listed, role, most=most or len(listed), among=rows)
    if not len(images):
        raise DataError(f"the {role} split is empty, or only repeats the training split")
    return Split(images.inputs, images.labels)


def _statistics(images: Tensor) -> dict[str, tuple[float, ...]]:
    """Rounded, so that they can be typed as flags."""
    pixels = images[:: len(images) // IMAGES_FOR_STATISTICS + 1].reshape(-1, 3) / 255
    std, mean = torch.std_mean(pixels, 0)
    return {
        "mean": tuple(round(value, 3) for value in mean.tolist()),
        "std": tuple(max(round(value, 3), 0.01) for value in std.tolist()),
    }
