"""Telling the forms of data set apart."""

import os
from collections.abc import Sequence
from pathlib import Path

from instantforget.errors import DataError
from instantforget_calibration.data.archives import read_npy, read_npz
from instantforget_calibration.data.folders import read_folder
from instantforget_calibration.data.image_set import ImageSet
from instantforget_calibration.data.labels import match_labels
from instantforget_calibration.data.listing import Listing, is_image_name, of_files
from instantforget_calibration.data.objects import read_object, read_torchvision
from instantforget_calibration.data.parquet import read_parquet
from instantforget_calibration.data.tables import TABLE_SUFFIXES, read_table


def open_dataset(
    data: object, *, class_names: Sequence[str] | None, num_classes: int, ignore_labels: bool = False
) -> ImageSet:
    """List a data set and match its labels to the model's classes. No image is kept in memory.

    Args:
        data: A folder; a CSV, TSV, JSON Lines, Parquet, .npz or image file; `torchvision:NAME`; a Dataset; or
            an iterable of images or of (image, label).
        class_names: The model's, in order, if it has any.
        ignore_labels: Treat every image as unlabelled, for labels that belong to another task.
    """
    if isinstance(data, str | os.PathLike):
        try:
            listing = list_path(os.fspath(data), class_names or (), ignore_labels)
        except OSError as error:
            raise DataError(f"Cannot read {error.filename or data}: {error.strerror or error}.") from error
    else:
        listing = read_object(data)
    if not listing.count:
        raise DataError(f"{data if isinstance(data, str | os.PathLike) else 'The data set'} holds no images.")
    if ignore_labels:
        listing.labels, listing.classes, listing.notes = None, None, []
    return ImageSet(listing, match_labels(listing, class_names, num_classes))


def list_path(text: str, class_names: Sequence[str], ignore_labels: bool) -> Listing:
    if text.startswith("torchvision:"):
        return read_torchvision(text.removeprefix("torchvision:"))
    archive, marker, key = text.rpartition(".npz:")
    path = Path(f"{archive}.npz" if marker else text).expanduser()
    if not text or not path.exists():
        raise DataError(f"The data set {text!r} does not exist.")
    suffix = path.suffix.lower()
    if path.is_dir():
        return read_folder(path, class_names, ignore_labels=ignore_labels)
    if suffix in TABLE_SUFFIXES:
        return read_table(path, ignore_labels=ignore_labels)
    if suffix in (".parquet", ".pq"):
        return read_parquet([path])
    if suffix == ".npz":
        return read_npz(path, key if marker else None, ignore_labels=ignore_labels)
    if suffix == ".npy":
        return read_npy(path)
    if is_image_name(path.name):
        return of_files(path.parent, [path.name], None)
    advice = {".xlsx": 'Save it as "CSV UTF-8".', ".xls": 'Save it as "CSV UTF-8".'} | dict.fromkeys(
        (".zip", ".tar", ".gz", ".tgz"), "Unpack it first."
    )
    raise DataError(
        f"{path} is not a data set that can be read. "
        + advice.get(suffix, "Give a folder, or a .csv, .tsv, .jsonl, .parquet, .npz or .npy file.")
    )
