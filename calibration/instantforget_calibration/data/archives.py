""".npz and .npy files of many inputs, read a row at a time and never unpickled."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from instantforget.errors import DataError, InputError
from instantforget.images import read_npy_header
from instantforget_calibration.data.listing import (
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    Listing,
    find_column,
    row_name,
)


def read_npy(path: Path) -> Listing:
    return Listing(_shape(path, None)[0], row_name, partial(_rows, path, None))


def read_npz(path: Path, key: str | None, *, ignore_labels: bool) -> Listing:
    with _explained(path), np.load(path, allow_pickle=False) as archive:
        keys: list[str] = archive.files
        key = key or _image_key(path, keys)
        if key not in keys:
            raise DataError(f"{path} has no array {key!r}. It has: {', '.join(keys)}.")
        count = _shape(path, key)[0]
        listing = Listing(count, row_name, partial(_rows, path, key))
        label = None if ignore_labels else _label_key(key, keys)
        if label is not None:
            if (labels := archive[label]).shape[:1] != (count,):
                raise DataError(
                    f"{path} has {count:,} images in {key}, but {label} has shape {labels.shape}."
                )
            listing.labels = labels.tolist()
            if classes := find_column(keys, ("classnames", "classes", "labelnames")):
                listing.classes = archive[classes].astype(str).tolist()
        elif len(keys) > 1 and not ignore_labels:
            listing.notes.append(
                f"No array is called labels ({', '.join(keys)}), so the images count as unlabelled."
            )
    return listing


def _image_key(path: Path, keys: list[str]) -> str:
    if named := find_column(keys, IMAGE_COLUMNS):
        return named
    stacks = [key for key in keys if len(_header(path, key)[0]) > 2] or keys
    if len(stacks) != 1:
        example = f"{path}:{stacks[-1]}" if stacks else "images"
        raise DataError(f"{path} holds the arrays {', '.join(keys)}. Name the images, as in {example}.")
    return stacks[0]


def _label_key(image_key: str, keys: list[str]) -> str | None:
    """x_test goes with y_test, val_images with val_labels, and arr_0 with arr_1."""
    swaps = (r"(?<![a-z])x(?![a-z])", "y"), ("images|imgs|data", "labels"), ("^arr_0$", "arr_1")
    partners = [re.sub(pattern, partner, image_key.lower()) for pattern, partner in swaps]
    others = [key for key in keys if key != image_key]
    return next((key for key in others if key.lower() in partners), None) or find_column(
        others, LABEL_COLUMNS
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        InputError,
        ValueError,
        TypeError,
        KeyError,
        EOFError,
        OSError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        # NumPy's own message for pickles advises allowing them.
        cause = (
            "it is damaged or holds pickled objects, which are never loaded"
            if "pickle" in str(error)
            else error
        )
        raise DataError(f"Cannot read {path} as NumPy arrays: {cause}.") from error


@contextmanager
def _stream(path: Path, key: str | None) -> Iterator[IO[bytes]]:
    with _explained(path):
        if key is None:
            with path.open("rb") as file:
                yield file
        else:
            with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
                yield member


def _header(path: Path, key: str | None) -> tuple[tuple[int, ...], bool, np.dtype]:
    with _stream(path, key) as stream:
        return read_npy_header(stream)


def _shape(path: Path, key: str | None) -> tuple[int, ...]:
    shape, _, dtype = _header(path, key)
    if len(shape) < 2 or dtype.kind not in "fiub":
        raise DataError(f"{path} holds {dtype.name} of shape {shape}, not numbers with one input a row.")
    return shape


def _rows(path: Path, key: str | None, indices: Sequence[int]) -> Iterator[np.ndarray]:
    with _stream(path, key) as stream:
        shape, fortran_order, dtype = read_npy_header(stream)
        if fortran_order:  # Its rows are interleaved, so they cannot be streamed.
            whole = np.frombuffer(stream.read(), dtype).reshape(shape, order="F")
            yield from (whole[index] for index in indices)
            return
        start, row_bytes = stream.tell(), math.prod(shape[1:]) * dtype.itemsize
        for index in indices:
            stream.seek(start + index * row_bytes)
            yield np.frombuffer(stream.read(row_bytes), dtype).reshape(shape[1:])
