import struct

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from torchvision import datasets, transforms

from instantforget.errors import DataError
from instantforget.images import Preprocessing
from instantforget_calibration.data import Example
from tests.data.support import LABELS, PATHS, PIXELS, assert_is_the_set, contents, encoded, opened, write

TENSORS = TensorDataset(torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255, torch.tensor(LABELS))
PAIRS = list(zip(PIXELS, LABELS, strict=True))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(PAIRS)


FORMS = {
    "image folder": lambda root: datasets.ImageFolder(root),
    "to tensor": lambda root: datasets.ImageFolder(root, transforms.ToTensor()),
    "subset": lambda root: Subset(datasets.ImageFolder(root), range(6)),
    "target transform": lambda root: datasets.ImageFolder(root, target_transform=[2, 0, 1].__getitem__),
    "tensors": lambda _: TENSORS,
    "loader": lambda _: DataLoader(TENSORS, batch_size=4, shuffle=True),
    "two arrays": lambda _: (PIXELS, np.array(LABELS)),
    "list": lambda _: PAIRS,
    "iterable dataset": lambda _: Stream(),
    "generator of tensors": lambda _: (TENSORS[index] for index in range(6)),
    "generator of dicts": lambda _: (
        {"image": Image.fromarray(image), "label": label} for image, label in PAIRS
    ),
    "paths and names": lambda root: ((root / path, path.partition("/")[0]) for path in PATHS),
    "examples": lambda _: [Example("pet", encoded(image), label) for image, label in PAIRS],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_python_form(form, tmp_path):
    images = opened(FORMS[form](write(tmp_path, PATHS)))
    assert_is_the_set(images)
    assert len(set(images.fingerprints())) == 6


@pytest.mark.parametrize("data", [PIXELS, list(PIXELS), iter(PIXELS), torch.from_numpy(PIXELS)])
def test_images_alone_are_unlabelled(data):
    assert_is_the_set(opened(data), [-1] * 6)


def test_an_item_that_the_dataset_cannot_load_is_skipped(tmp_path):
    (write(tmp_path, PATHS) / "dog/bad.png").write_text("<html>")
    inputs, labels, skipped = contents(opened(datasets.ImageFolder(tmp_path)))
    assert (len(inputs), labels, skipped[0].name) == (6, LABELS, str(tmp_path / "dog/bad.png"))


def test_a_dataset_that_normalises_is_refused(tmp_path):
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])
    with pytest.raises(DataError, match="without normalising"):
        contents(opened(datasets.ImageFolder(write(tmp_path, PATHS), steps)))


def test_torchvision_by_name(tmp_path, monkeypatch):
    digits = np.random.default_rng(0).integers(0, 256, (5, 28, 28), np.uint8)
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    for split, labels in ("train", [1, 2]), ("t10k", [7, 0, 9, 9, 4]):
        count = len(labels)
        header = struct.pack(">4I", 0x803, count, 28, 28)
        (raw / f"{split}-images-idx3-ubyte").write_bytes(header + digits[:count].tobytes())
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + bytes(labels))
    monkeypatch.setenv("INSTANTFORGET_DATASETS", str(tmp_path))
    images = opened("torchvision:mnist", class_names=None, num_classes=10)
    inputs, labels, _ = contents(images, preprocessing=Preprocessing(size=(28, 28), channels=1))
    np.testing.assert_array_equal(inputs[..., 0], digits)
    assert labels == [7, 0, 9, 9, 4]
    reversed_digits = list("9876543210")
    assert opened("torchvision:MNIST:train", reversed_digits, 10).labels.tolist() == [8, 7]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("torchvision:CIFAR11", "no data set"),
        (3, "not a data set"),
        ([], "no images"),
        ((PIXELS, [0]), "1 labels"),
    ],
)
def test_what_is_no_data_set_is_explained(data, cause):
    with pytest.raises(DataError, match=cause):
        opened(data)
