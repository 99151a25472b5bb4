"""Answers for files and folders on disk, as they come. One unreadable file costs only its own answer."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instantforget import Prediction, Predictor
from instantforget.errors import InputError
from instantforget_calibration.data import ImageSet, open_dataset
from instantforget_calibration.passes import Progress, silent

BATCH_SIZE = 32

Prepared = tuple[str, NDArray[Any] | InputError]


def predict_files(
    predictor: Predictor,
    paths: Iterable[Path],
    *,
    is_done: Callable[[str], bool] = lambda name: False,
    progress: Progress = silent,
) -> Iterator[tuple[str, Prediction | InputError]]:
    """Each input's name, in order, with its answer or why it could not be read."""
    classes = predictor.bundle.manifest.num_classes
    listed = partial(open_dataset, class_names=None, num_classes=classes, ignore_labels=True)
    sources = [(path, listed(path) if path.is_dir() else None) for path in paths]
    total, done = sum(1 if images is None else len(images) for _, images in sources), 0

    def inputs() -> Iterator[Prepared]:
        nonlocal done
        for path, images in sources:
            if images is None:
                done += 1
                yield from (each for each in _in_file(path, predictor) if not is_done(each[0]))
                continue
            left = [index for index in range(len(images)) if not is_done(_name(path, images, index))]
            done += len(images) - len(left)
            for index, prepared in images.prepared(left, predictor.preprocessing):
                done += 1
                yield _name(path, images, index), prepared

    waiting = inputs()
    while batch := list(islice(waiting, BATCH_SIZE)):
        readable = [prepared for _, prepared in batch if not isinstance(prepared, InputError)]
        answers = iter(predictor.answer(np.stack(readable)) if readable else ())
        yield from ((name, each if isinstance(each, InputError) else next(answers)) for name, each in batch)
        progress("predicting", done, total)


def _name(folder: Path, images: ImageSet, index: int) -> str:
    return str(folder / images.name(index))


def _in_file(path: Path, predictor: Predictor) -> list[Prepared]:
    try:
        rows = predictor.preprocessing.prepare_all(path)
    except InputError as error:
        return [(str(path), error)]
    return [(f"{path}[{row}]" if len(rows) > 1 else str(path), each) for row, each in enumerate(rows)]
