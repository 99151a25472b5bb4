"""Finds the clean image that each triggered image was made from."""

from collections import Counter
from collections.abc import Callable, Hashable
from pathlib import PurePosixPath

import numpy as np
import torch
from torch import Tensor

from instantforget_calibration.data import ImageSet
from instantforget_calibration.split import Indices

# True twins leave a small part of the variation that strangers of one class do; chance leaves all of it.
MOST_VARIATION = 0.7
MOST_CHECKED = 256


def twins_by_name(clean: ImageSet, triggered: ImageSet) -> Indices:
    """For each triggered image, the index of its clean twin, or -1. File endings do not count."""
    twins = np.full(len(triggered), -1)
    # The whole path first, then the file's name alone, since one set may number the folders that the other names.
    for spelling in lambda path: path.parent / path.stem, lambda path: path.stem:
        known = _unique_keys(clean, spelling)
        for key, index in _unique_keys(triggered, spelling).items():
            if twins[index] < 0:
                twins[index] = known.get(key, -1)
    return twins


def look_alike(clean: Tensor, triggered: Tensor, labels: Tensor) -> bool:
    """Two sets that were each numbered from 0 share names by accident."""
    rows = labels.argsort(stable=True)[:: max(1, len(labels) // MOST_CHECKED)]
    if len(rows) < 3:
        return False
    before, after = clean[rows].flatten(1).float(), triggered[rows].flatten(1).float()
    own, strangers = (after - before).var(0).sum(), (after - torch.roll(before, 1, 0)).var(0).sum()
    return bool(own < MOST_VARIATION * strangers)


def _unique_keys(images: ImageSet, spelling: Callable[[PurePosixPath], Hashable]) -> dict[Hashable, int]:
    keys = [
        (label, spelling(PurePosixPath(images.name(at)))) for at, label in enumerate(images.labels.tolist())
    ]
    counts = Counter(keys)
    return {key: index for index, key in enumerate(keys) if counts[key] == 1}
