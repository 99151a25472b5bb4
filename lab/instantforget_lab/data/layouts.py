"""Finds the training and the test split in the layouts that public data sets come in."""

import re
from dataclasses import replace
from pathlib import Path, PurePosixPath

from instantforget.errors import DataError
from instantforget_calibration.data.listing import Listing
from instantforget_calibration.data.opening import list_path
from instantforget_lab.data.idx import is_idx_folder, list_idx
from instantforget_lab.data.meshes import list_meshes, mesh_files
from instantforget_lab.data.sets import DataSource

TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")
SHAPES = 3000


def is_named(path: str) -> bool:
    """Whether it names a data set instead of a place on disk."""
    return path.startswith(("generated:", "torchvision:"))


def on_disk(path: str) -> Path:
    """Without the array's name that may follow an .npz file."""
    return Path(re.sub(r"(?<=\.npz):[^/]*$", "", path)).expanduser()


def check_apart(source: DataSource, out: Path) -> None:
    for text in filter(None, (source.train, source.test)):
        if out.resolve().is_relative_to(on_disk(text).resolve()):
            raise DataError(f"the output would become part of the data set {text}; put it elsewhere")


def list_splits(source: DataSource, scratch: Path) -> list[Listing]:
    """The training split and, if there is one, the test split."""
    train = str(source.train)
    if train.startswith("generated:"):
        train = str(_generate(train, scratch))
    if source.test is not None:
        return [_list(train, source.points)[0], _list(source.test, source.points)[-1]]
    if train.startswith("torchvision:") and train.count(":") == 1:
        return [*_list(f"{train}:train", None), *_list(train, None)]
    return _list(train, source.points)


def _generate(name: str, scratch: Path) -> Path:
    from instantforget_lab.data.shapes import write_shapes

    if not (asked := re.fullmatch(r"generated:shapes(?::([1-9]\d{1,4}))?", name)):
        raise DataError(f"{name} is unknown; give generated:shapes, or generated:shapes:N for 10 to 99999")
    write_shapes(scratch, int(asked[1] or SHAPES))
    return scratch


def _list(text: str, points: int | None) -> list[Listing]:
    folder = Path(text).expanduser()
    if folder.is_dir():
        if files := mesh_files(folder):
            return _meshes(folder, files, points)
        if is_idx_folder(folder):
            return [list_idx(folder, "train"), list_idx(folder, "t10k")]
        inside = {path.name.casefold(): path for path in _subfolders(folder)}
        splits = [[inside[name] for name in names if name in inside] for names in (TRAIN_NAMES, TEST_NAMES)]
        if all(splits):
            return [_list(str(found[0]), points)[0] for found in splits]
        if len(inside) == 1 and _subfolders(only := min(inside.values())) and not any(folder.glob("meta*")):
            return _list(str(only), points)  # the folder that an archive unpacks into
    return [_without_masks(list_path(text, (), False))]


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.is_dir() and not path.name.startswith((".", "__"))]


def _meshes(root: Path, files: list[Path], points: int | None) -> list[Listing]:
    if points is None:
        raise DataError(f"{root} holds meshes; say how many `points` to take from each, such as 1024")

    def listing(names: tuple[str, ...] | None) -> Listing:
        kept = [path for path in files if names is None or any(p.casefold() in names for p in path.parts)]
        folders = ([p for p in path.parent.parts if p.casefold() not in (names or ())] for path in kept)
        return list_meshes(root, kept, [parts[-1] if parts else None for parts in folders], points)

    splits = [listing(TRAIN_NAMES), listing(TEST_NAMES)]
    return [split for split in splits if split.count] or [listing(None)]


def _without_masks(listing: Listing) -> Listing:
    """The COVID-19 Radiography set keeps each picture's lung mask in CLASS/masks, beside CLASS/images."""
    rows = [row for row in range(listing.count) if PurePosixPath(listing.name(row)).parts[1:-1] != ("masks",)]
    if len(rows) == listing.count or listing.labels is None:
        return listing
    return replace(
        listing,
        count=len(rows),
        name=lambda index: listing.name(rows[index]),
        read=lambda indices: listing.read([rows[index] for index in indices]),
        labels=[listing.labels[row] for row in rows],
        notes=[*listing.notes, f"{listing.count - len(rows):,} files in masks folders were left out."],
    )
