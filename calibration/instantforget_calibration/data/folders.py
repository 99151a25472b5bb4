"""Class folders, or one flat folder of unlabelled images."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from instantforget.errors import DataError
from instantforget.images import FORMAT_NAMES
from instantforget.signatures import SIGNATURE_BYTES, is_dicom
from instantforget_calibration.data.listing import Listing, is_image_name, of_files
from instantforget_calibration.data.parquet import read_parquet
from instantforget_calibration.data.tables import TABLE_SUFFIXES, read_table

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def read_folder(root: Path, class_names: Collection[str], *, ignore_labels: bool = False) -> Listing:
    for name in "metadata.csv", "metadata.jsonl":  # Hugging Face's layout
        if (root / name).is_file():
            return read_table(root / name, ignore_labels=ignore_labels)
    images: list[str] = []
    strays: list[str] = []
    for name in _walk(root, "", frozenset()):
        is_image = not _is_hidden(name.rpartition("/")[2]) and (is_image_name(name) or _is_scan(root / name))
        (images if is_image else strays).append(name)
    if not images:
        return _without_images(root, strays)

    folders = [name.partition("/")[0] if "/" in name else None for name in images]
    classes = {folder for folder in folders if folder is not None}
    if not ignore_labels and not classes & set(class_names):
        if len(classes) > 1 and {name.casefold() for name in classes} <= _SPLITS:
            raise DataError(
                f"{root} holds the splits {', '.join(sorted(classes))}. Give one of them, preferably one "
                "that the model was not trained on."
            )
        # Unpacking an archive often puts the class folders inside one more folder.
        if len(classes) == 1 and all(name.count("/") > 1 for name in images) and not min(classes).isdigit():
            return read_folder(root / min(classes), class_names)

    listing = of_files(root, images, folders)
    listing.passed_over = strays
    listing.empty_classes = [
        path.name
        for path in root.iterdir()
        if path.is_dir() and path.name not in classes and not _is_hidden(path.name)
    ]
    if classes and None in folders:
        listing.notes.append(
            f"{folders.count(None):,} image(s) outside the class folders count as unlabelled."
        )
    if not classes and (
        lists := [name for name in strays if name.lower().endswith((".csv", ".tsv", ".jsonl"))]
    ):
        listing.notes.append(
            f"The images count as unlabelled. If {lists[0]} labels them, give that file instead."
        )
    return listing


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    if (real := folder.resolve()) in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as entries:
        found = sorted((entry.name, entry.is_dir()) for entry in entries)
    for name, is_folder in found:
        if not is_folder:
            yield prefix + name
        elif _is_hidden(name):
            yield f"{prefix}{name}/"
        else:
            yield from _walk(folder / name, f"{prefix}{name}/", ancestors | {real})


def _is_scan(file: Path) -> bool:
    """Scanners name DICOM files by a number or a UID, with no suffix. DICOMDIR is their index."""
    if file.name.upper() == "DICOMDIR" or not file.is_file():
        return False
    with suppress(OSError), file.open("rb") as content:
        return is_dicom(content.read(SIGNATURE_BYTES))
    return False


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _without_images(root: Path, files: list[str]) -> Listing:
    shards = [root / name for name in files if name.endswith(".parquet") and not _is_hidden(Path(name).name)]
    words = {word for shard in shards for word in re.split(r"[-_./\\]", str(shard.relative_to(root)))}
    if len(splits := words & _SPLITS) > 1:
        raise DataError(
            f"{root} holds the splits {', '.join(sorted(splits))}. Give a file or folder with one."
        )
    if shards:
        return read_parquet(shards)
    lists = [name for name in files if name.lower().endswith((*TABLE_SUFFIXES, ".npz"))]
    advice = f" If {lists[0]} is the data set, give that file." if lists else ""
    raise DataError(f"{root} holds no images ({FORMAT_NAMES}).{advice}")
