"""A model's class names, as a user types them or keeps them in a file."""

import csv
import os
import re
from pathlib import Path

from instantforget.errors import DataError

_NUMBER = r'"?(\d+)(?:\.0)?"?'
_NUMBERED = re.compile(rf"{_NUMBER}\s*[,;:\t ]\s*(\S.*)"), re.compile(rf"(.*\S)\s*[,;:\t]\s*{_NUMBER}")
_HEADER = re.compile(r"(class|label|category)?[ _]?(names?|labels?|class(es)?|categor(y|ies))", re.IGNORECASE)
_FILE_SUFFIXES = ".txt", ".csv", ".tsv", ".names"
MOST_HEADER_LINES = 5


def read_class_names(text: str) -> list[str]:
    """`text` is names with commas between, or a file with one name a line, numbered or not."""
    # Path.is_file would raise on a list that is longer than any path.
    if "," in text and not os.path.isfile(text) and not text.lower().endswith(_FILE_SUFFIXES):  # noqa: PTH113
        return [name.strip() for name in text.split(",") if name.strip()]
    try:
        content = Path(text).expanduser().read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        content = "\0"
    except OSError as error:
        raise DataError(f"Cannot read the class names in {text}: {error.strerror}.") from error
    if "\0" in content:
        raise DataError(f"{text} is not UTF-8 text. Save it as UTF-8.")
    lines = [line for each in content.splitlines() if (line := each.strip(" \t,;"))]
    if len(lines) == 1:
        return [name.strip() for name in re.split("[,;\t]", lines[0])]
    if numbered := _numbered(lines, text):
        return numbered
    return [_unquoted(line) for line in lines[bool(lines and _HEADER.fullmatch(lines[0])) :]]


def _numbered(lines: list[str], source: str) -> list[str] | None:
    """In the numbers' order, if every line under a title and a header has one."""
    for pattern, (number, name) in zip(_NUMBERED, ((1, 2), (2, 1)), strict=True):
        found = [pattern.fullmatch(line) for line in lines]
        first = next((place for place, match in enumerate(found) if match), len(found))
        rows = sorted((int(match[number]), _unquoted(match[name])) for match in found if match)
        if len(rows) < 2 or first > min(len(rows), MOST_HEADER_LINES) or len(rows) < len(lines) - first:
            continue
        if first and len(re.findall("[,;\t]", lines[first - 1])) > 1:
            raise DataError(f"{source} has more than two columns. Keep each class's number and name alone.")
        numbers, names = [row[0] for row in rows], [row[1] for row in rows]
        in_a_row = numbers[0] <= 1 and numbers == list(range(numbers[0], numbers[0] + len(rows)))
        if not all(re.search("[,;:\t]", line) for line in lines[first:]):
            # With only a space after it, a number may be part of a name, as in "2 euros".
            return names if in_a_row and numbers[0] == 0 and len(set(names)) == len(names) else None
        if not in_a_row:
            raise DataError(
                f"The classes in {source} are numbered, but not once each from 0 to {len(rows) - 1}."
            )
        return names
    return None


def _unquoted(cell: str) -> str:
    return next(csv.reader([cell]))[0].strip() if re.fullmatch('".*"', cell) else cell
