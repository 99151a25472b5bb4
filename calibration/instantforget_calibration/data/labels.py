"""Matching a data set's labels to a model's classes. Nothing is ever renumbered to fit."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from instantforget.errors import DataError
from instantforget_calibration.data.listing import Listing

UNLABELLED = -1
_NUMBER = re.compile(r"[+-]?\d{1,18}(\.\d+|,0{1,2})?([eE]\+?\d\d?)?")
_MISSING = {"nan", "na", "n/a", "#n/a", "null", "none"}
_WORDNET_ID = re.compile(r"n\d{8}")
_OR_IGNORE = "or pass --ignore-labels"


@dataclass(frozen=True)
class Matched:
    labels: np.ndarray
    class_names: tuple[str, ...] | None
    note: str | None = None


def plain_label(label: Any) -> int | str | None:
    """A name, an index or None, from a cell, a NumPy or torch scalar, or a one-hot row."""
    if hasattr(label, "tolist"):
        label = label.tolist()
    if isinstance(label, list | tuple) and len(label) == 1:
        label = label[0]
    if isinstance(label, list | tuple) and label.count(1) == 1 and label.count(0) == len(label) - 1:
        return label.index(1)
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, str):
        return None if label.strip() in ("", "-1") else label.strip()
    if label is None or label != label or label == UNLABELLED:
        return None
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    raise DataError(
        f"The label {label!r:.60} is not a class name or index. Give one class an image, {_OR_IGNORE}."
    )


def match_labels(listing: Listing, class_names: Sequence[str] | None, num_classes: int) -> Matched:
    names = None if class_names is None else tuple(class_names)
    given = [] if listing.labels is None else [plain_label(label) for label in listing.labels]
    if listing.classes and all(not isinstance(label, str) for label in given):
        classes = tuple(listing.classes)
        _check_range(
            {label: label for label in given if isinstance(label, int)}, len(classes), "the data set"
        )
        if names is None and len(classes) == num_classes:
            names = classes
        if names != classes:
            given = [classes[label] if isinstance(label, int) else None for label in given]
    distinct = [label for label in dict.fromkeys(given) if label is not None]
    unlabelled = np.full(listing.count, UNLABELLED, np.int64)
    if not distinct:
        return Matched(unlabelled, names)

    index = _by_name(distinct, names) if names else {}
    numbers = {label: number for label in distinct if (number := _whole_number(label)) is not None}
    words = [label for label in distinct if label not in numbers and str(label).casefold() not in _MISSING]
    if names and (named := _numbers_as_names(numbers, names, listing, given)):
        index = dict.fromkeys(set(distinct) - set(words), UNLABELLED) | named | index
    if len(index) < len(distinct) and numbers and not words:
        _check_range(numbers, num_classes, "the model")
        index = dict.fromkeys(distinct, UNLABELLED) | numbers
    elif len(index) < len(distinct) and len(numbers) > len(words) and not numbers.keys() <= index.keys():
        raise DataError(
            f"The labels are class indices, except {_some(words)} (first: "
            f"{listing.name(given.index(words[0]))}). Correct those; or, if all are names, list them with "
            f"--class-names; {_OR_IGNORE}."
        )
    elif names is None:
        names = _own_order(distinct, listing, num_classes)
        index = {label: names.index(str(label)) for label in distinct}
    elif not index and len(distinct) < num_classes and len(listing.classes or ()) != num_classes:
        note = (
            f"None of the labels ({_some(distinct)}) is a class of the model, so the images count as "
            "unlabelled and the model's accuracy is not checked."
        )
        return Matched(unlabelled, names, note)
    elif unknown := [label for label in distinct if label not in index]:
        raise DataError(
            f"The model has no class called {_some(unknown)} (first: "
            f"{listing.name(given.index(unknown[0]))}). Its classes are {_some(names, 12)}. Rename them, "
            f"use class indices, {_OR_IGNORE}."
        )
    return Matched(
        np.array([UNLABELLED if label is None else index[label] for label in given], np.int64), names
    )


def _numbers_as_names(
    numbers: dict[int | str, int], names: Sequence[str], listing: Listing, given: list[int | str | None]
) -> dict[int | str, int]:
    """Where the model's names are numbers, "07" and "7.0" are its class "7". Empty for indices."""
    positions: dict[int | None, int] = {}
    for position, name in enumerate(names):
        positions.setdefault(_whole_number(name), position)
    named = {label: positions[number] for label, number in numbers.items() if number in positions}
    if not named or not any(isinstance(label, str) for label in numbers):
        return {}
    if len(named) == len(numbers):
        return named
    if set(numbers.values()) == set(range(len(names))) or all(numbers[each] == named[each] for each in named):
        return {}
    stray = next(label for label in numbers if label not in named)
    raise DataError(
        f"The model's class names are numbers, and the label {stray!r} is not one of them (first: "
        f"{listing.name(given.index(stray))}), though others are. Correct it, {_OR_IGNORE}."
    )


