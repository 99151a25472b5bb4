"""Answers for files and folders on disk, where one unreadable file costs only its own answer."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from instantforget import Prediction, Predictor
from instantforget.errors import InputError
from instantforget_calibration.data import Skipped, open_dataset

BATCH_SIZE = 32


def predict_files(
    predictor: Predictor, paths: Iterable[Path]
) -> tuple[list[tuple[str, Prediction]], list[Skipped]]:
    """Each input's name and answer, and the files that could not be read."""
    unreadable: list[Skipped] = []
    inputs = (named for path in paths for named in _inputs_at(path, predictor, unreadable))
    answers: list[tuple[str, Prediction]] = []
    while batch := list(islice(inputs, BATCH_SIZE)):
        names, prepared = zip(*batch, strict=True)
        answers += zip(names, predictor.answer(np.stack(prepared)), strict=True)
    return answers, unreadable


def _inputs_at(
    path: Path, predictor: Predictor, unreadable: list[Skipped]
) -> Iterator[tuple[str, NDArray[Any]]]:
    if not path.is_dir():
        try:
            rows = predictor.preprocessing.prepare_all(path)
        except InputError as error:
            unreadable.append(Skipped(str(path), str(error)))
        else:
            yield from (
                (f"{path}[{row}]" if len(rows) > 1 else str(path), each) for row, each in enumerate(rows)
            )
        return
    images = open_dataset(
        path, class_names=None, num_classes=predictor.bundle.manifest.num_classes, ignore_labels=True
    )
    for index, prepared in images.prepared(np.arange(len(images)), predictor.preprocessing):
        name = str(path / images.name(index))
        if isinstance(prepared, InputError):
            unreadable.append(Skipped(name, str(prepared)))
        else:
            yield name, prepared
