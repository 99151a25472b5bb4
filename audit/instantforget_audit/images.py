"""Labelled inputs held in memory, as the model's preprocessing leaves them."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from instantforget.errors import DataError
from instantforget.images import Preprocessing
from instantforget.models import Classifier
from instantforget_audit.request import AuditRequest
from instantforget_calibration.data import ImageSet, Skipped, open_dataset
from instantforget_calibration.passes import Progress, batches
from instantforget_calibration.split import Indices, split

MOST_BYTES_PER_SET = 8 << 30


@dataclass(frozen=True)
class Images:
    inputs: Tensor
    labels: Tensor
    names: list[str]
    positions: Tensor
    """Each image's index in the set that it was read from."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | Indices | slice) -> Self:
        picked = torch.arange(len(self))[rows]
        names = [self.names[row] for row in picked.tolist()]
        return type(self)(self.inputs[picked], self.labels[picked], names, self.positions[picked])

    def __add__(self, other: Self) -> Self:
        return type(self)(
            torch.cat([self.inputs, other.inputs]),
            torch.cat([self.labels, other.labels]),
            self.names + other.names,
            torch.cat([self.positions, other.positions]),
        )

    def sample(self, most: int, seed: int) -> Self:
        return self[sample_rows(self.labels.numpy(), most, seed)]


def sample_rows(labels: Indices, most: int, seed: int) -> Indices:
    """At most this many rows, with each class in its proportion."""
    return split(np.arange(len(labels)), labels, {"kept": min(most, len(labels))}, seed)["kept"]


def deal(strata: Indices, shares: Mapping[str, float], seed: int) -> dict[str, Indices]:
    """Disjoint parts of all the rows, each with its share of every stratum."""
    ends = np.round(np.cumsum([0, *shares.values()]) * len(strata)).astype(int)
    return split(np.arange(len(strata)), strata, dict(zip(shares, np.diff(ends), strict=True)), seed)


@dataclass
class Reader:
    """Reads sets into memory. An image is kept only the first time that it is met, in whichever set."""

    preprocessing: Preprocessing
    seed: int
    progress: Progress
    limit: str
    """The option that keeps a set small, for messages."""
    notes: list[str] = field(default_factory=list)
    _seen: dict[str, set[bytes]] = field(default_factory=dict)

    def read(
        self, listed: ImageSet, role: str, *, most: int, among: Indices | None = None, kind: str = "clean"
    ) -> Images:
        """A sample of the set, or of the rows `among`. Repeats are looked for within one `kind` of image."""
        preprocessing = self.preprocessing
        among = np.arange(len(listed)) if among is None else among
        rows = among[sample_rows(listed.labels[among], most, self.seed)]
        if len(rows) == most < len(listed):
            self.notes.append(f"{most:,} of the {len(listed):,} {role} images were sampled ({self.limit}).")
        each = math.prod(preprocessing.input_shape) * np.dtype(preprocessing.input_dtype).itemsize
        if len(rows) * each > MOST_BYTES_PER_SET:
            raise DataError(
                f"{len(rows):,} {role} images of this size would take more than {MOST_BYTES_PER_SET >> 30} "
                f"GiB of memory; pass {self.limit} {MOST_BYTES_PER_SET // each}"
            )
        inputs = np.empty((len(rows), *preprocessing.input_shape), preprocessing.input_dtype)
        kept: list[int] = []
        skipped: list[Skipped] = []
        seen = self._seen.setdefault(kind, set())
        stage = f"read {role} images"
        for batch in batches(
            listed, rows, preprocessing, stage=stage, progress=self.progress, skipped=skipped
        ):
            for index, item in zip(batch.indices.tolist(), batch.inputs, strict=True):
                if (digest := hashlib.sha256(item.tobytes()).digest()) not in seen:
                    seen.add(digest)
                    inputs[len(kept)] = item
                    kept.append(index)
        if skipped:
            self.notes.append(
                f"{len(skipped):,} {role} image(s) could not be read. {skipped[0].name}: {skipped[0].reason}"
            )
        if repeats := len(rows) - len(kept) - len(skipped):
            self.notes.append(f"{repeats:,} {role} image(s) repeat another image, and were left out.")
        return Images(
            torch.from_numpy(inputs[: len(kept)]),
            torch.from_numpy(listed.labels[kept]),
            [listed.name(index) for index in kept],
            torch.tensor(kept, dtype=torch.int64),
        )


class AuditSets:
    """The sets that a request names, with their labels matched to one model's classes."""

    def __init__(self, classifier: Classifier, request: AuditRequest, progress: Progress) -> None:
        self.classifier = classifier
        self.reader = Reader(classifier.preprocessing, request.seed, progress, "--max-images")
        self.read = partial(self.reader.read, most=request.max_images)

    def open(self, path: str, role: str) -> ImageSet:
        model = self.classifier
        listed = open_dataset(path, class_names=model.class_names, num_classes=model.num_classes)
        # Later sets, and the user's target, must mean the same classes by the same names.
        self.classifier = replace(model, class_names=listed.class_names)
        self.reader.notes += listed.notes
        return listed.require_labels(role)
