"""Runs a module over part of a data set, batch by batch."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from instantforget.engines import MOST_LANES, Engine, Program
from instantforget.engines.choice import Check
from instantforget.errors import InputError
from instantforget.images import Preprocessing
from instantforget.models import Classifier
from instantforget.models.classifier import trial_batch
from instantforget_calibration.data import Batch, ImageSet, Skipped, prepared_batches
from instantforget_calibration.data.image_set import fingerprint
from instantforget_calibration.split import Indices

Progress = Callable[[str, int, int], None]
"""Told the stage, how many of its items are done, and how many it has."""

VALUES_PER_BATCH = 2_500_000
# Eager torch does this many operations in about the time that compiling takes.
SMALL_JOB = 2e11


def silent(stage: str, done: int, total: int) -> None:
    pass


def suitable_engine(name: str, models: Sequence[Classifier], images: int) -> str:
    """`auto` compiles only a job that will repay it. On a GPU, float16 could overflow, to gain seconds."""
    if name != "auto":
        return name
    if torch.cuda.is_available():
        return "eager"
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        for model in models:
            model.module(trial := trial_batch(model.preprocessing))
    return "eager" if 0 < counter.get_total_flops() / len(trial) * images < SMALL_JOB else name


def batch_size(preprocessing: Preprocessing) -> int:
    return int(np.clip(VALUES_PER_BATCH // np.prod(preprocessing.input_shape), 1, 64))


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
    done, size = 0, batch_size(preprocessing)
    progress(stage, done, len(indices))
    for batch in prepared_batches(images, indices, preprocessing, batch_size=size, skipped=skipped):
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
        self.duplicates: set[int] = set()
        """Images that the model sees as it saw an earlier one, such as a picture in two lossless formats."""
        self._first_with: dict[int | None, int] = {}

    def start(self, module: nn.Module, check: Check | None = None) -> Engine:
        """The fastest engine that agrees with eager torch, and passes `check`."""
        program = Program(lambda: module, self.preprocessing)

        def both(engine: Engine) -> None:
            program.check_against_eager(engine)
            if check:
                check(engine)

        return program.start(self.engine, both, threads=torch.get_num_threads(), lanes=MOST_LANES)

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
            if new := self._new_rows(batch):
                self.used[part] += len(new)
                yield engine(batch.inputs[new]), torch.from_numpy(batch.labels[new])

    def sample(self, part: str, count: int, *, seed: int) -> NDArray[Any]:
        """Up to `count` prepared inputs, drawn at random. The part has a readable one."""
        order = np.random.default_rng(seed).permutation(self.parts[part])
        inputs: list[NDArray[Any]] = []
        while len(inputs) < count and len(order):
            chosen, order = np.split(order, [count - len(inputs)])
            found = dict(self.images.prepared(chosen, self.preprocessing))
            inputs += [item for index in chosen if not isinstance(item := found[index], InputError)]
        return np.stack(inputs)

    def _new_rows(self, batch: Batch) -> list[int]:
        new = []
        for row, index in enumerate(batch.indices.tolist()):
            if self._first_with.setdefault(fingerprint(batch.inputs[row]), index) == index:
                new.append(row)
            else:
                self.duplicates.add(index)
        return new
