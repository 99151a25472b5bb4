"""Seeded, stratified, disjoint parts of a calibration set."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def distinct(fingerprints: NDArray[np.uint64]) -> Indices:
    """One copy of each image: a second would let the threshold see an image that the gate was fitted on."""
    return np.sort(np.unique(fingerprints, return_index=True)[1])


def split(indices: Indices, labels: Indices, sizes: Mapping[str, int], seed: int) -> dict[str, Indices]:
    """Deals `indices` into ascending parts of the given sizes, each with its share of every class."""
    random = np.random.default_rng(seed)
    # Spread each class evenly over [0, 1); any stretch of that order is then stratified.
    places = np.empty(len(indices))
    for label in np.unique(labels[indices]):
        members = np.flatnonzero(labels[indices] == label)
        places[members] = (random.permutation(len(members)) + random.random()) / len(members)
    parts = np.split(indices[places.argsort()], np.cumsum(list(sizes.values())))
    return {name: np.sort(part) for name, part in zip(sizes, parts, strict=False)}
