"""Files whose structure is unusual, harmlessly or not."""

import io

import numpy as np
import pytest
from PIL import Image, PngImagePlugin
from timm.data import create_transform
from torch import nn

from benchmarks import hostile
from instantforget import load_classifier
from instantforget.errors import InputError, InputTooLarge, ModelError
from instantforget.images import Preprocessing
from instantforget.models.published import timm_preprocessing

STEPS = Preprocessing(size=(8, 8))
PICTURE = Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8))


def saved(kind, **options):
    PICTURE.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def test_megabytes_of_compressed_text_are_read_past_and_can_still_turn_the_picture():
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", "a" * 2_000_000, zip=True)
    text.add_itxt("XML:com.adobe.xmp", " " * 2_000_000 + 'tiff:Orientation="3"', zip=True)

    pixels = STEPS.prepare(saved("PNG", pnginfo=text, icc_profile=bytes(2_000_000)))

    assert np.array_equal(pixels, np.asarray(PICTURE)[::-1, ::-1])


def repeated_strips():
    picture = {256: [500], 257: [50_000], 258: [8], 259: [1], 262: [1], 278: [250]}
    return hostile.tiff(picture | {273: [*range(8, 208)], 279: [125_000] * 200}, bytes(126_000))


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (hostile.many_tiles(), "far more than its picture needs"),
        (hostile.many_scans(), "over 32 scans"),
        (hostile.many_scans().replace(b"\xff\xda", b"\xff\xfe\0\x04\xff\xd9\xff\xda"), "over 32 scans"),
        (hostile.large_canvas(), "8900x8900 pixels in only 90 bytes"),
        (hostile.large_canvas(16_000), "16000x16000"),
        (repeated_strips(), "same bytes over and over"),
    ],
    ids=["tiles", "scans", "scans behind a false end", "empty canvas", "canvas", "strips"],
)
def test_a_file_that_would_cost_far_more_than_its_pixels_is_refused(file, cause):
    with pytest.raises(InputTooLarge, match=cause):
        STEPS.prepare(file)


def test_ordinary_tiles_and_data_after_a_jpeg_s_end_are_read():
    assert not STEPS.prepare(hostile.tiled_tiff(1000, 700, (256, 256))).any()
    assert not STEPS.prepare(hostile.tiled_tiff(10, 10, (1024, 1024))).any()
    progressive = saved("JPEG", progressive=True)
    assert np.array_equal(STEPS.prepare(progressive + b"\xff\xda" * 500), STEPS.prepare(progressive))


@pytest.mark.parametrize(
    ("file", "name"),
    [
        (saved("PDF"), "PDF"),
        (saved("JPEG2000"), "JPEG 2000"),
        (b"<!DOCTYPE html><title>404", "HTML"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_format(file, name):
    with pytest.raises(InputError, match=f"its format is {name},"):
        STEPS.prepare(file)


def test_a_user_s_resize_that_is_smaller_than_the_crop_is_refused():
    with pytest.raises(ModelError, match="smaller than the crop"):
        load_classifier(nn.Conv2d(3, 2, 1), size=8, resize=7, mean=0, std=1)


@pytest.mark.parametrize("size", [(90, 61), (61, 64), (40, 200)])
def test_a_crop_larger_than_the_scaled_picture_is_padded_as_timm_does(size):
    config = {
        "input_size": (3, 48, 48),
        "crop_pct": 1.15,
        "interpolation": "bicubic",
        "mean": (0,),
        "std": (1,),
    }
    picture = PICTURE.resize(size)

    ours = Preprocessing(**timm_preprocessing(config)).prepare(picture)

    assert np.array_equal(ours, (255 * create_transform(**config)(picture)).round().permute(1, 2, 0))
