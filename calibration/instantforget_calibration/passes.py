"""Runs a module over part of a data set, batch by batch."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from instantforget.engines import start_engine
from instantforget.engines.base import Engine
from instantforget.images import Preprocessing
from instantforget_calibration.data import Batch, ImageSet, Skipped, prepared_batches
from instantforget_calibration.split import Indices

Progress = Callable[[str, int, int], None]
"""Told the stage, how many of its items are done, and how many it has."""

VALUES_PER_BATCH = 2_500_000


def silent(stage: str, done: int, total: int) -> None:
    pass


def batches(
    images: ImageSet,
    indices: Indices,
    preprocessing: Preprocessing,
    *,
    stage: str,
    progress: Progress,
    skipped: list[Skipped],
) -> Iterator[Batch]:
    """Prepared inputs, in batches sized to them, with progress reported as each is used."""
    batch_size = int(np.clip(VALUES_PER_BATCH // np.prod(preprocessing.input_shape), 1, 64))
    done = 0
    progress(stage, done, len(indices))
    for batch in prepared_batches(images, indices, preprocessing, batch_size=batch_size, skipped=skipped):
        yield batch
        done += len(batch.inputs)
        progress(stage, done, len(indices))
    progress(stage, len(indices), len(indices))


class Passes:
    """A calibration set, split into named parts."""

    def __init__(
        self,
        images: ImageSet,
        parts: dict[str, Indices],
        preprocessing: Preprocessing,
        *,
        engine: str,
        progress: Progress,
    ) -> None:
        self.images = images
        self.parts = parts
        self.preprocessing = preprocessing
        self.engine = engine
        self.progress = progress
        self.skipped: list[Skipped] = []
        self.used: dict[str, int] = {}

    def start(self, module: nn.Module) -> Engine:
        return start_engine(module, self.preprocessing, self.engine)

    def run(
        self, module: nn.Module | Engine, part: str, *, stage: str | None = None
    ) -> Iterator[tuple[Sequence[Tensor], Tensor]]:
        """Yields the module's outputs and the labels (-1 for none)."""
        engine = self.start(module) if isinstance(module, nn.Module) else module
        skipped = [] if part in self.used else self.skipped  # A second pass meets the same bad files.
        self.used[part] = 0
        for batch in batches(
            self.images,
            self.parts[part],
            self.preprocessing,
            stage=stage or part,
            progress=self.progress,
            skipped=skipped,
        ):
            self.used[part] += len(batch.inputs)
            yield engine(batch.inputs), torch.from_numpy(batch.labels)
