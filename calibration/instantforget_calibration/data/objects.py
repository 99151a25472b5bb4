"""Data from Python: a Dataset, arrays, or any iterable; and torchvision's data sets by name."""

import inspect
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from instantforget.errors import DataError, InputError
from instantforget.images import Source
from instantforget_calibration.data.labels import plain_label
from instantforget_calibration.data.listing import (
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    Example,
    Listing,
    find_column,
    row_name,
)

_HELD_OUT = {"ImageNet": "val", "Imagenette": "val", "Places365": "val"}


def read_object(data: Any) -> Listing:
    if isinstance(data, DataLoader):
        data = data.dataset
    if isinstance(data, tuple) and len(data) == 2 and _are_images_and_labels(*data):
        listing = _indexed(data[0])
        listing.labels = [plain_label(label) for label in data[1]]
        return listing
    if isinstance(data, Mapping | bytes) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise DataError(
            f"A {type(data).__name__} is not a data set. Give a path, a Dataset or an iterable of images."
        )
    can_index = (
        hasattr(data, "__len__") and hasattr(data, "__getitem__") and not isinstance(data, IterableDataset)
    )
    listing = _indexed(data) if can_index else _spooled(data)
    listing.classes = _classes(data)
    return listing


def read_torchvision(spec: str) -> Listing:
    """`NAME` or `NAME:SPLIT`. The default split is the one that models are not trained on."""
    from torchvision import datasets

    name, _, split = spec.partition(":")
    name = {known.casefold(): known for known in datasets.__all__}.get(name.casefold(), name)
    factory: Any = getattr(datasets, name, None)
    if not hasattr(factory, "__getitem__"):
        raise DataError(f"torchvision has no data set {name!r}. Try CIFAR10, CIFAR100, GTSRB, MNIST or SVHN.")
    accepted = inspect.signature(factory).parameters
    options: dict[str, Any] = {"download": True} if "download" in accepted else {}
    if "train" in accepted and split in ("", "train", "test"):
        options["train"] = split == "train"
    elif split or "split" in accepted:
        options["split"] = split or _HELD_OUT.get(name, "test")
    root = Path(os.environ.get("INSTANTFORGET_DATASETS") or Path(torch.hub.get_dir()).parent / "datasets")
    try:
        return read_object(factory(str(root), **options))
    except (OSError, RuntimeError, ValueError, TypeError) as error:
        raise DataError(
            f"Cannot open torchvision:{spec} in {root}: {error}. Set INSTANTFORGET_DATASETS to the folder "
            "that already holds it, or pass the Dataset from Python."
        ) from error


def _are_images_and_labels(images: Any, labels: Any) -> bool:
    is_stack = isinstance(images, np.ndarray | torch.Tensor | list) and isinstance(
        labels, np.ndarray | torch.Tensor | list
    )
    if not is_stack or getattr(labels, "ndim", 1) != 1:
        return False
    if len(images) != len(labels):
        raise DataError(f"There are {len(images):,} images but {len(labels):,} labels.")
    return True


def _classes(data: Any) -> list[str] | None:
    while isinstance(data, Subset):
        data = data.dataset
    if getattr(data, "target_transform", None):  # The labels no longer index the classes.
        return None
    features = getattr(data, "features", None)  # Hugging Face
    if isinstance(features, Mapping) and (column := find_column(features, LABEL_COLUMNS)):
        classes = getattr(features[column], "names", None)
    else:
        classes = getattr(data, "classes", None)
    return (
        list(classes)
        if isinstance(classes, list | tuple) and all(isinstance(name, str) for name in classes)
        else None
    )


def _split(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Example):
        return item.source, item.label
    if isinstance(item, Mapping):
        if (image := find_column(item, IMAGE_COLUMNS)) is None:
            raise DataError(
                f"The items have no key called image. Their keys are: {', '.join(map(str, item))}."
            )
        return item[image], item.get(find_column(item, LABEL_COLUMNS))
    if isinstance(item, tuple | list) and item:
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _item_name(item: Any, index: int) -> str:
    source = item.name if isinstance(item, Example) else _split(item)[0]
    return str(source) if isinstance(source, str | Path) else row_name(index)


def _indexed(data: Any) -> Listing:
    def fetch(index: int) -> Any:
        try:
            return data[index]
        except Exception as error:  # The user's Dataset decodes the file, and raises what it likes.
            return InputError(f"{type(error).__name__}: {error}")

    def read(indices: Sequence[int]) -> Iterator[Source | InputError]:
        return (_split(fetch(index))[0] for index in indices)

    count = len(data)
    if isinstance(data, TensorDataset):
        return Listing(
            count, row_name, read, list(data.tensors[1].tolist()) if len(data.tensors) > 1 else None
        )
    # Only torchvision's `targets` are known to be what __getitem__ returns. They save a decoding pass.
    if (
        type(data).__module__.startswith("torchvision.")
        and hasattr(data, "targets")
        and not data.target_transform
    ):
        samples = getattr(data, "samples", None)
        return Listing(
            count, (lambda index: str(samples[index][0])) if samples else row_name, read, data.targets
        )
    names, labels = [], []
    for index in range(count):
        item = fetch(index)
        names.append(_item_name(item, index))
        labels.append(_detached(_split(item)[1]))
    return Listing(count, names.__getitem__, read, labels)


def _detached(label: Any) -> Any:
    return label.tolist() if hasattr(label, "tolist") else label


def _spooled(items: Iterable[Any]) -> Listing:
    """Calibration reads its data more than once, so a stream is kept in a nameless temporary file."""
    spool = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the listing)
    lock = threading.Lock()
    offsets: list[int] = []
    names, labels = [], []

    def read(indices: Sequence[int]) -> Iterator[Source | InputError]:
        for index in indices:
            with lock:
                spool.seek(offsets[index])
                source = pickle.load(spool)  # written below, from the caller's own objects
            yield source

    weakref.finalize(read, spool.close)
    for index, item in enumerate(items):
        source, label = _split(item)
        offsets.append(spool.tell())
        names.append(_item_name(item, index))
        labels.append(_detached(label))
        try:
            # A tensor that is a view would be pickled with all of its storage.
            record = pickle.dumps(
                source.detach().cpu().clone() if isinstance(source, torch.Tensor) else source
            )
        except Exception as error:  # A PIL image is decoded only now.
            record = pickle.dumps(InputError(f"{type(error).__name__}: {error}"))
        spool.write(record)
    return Listing(len(offsets), names.__getitem__, read, labels)
