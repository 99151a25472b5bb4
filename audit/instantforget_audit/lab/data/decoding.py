"""From a source to tensors, through the readers and the preprocessing that calibration uses."""

import hashlib
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from instantforget.errors import DataError
from instantforget.images import Preprocessing
from instantforget_audit.images import MOST_BYTES_PER_SET, deal, sample_rows
from instantforget_audit.lab.data.layouts import list_splits
from instantforget_audit.lab.data.sets import DataSet, DataSource, Split
from instantforget_calibration.data import ImageSet, Skipped
from instantforget_calibration.data.labels import match_labels, plain_label
from instantforget_calibration.data.listing import Listing
from instantforget_calibration.passes import Progress, batches
from instantforget_calibration.split import Indices

MOST_CLASSES = 100_000
IMAGES_FOR_STATISTICS = 2000


def decode(source: DataSource, progress: Progress) -> DataSet:
    size = source.size, source.size
    plain = Preprocessing(shape=(source.points, 3)) if source.points else Preprocessing(size=size)
    with tempfile.TemporaryDirectory() as scratch:
        listings = list_splits(source, Path(scratch))
        names = _class_names(listings[0], str(source.train))
        sets = [_labelled(listing, names) for listing in listings]
        rows = [np.arange(len(each)) for each in sets]
        if len(sets) == 1:
            shares = {"train": 1 - source.test_share, "test": source.test_share}
            sets, rows = sets * 2, list(deal(sets[0].labels, shares, 0).values())
        reader = _Reader(plain, progress)
        train = reader.read(sets[0], rows[0], source.most_train, "training")
        test = reader.read(sets[1], rows[1], source.most_test, "test")
    digest = hashlib.sha256(json.dumps([names, train.inputs.shape]).encode())
    for tensor in *train, *test:
        digest.update(tensor.numpy().data)
    return DataSet(
        train=train,
        test=test,
        class_names=names,
        preprocessing=plain if source.points else plain.model_copy(update=_statistics(train.inputs)),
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


def _labelled(listing: Listing, names: Sequence[str]) -> ImageSet:
    images = ImageSet(listing, match_labels(listing, names, len(names)))
    if (images.labels < 0).any():
        unlabelled = images.name(int(images.labels.argmin()))
        raise DataError(f"the lab needs each input's class, and {unlabelled} has none of the training set's")
    return images


class _Reader:
    """Keeps an input only the first time that it is met: public sets repeat training images in the test."""

    def __init__(self, preprocessing: Preprocessing, progress: Progress) -> None:
        self.preprocessing, self.progress = preprocessing, progress
        self.notes: list[str] = []
        self._seen: set[bytes] = set()

    def read(self, images: ImageSet, rows: Indices, most: int | None, role: str) -> Split:
        rows = rows[sample_rows(images.labels[rows], most or len(rows), 0)]
        shape, dtype = self.preprocessing.input_shape, self.preprocessing.input_dtype
        if len(rows) > (limit := MOST_BYTES_PER_SET // np.empty(shape, dtype).nbytes):
            raise DataError(
                f"{len(rows):,} {role} inputs of this size would take over {MOST_BYTES_PER_SET >> 30} GiB of "
                f"memory; lower the size, or keep to {limit} with `most_train` and `most_test`"
            )
        inputs = np.empty((len(rows), *shape), dtype)
        kept: list[int] = []
        skipped: list[Skipped] = []
        stage = f"read the {role} split"
        for batch in batches(
            images, rows, self.preprocessing, stage=stage, progress=self.progress, skipped=skipped
        ):
            for index, item in zip(batch.indices.tolist(), batch.inputs, strict=True):
                if (digest := hashlib.sha256(item.tobytes()).digest()) not in self._seen:
                    self._seen.add(digest)
                    inputs[len(kept)] = item
                    kept.append(index)
        if skipped:
            first = skipped[0]
            self.notes.append(f"{len(skipped):,} {role} file(s) are unreadable. {first.name}: {first.reason}")
        if repeats := len(rows) - len(kept) - len(skipped):
            self.notes.append(f"{repeats:,} {role} input(s) repeat another, and were left out.")
        if not kept:
            raise DataError(f"the {role} split is empty, or only repeats the training split")
        return Split(torch.from_numpy(inputs[: len(kept)]), torch.from_numpy(images.labels[kept]))


def _statistics(images: Tensor) -> dict[str, tuple[float, ...]]:
    """Rounded, so that they can be typed as flags."""
    pixels = images[:: len(images) // IMAGES_FOR_STATISTICS + 1].reshape(-1, 3) / 255
    std, mean = torch.std_mean(pixels, 0)
    return {
        "mean": tuple(round(value, 3) for value in mean.tolist()),
        "std": tuple(max(round(value, 3), 0.01) for value in std.tolist()),
    }
