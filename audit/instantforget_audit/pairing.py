"""Finds the clean image that each triggered image was made from."""

from collections import Counter
from collections.abc import Callable, Hashable
from pathlib import PurePosixPath

import numpy as np

from instantforget_audit.images import Images
from instantforget_calibration.data import ImageSet
from instantforget_calibration.split import Indices

STRANGERS = 16
LEAST_NEAREST = 0.8
MOST_CHECKED = 256


def twins_by_name(clean: ImageSet, triggered: ImageSet) -> Indices:
    """For each triggered image, the index of its clean twin, or -1. File endings do not count."""
    twins = np.full(len(triggered), -1)
    # The whole path, then the file's name alone: one set may number the folders that the other names.
    for spelling in lambda path: path.parent / path.stem, lambda path: path.stem:
        known = _unique_keys(clean, spelling)
        for key, index in _unique_keys(triggered, spelling).items():
            if twins[index] < 0:
                twins[index] = known.get(key, -1)
    return twins


def look_alike(clean: Images, triggered: Images, twins: Indices) -> bool:
    """Whether triggered images are nearer to their twins than to other clean images of their class.

    Two sets that were each numbered from 0 share names by accident.
    """
    rows = np.flatnonzero(twins >= 0)
    rows = rows[:: len(rows) // MOST_CHECKED + 1]
    before, after = clean.inputs[twins[rows]].flatten(1).float(), triggered.inputs[rows].flatten(1).float()
    after = after - (after - before).mean(0)  # What a trigger adds to every image says nothing.
    nearest = 0
    for image, twin in zip(after, twins[rows].tolist(), strict=True):
        strangers = (clean.labels == clean.labels[twin]).nonzero()[:STRANGERS, 0]
        distances = (clean.inputs[[twin, *strangers.tolist()]].flatten(1) - image).norm(dim=1)
        nearest += int(distances[0] <= distances.min())
    return nearest >= LEAST_NEAREST * len(rows)


def _unique_keys(images: ImageSet, spelling: Callable[[PurePosixPath], Hashable]) -> dict[Hashable, int]:
    keys = [
        (label, spelling(PurePosixPath(images.name(at)))) for at, label in enumerate(images.labels.tolist())
    ]
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}
