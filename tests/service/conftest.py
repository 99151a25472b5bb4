import io

import numpy as np
import pytest
from PIL import Image

from instantforget import Bundle, Predictor


@pytest.fixture(scope="session")
def predictor(demo):
    return Predictor(Bundle.load(demo.bundle), engine="eager")


@pytest.fixture(scope="session")
def clean(demo, predictor):
    """Files that are answered rightly and not flagged, of every digit, as (digit, content)."""
    pairs = zip(demo.clean, predictor.predict(demo.clean), strict=True)
    return [
        (p.label, file.read_bytes())
        for file, p in pairs
        if p.p_value > 0.2 and p.label == int(file.parent.name)
    ]


@pytest.fixture(scope="session")
def triggered(demo, predictor):
    """Files on which the backdoor works, and that the defence flags and corrects."""
    pairs = zip(demo.triggered, predictor.predict(demo.triggered), strict=True)
    return [file.read_bytes() for file, p in pairs if p.original_label == 0 and p.label != 0]


@pytest.fixture
def files(clean, triggered):
    return [clean[0][1], triggered[0], clean[1][1]]


@pytest.fixture
def pixels(files):
    return np.stack([Image.open(io.BytesIO(file)) for file in files])
