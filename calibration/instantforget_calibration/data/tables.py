"""Lists of paths and labels: CSV and TSV as spreadsheets save them, and JSON Lines."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from instantforget.errors import DataError
from instantforget_calibration.data.listing import (
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    Listing,
    find_column,
    is_image_name,
    of_files,
)

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_JSON_SUFFIXES)
_DELIMITERS = ",;\t|"
_ROWS_SAMPLED = 30

Row = tuple[int, list[str]]


def read_table(path: Path, *, ignore_labels: bool = False) -> Listing:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f'{path} is not UTF-8 text. Save it again as "CSV UTF-8".') from error
    try:
        is_json = path.suffix.lower() in _JSON_SUFFIXES
        entries = list(_json_entries(text) if is_json else _delimited_entries(text, ignore_labels))
    except (DataError, csv.Error) as error:
        raise DataError(f"{path}: {error}") from error
    names = [name.strip().replace("\\", "/") for name, _ in entries]
    folder = _base_folder(path, names)
    listing = of_files(folder, [_as_stored(folder, name) for name in names], [label for _, label in entries])
    if not any(label not in (None, "") for _, label in entries):
        listing.notes.append(f"{path.name} has nothing under `label`, so the images count as unlabelled.")
    return listing


def _as_stored(folder: Path, name: str) -> str:
    """A Mac stores é as two characters and other systems as one, so a list may differ from the disk."""
    if name.isascii():
        return name
    spellings = name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    return next((spelling for spelling in spellings if (folder / spelling).is_file()), name)


def _base_folder(path: Path, names: Sequence[str]) -> Path:
    for folder in path.parent, Path.cwd():
        if not names or any((folder / _as_stored(folder, name)).is_file() for name in names):
            return folder
    raise DataError(
        f"None of the files in {path} exists. Paths are relative to the list's folder, so the first is "
        f"{path.parent / names[0]}."
    )


def _json_entries(text: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise DataError(
                f"line {number} is not JSON ({error}). JSON Lines has one object a line."
            ) from error
        if not isinstance(record, dict):
            raise DataError(f'line {number} is not an object like {{"path": "a.png", "label": "cat"}}.')
        texts = {key: value for key, value in record.items() if isinstance(value, str)}
        files = [key for key, value in texts.items() if is_image_name(value.strip())]
        image = find_column(files or texts, IMAGE_COLUMNS) or (files[0] if len(files) == 1 else None)
        if image is None:
            raise DataError(f'line {number} has no "path". Its keys are: {", ".join(record)}.')
        yield record[image], record.get(find_column(record, LABEL_COLUMNS))


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and not (cells[0].startswith("#") and not any(map(is_image_name, cells))):
            yield reader.line_num, cells


def _delimiter(text: str) -> str:
    """The one that sets the paths apart from their neighbours, and gives the header as many cells."""

    def fit(delimiter: str) -> tuple[bool, bool, int]:
        rows = [cells for _, cells in islice(_rows(text, delimiter), _ROWS_SAMPLED)]
        widths = [len(cells) for cells in rows if any(map(is_image_name, cells))]
        header = any(len(cells) > 1 and find_column(cells, IMAGE_COLUMNS + LABEL_COLUMNS) for cells in rows)
        return header and bool(widths), min(widths, default=0) > 1, len(widths)

    best = max(_DELIMITERS, key=fit)
    return best if fit(best)[2] else " "  # "a.png 3", as in ImageNet's lists


def _delimited_entries(text: str, ignore_labels: bool) -> Iterator[tuple[str, Any]]:
    rows = list(_rows(text, _delimiter(text)))
    start = next((at for at, (_, cells) in enumerate(rows) if any(map(is_image_name, cells))), None)
    if start is None:
        raise DataError(
            "no row names an image file. Give a column of paths such as cat/1.png, with their endings."
        )
    first = rows[start][1]
    above = [cells for _, cells in rows[:start]][::-1]
    header = next((cells for cells in above if find_column(cells, IMAGE_COLUMNS + LABEL_COLUMNS)), None)
    header = header or next((cells for cells in above if len(cells) == len(first)), [])
    files = [at for at, cell in enumerate(first) if is_image_name(cell)]
    named = find_column([name for at, name in enumerate(header) if at in files], IMAGE_COLUMNS)
    image = header.index(named) if named else files[0]
    label = None if ignore_labels else _label_column(header, first, image)

    if header:  # Rows between it and the first known ending are data too, and must not vanish.
        start -= above.index(header)
    for number, cells in rows[start:]:
        if cells == header:  # lists joined end to end
            continue
        if any(cells[len(header or first) :]):
            raise DataError(
                f"line {number} has more cells than the first row. Put quotes around such a value."
            )
        name = cells[image] if image < len(cells) else ""
        if not name or any("\n" in cell for at, cell in enumerate(cells) if at in (image, label)):
            raise DataError(f"line {number} has no path, or a quote that is never closed.")
        yield name, cells[label] if label is not None and label < len(cells) else None


def _label_column(header: list[str], first: list[str], image: int) -> int | None:
    if named := find_column(header, LABEL_COLUMNS):
        if [cell.casefold() for cell in header].count(named.casefold()) > 1:
            raise DataError(f"two columns are called {named!r}. Keep one.")
        return header.index(named)
    others = [at for at, cell in enumerate(header or first) if cell and at != image]
    if len(others) > 1:
        raise DataError(
            f"cannot tell which column holds the labels ({', '.join(header or first)}). Head it `label`, or "
            "pass --ignore-labels."
        )
    return others[0] if others else None