def _whole_number(label: int | str) -> int | None:
    """3, from "003", pandas' "3.0", a spreadsheet's "3,00" or NumPy's "3.000e+00"."""
    if not _NUMBER.fullmatch(str(label)):
        return None
    number = float(str(label).replace(",", "."))
    return int(number) if number.is_integer() else None


def find_class(label: str, class_names: Sequence[str]) -> int | None:
    """The class that a name stands for, spelled as loosely as a data set's labels may be."""
    return _by_name([label], class_names).get(label)


def _by_name(labels: Iterable[int | str], names: Sequence[str]) -> dict[int | str, int]:
    # From the strictest spelling to the loosest: ImageNet's names are lists such as "tench, Tinca tinca".
    tables: list[dict[str, set[int]]] = [defaultdict(set) for _ in range(3)]
    for position, name in enumerate(names):
        tables[0][name].add(position)
        tables[1][_fold(name)].add(position)
        for synonym in re.split(",| - ", name):
            tables[2][_fold(synonym)].add(position)
    texts = [label for label in labels if isinstance(label, str)]
    index = _by_wordnet_id(texts, names)
    for label in texts:
        found = tables[0].get(label) or tables[1].get(_fold(label)) or tables[2].get(_fold(label)) or set()
        if not found and (digit := re.fullmatch(r"(\d) - (\w+)", label)):  # torchvision's MNIST: "7 - seven"
            found = tables[1].get(digit[1]) or tables[1].get(digit[2]) or set()
        if len(found) > 1:
            raise DataError(
                f"The label {label!r} fits the model's classes {_some(sorted(found))}. Use the index."
            )
        if found:
            index[label] = min(found)
    return index


def _by_wordnet_id(labels: Sequence[str], names: Sequence[str]) -> dict[int | str, int]:
    """ImageNet's folders are named like n01440764."""
    if len(names) != 1000 or not any(map(_WORDNET_ID.fullmatch, labels)):
        return {}
    from timm.data.imagenet_info import ImageNetInfo

    info: Any = ImageNetInfo()
    return {
        identifier: position
        for position, identifier in enumerate(info.label_names())
        if identifier in labels and _fold(names[position])[:4] in _fold(info.index_to_description(position))
    }


def _own_order(labels: Collection[int | str], listing: Listing, num_classes: int) -> tuple[str, ...]:
    """For a model without names: sorted order, as ImageFolder trains, provided that every class is there."""
    present = set(map(str, labels))
    for names in present, present | set(listing.empty_classes):
        if len(names) == len(set(map(_fold, names))) == num_classes and not listing.classes:
            return tuple(sorted(names))
    raise DataError(
        f"The data names {len(set(map(_fold, present)))} classes ({_some(sorted(present), 12)}), but the "
        f"model has {num_classes} and no names, so nothing says which is which. List all of the model's "
        f"classes in order with --class-names, label with class indices, {_OR_IGNORE}."
    )


def _check_range(index: dict[Any, int], count: int, owner: str) -> None:
    if outside := [label for label, position in index.items() if not 0 <= position < count]:
        raise DataError(
            f"The label {_some(outside)} is out of range: {owner} has {count} classes, numbered 0 to "
            f"{count - 1}. If the labels are names, list them in the model's order with --class-names; "
            f"{_OR_IGNORE}."
        )


def _fold(name: str) -> str:
    return re.sub(r"[\s_/-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def _some(items: Collection[object], most: int = 6) -> str:
    return ", ".join(map(repr, list(items)[:most])) + (", ..." if len(items) > most else "")
