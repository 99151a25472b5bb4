"""Group labels: the value of the shortcut, such as a place or a colour, in each image."""

import csv
import io
from pathlib import Path

from instantforget.errors import DataError
from instantforget_audit.images import Images
from instantforget_calibration.data import ImageSet
from instantforget_calibration.data.listing import IMAGE_COLUMNS, find_column


def read_groups(path: str, listed: ImageSet, images: Images) -> list[str]:
    """The group of each of `images`, from a table with a `group` column.

    Rows are matched by a `path` column. Without one there must be a row for each image, in the set's order.
    """
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig").strip()
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        table = csv.DictReader(io.StringIO(text), delimiter=delimiter, restval="", skipinitialspace=True)
        columns, rows = table.fieldnames or (), list(table)
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise DataError(f"cannot read {path} as a CSV file in UTF-8: {error}") from error
    if (group := find_column(columns, ["group"])) is None:
        raise DataError(f"{path} has no column headed `group`")
    if name := find_column(columns, IMAGE_COLUMNS):
        by_name = {row[name].strip().replace("\\", "/"): row[group] for row in rows}
        groups = [by_name.get(image, "").strip() for image in images.names]
    elif len(rows) == len(listed):
        groups = [rows[position][group].strip() for position in images.positions.tolist()]
    else:
        raise DataError(f"{path} has {len(rows):,} rows for {len(listed):,} images, and no `path` column")
    if "" in groups:
        raise DataError(f"{path} gives no group for {images.names[groups.index('')]}")
    return groups
