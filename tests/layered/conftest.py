import numpy as np
import pytest

from instantforget import Bundle
from instantforget_calibration.data import open_dataset


@pytest.fixture(scope="session")
def classifier(demo):
    return Bundle.load(demo.bundle).classifier


@pytest.fixture(scope="session")
def digits(demo, classifier):
    """The demo's `calibration`, `clean` and `triggered` sets, each as (pixels, label) pairs."""

    def read(name):
        images = open_dataset(demo.bundle.parent / name, class_names=None, num_classes=10)
        prepared = images.prepared(np.arange(len(images)), classifier.preprocessing)
        return [(pixels, int(images.labels[index])) for index, pixels in prepared]

    return {name: read(name) for name in ("calibration", "clean", "triggered")}
