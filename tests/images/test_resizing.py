import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from instantforget.images import Preprocessing


def mosaic(width, height):
    return Image.fromarray(np.tile(load_sample_image("china.jpg"), (7, 5, 1))[:height, :width])


@pytest.mark.parametrize(
    ("mode", "interpolation", "side"),
    [("RGB", "bicubic", 224), ("RGB", "bilinear", 32), ("L", "bilinear", 224)],
)
def test_a_large_picture_is_resized_as_pillow_does_to_within_a_level(mode, interpolation, side):
    picture = mosaic(2301, 1777).convert(mode)
    steps = Preprocessing(size=(side, side + 9), interpolation=interpolation, channels=len(mode))
    expected = np.atleast_3d(picture.resize((side + 9, side), Image.Resampling[interpolation.upper()]))

    gaps = np.abs(steps.prepare(picture).astype(int) - expected)

    assert gaps.max() <= 1
    assert gaps.mean() < 0.01


def test_a_picture_of_four_megapixels_is_resized_exactly_as_pillow_does():
    picture = mosaic(2000, 2000)

    prepared = Preprocessing(size=(224, 224), interpolation="bicubic").prepare(picture)

    np.testing.assert_array_equal(prepared, picture.resize((224, 224), Image.Resampling.BICUBIC))
