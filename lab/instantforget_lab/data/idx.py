"""MNIST's file format, in which Fashion-MNIST is published too."""

import gzip
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from instantforget.errors import DataError
from instantforget_calibration.data.listing import Listing
from instantforget_calibration.data.objects import read_object

UNSIGNED_BYTES = b"\0\0\x08"


def is_idx_folder(folder: Path) -> bool:
    return any(folder.glob("train-images?idx3-ubyte*"))


def list_idx(folder: Path, prefix: str) -> Listing:
    """`prefix` is `train` or `t10k`."""
    return read_object((_array(folder, f"{prefix}-images"), _array(folder, f"{prefix}-labels")))


def _array(folder: Path, name: str) -> NDArray[np.uint8]:
    if (path := min(filter(Path.is_file, folder.glob(f"{name}?idx?-ubyte*")), default=None)) is None:
        raise DataError(f"{folder} has IDX files, but none of {name}")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if not content.startswith(UNSIGNED_BYTES):
            raise ValueError("its header does not announce bytes")
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (ValueError, IndexError, EOFError, struct.error, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{path} is not a readable IDX file: {error}") from error
