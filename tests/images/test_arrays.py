import io

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torchvision.transforms import functional

from instantforget.errors import InputError, InputTooLarge
from instantforget.images import Preprocessing

RGB = Preprocessing(size=(8, 10), mean=(0.4, 0.5, 0.6), std=(0.2, 0.25, 0.3))
GREY = Preprocessing(size=(8, 10), channels=1)
CLOUD = Preprocessing(shape=(16, 3))
BATCH = np.random.default_rng(0).integers(0, 256, (5, 8, 10, 3), np.uint8)
PICTURE = BATCH[0]


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    "array",
    [
        PICTURE,
        PICTURE[None],
        PICTURE.transpose(2, 0, 1),
        PICTURE / 255,
        (PICTURE / 255).astype(np.float16),
        (PICTURE / 255).astype(">f4"),
        PICTURE.astype(np.uint16) * 257,
        np.asfortranarray(PICTURE),
    ],
)
def test_unambiguous_arrays_give_the_picture(array):
    for source in array, npy(array):
        np.testing.assert_array_equal(RGB.prepare(source), PICTURE)


def test_a_tensor_from_to_tensor_gives_the_picture():
    np.testing.assert_array_equal(RGB.prepare(functional.to_tensor(PICTURE).requires_grad_()), PICTURE)


def test_batches_keep_their_order_and_their_limit():
    for array in BATCH, BATCH.transpose(0, 3, 1, 2):
        np.testing.assert_array_equal(RGB.prepare_all(npy(array), max_inputs=5), BATCH)
    np.testing.assert_array_equal(GREY.prepare_all(BATCH[..., 0]), BATCH[..., :1])
    with pytest.raises(InputTooLarge, match="limit of 4"):
        RGB.prepare_all(BATCH, max_inputs=4)
    with pytest.raises(InputError, match="holds 5 inputs"):
        RGB.prepare(BATCH)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (PICTURE.astype(np.float32), "ambiguous"),
        (PICTURE / 127.5 - 1, "ambiguous"),
        (PICTURE.astype(np.int64), "ambiguous"),
        (PICTURE.astype(np.uint16), "ambiguous"),
        (np.where(PICTURE > 250, np.nan, 0.5), "NaN"),
        (np.zeros((3, 9, 3), np.uint8), "first or last"),
        (np.zeros((8, 10, 2), np.uint8), "not an image"),
        (np.zeros(240, np.uint8), "not an image"),
        (np.zeros((0, 8, 10, 3), np.uint8), "empty"),
        (np.zeros((8, 10, 3), complex), "not real numbers"),
        (np.array([print], object), "not real numbers"),
    ],
)
def test_ambiguous_arrays_are_refused(array, cause):
    for source in array, npy(array):
        with pytest.raises(InputError, match=cause):
            RGB.prepare_all(source)


def test_three_grey_images_are_not_mistaken_for_one_in_colour():
    with pytest.raises(InputError, match="one colour image or 3 grey"):
        GREY.prepare_all(BATCH[:3, ..., 0])


@pytest.mark.parametrize("shape", [(10**6, 10**6, 3), (8, 10, 4), (-8, -10, 3), (10**30, 1)])
def test_a_lying_npy_header_is_refused(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with pytest.raises(InputError, match="header"):
        RGB.prepare_all(file.getvalue() + PICTURE.tobytes())


def test_point_clouds_pass_unchanged():
    clouds = np.random.default_rng(0).normal(0, 50, (4, 16, 3))
    prepared = np.stack(CLOUD.prepare_all(npy(clouds)))
    assert prepared.dtype == CLOUD.input_dtype
    np.testing.assert_array_equal(CLOUD.normalizer()(torch.from_numpy(prepared)), clouds.astype(np.float32))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((3, 16)), r"takes \(16, 3\)"),
        (np.full((16, 3), np.nan), "NaN"),
        (np.full((16, 3), 1e300), "too large"),
        (b"\x89PNG", "not images"),
    ],
)
def test_bad_point_clouds_are_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        CLOUD.prepare(source)


def test_the_normalizer_matches_torchvision_when_exported():
    normalizer = torch.export.export(
        RGB.normalizer(), (torch.zeros(5, 8, 10, 3, dtype=torch.uint8),)
    ).module()
    expected = [functional.normalize(functional.to_tensor(image), RGB.mean, RGB.std) for image in BATCH]
    torch.testing.assert_close(normalizer(torch.from_numpy(BATCH)), torch.stack(expected))


@pytest.mark.parametrize("preprocessing", [RGB, GREY])
@pytest.mark.parametrize("count", [1, 2])
def test_a_model_can_view_its_feature_maps(preprocessing, count):
    inputs = preprocessing.normalizer()(torch.zeros(count, *preprocessing.input_shape, dtype=torch.uint8))
    maps = torch.nn.Conv2d(preprocessing.channels, 4, 3)(inputs)
    assert maps.view(count, -1).shape == (count, 4 * 6 * 8)


@pytest.mark.parametrize("preprocessing", [RGB, GREY, CLOUD, Preprocessing(size=(4, 4), resize=(5, 6))])
def test_preprocessing_survives_json(preprocessing):
    assert Preprocessing.model_validate_json(preprocessing.model_dump_json()) == preprocessing


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"size": (8, 8), "shape": (3,)},
        {"size": (8, 8), "std": (0,)},
        {"size": (8, 8), "mean": (float("nan"),)},
        {"size": (8, 8), "mean": (0, 0)},
        {"size": (10**6, 8)},
    ],
)
def test_impossible_preprocessing_is_refused(fields):
    with pytest.raises(ValidationError):
        Preprocessing(**fields)
