import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torchvision import transforms

from instantforget.errors import InputError, InputTooLarge
from instantforget.images import Preprocessing

RGB = Preprocessing(size=(24, 32))
GREY = Preprocessing(size=(24, 32), channels=1)
RANDOM = np.random.default_rng(0)
# Under 256 colours, so that GIF and palettes can hold it exactly.
PALETTE = RANDOM.integers(0, 256, (200, 3), np.uint8)
INDICES = RANDOM.integers(0, 200, (24, 32), np.uint8)
PICTURE = PALETTE[INDICES]
SHADES = RANDOM.integers(0, 256, (24, 32), np.uint8)


def saved(image, kind, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def paletted():
    image = Image.fromarray(INDICES)
    image.putpalette(PALETTE.tobytes())
    return image


def png_claiming(width, height):
    data = bytearray(saved(PICTURE, "PNG"))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


LOSSLESS = {
    "png": saved(PICTURE, "PNG"),
    "webp": saved(PICTURE, "WEBP", lossless=True),
    "bmp": saved(PICTURE, "BMP"),
    "tiff": saved(PICTURE, "TIFF"),
    "lzw tiff": saved(PICTURE, "TIFF", compression="tiff_lzw"),
    "cmyk tiff": saved(Image.fromarray(PICTURE).convert("CMYK"), "TIFF"),
    "gif": saved(paletted(), "GIF"),
    "animated gif": saved(paletted(), "GIF", save_all=True, append_images=[paletted().rotate(180)]),
    "palette png": saved(paletted(), "PNG"),
    "opaque alpha": saved(Image.fromarray(PICTURE).convert("RGBA"), "PNG"),
}


@pytest.mark.parametrize("form", LOSSLESS)
def test_every_lossless_form_gives_the_same_pixels(form):
    prepared = RGB.prepare(LOSSLESS[form])
    assert prepared.dtype == RGB.input_dtype
    np.testing.assert_array_equal(prepared, PICTURE)
    resized = Preprocessing(size=(10, 10), resize=13, interpolation="bicubic")
    np.testing.assert_array_equal(resized.prepare(LOSSLESS[form]), resized.prepare(PICTURE))


def test_paths_and_pil_images_are_sources(tmp_path):
    path = tmp_path / "wrong-ending.jpg"
    path.write_bytes(LOSSLESS["png"])
    for source in path, str(path), Image.fromarray(PICTURE):
        np.testing.assert_array_equal(RGB.prepare(source), PICTURE)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_jpeg_keeps_its_colour(mode, progressive):
    image = Image.new("RGB", (32, 24), (200, 30, 90)).convert(mode)
    prepared = RGB.prepare(saved(image, "JPEG", quality=98, progressive=progressive))
    np.testing.assert_allclose(prepared, np.broadcast_to([200, 30, 90], prepared.shape), atol=2)


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "JPEG"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    square = PICTURE[:, :24]
    stored = np.asarray(Image.open(io.BytesIO(saved(square, kind, lossless=True))))
    tagged = Image.fromarray(stored)
    tagged.info["exif"] = exif.tobytes()
    prepared = Preprocessing(size=(24, 24)).prepare(saved(square, kind, exif=exif, lossless=True))
    np.testing.assert_array_equal(prepared, ImageOps.exif_transpose(tagged))
    assert np.array_equal(prepared, stored) == (orientation == 1)


@pytest.mark.filterwarnings("ignore")
def test_damaged_exif_does_not_lose_the_picture():
    np.testing.assert_array_equal(RGB.prepare(saved(PICTURE, "PNG", exif=b"Exif\0\0nonsense")), PICTURE)


@pytest.mark.parametrize(
    "file",
    [
        saved(SHADES, "PNG"),
        saved(Image.fromarray(SHADES).convert("LA"), "PNG"),
        saved(np.dstack([SHADES] * 3), "BMP"),
        saved(SHADES.astype("<u2") * 257, "PNG"),
        saved(SHADES.astype("<u2") * 257, "TIFF"),
        saved((SHADES.astype("<u2") * 257).astype(">u2"), "TIFF"),
        saved(65535 - SHADES.astype("<u2") * 257, "TIFF", tiffinfo={262: 0}),
        saved(SHADES.astype(np.float32) / 255, "TIFF"),
    ],
    ids=["8", "alpha", "as rgb", "16 png", "16 tiff", "big-endian", "zero is white", "float"],
)
def test_grey_and_deep_scans_are_scaled_not_clipped(file):
    np.testing.assert_array_equal(GREY.prepare(file), SHADES[..., None])
    np.testing.assert_array_equal(RGB.prepare(file), np.dstack([SHADES] * 3))


@pytest.mark.parametrize(
    "values", [SHADES.astype(np.int32), SHADES.astype(np.float32), SHADES * np.float32("nan")]
)
def test_a_scan_without_a_known_white_is_refused(values):
    with pytest.raises(InputError, match="white level"):
        RGB.prepare(saved(values, "TIFF"))


def test_bilevel_images_are_black_and_white():
    np.testing.assert_array_equal(GREY.prepare(saved(SHADES > 127, "PNG"))[..., 0], (SHADES > 127) * 255)


def test_a_one_channel_model_gets_luminance():
    np.testing.assert_allclose(
        GREY.prepare(LOSSLESS["png"])[..., 0], PICTURE @ [0.299, 0.587, 0.114], atol=0.51
    )


def test_half_transparent_pixels_are_blended():
    rgba = np.dstack([PICTURE, SHADES])
    opacity = SHADES[..., None] / 255
    np.testing.assert_allclose(
        RGB.prepare(saved(rgba, "PNG")), PICTURE * opacity + 255 * (1 - opacity), atol=0.51
    )


def test_what_is_transparent_is_white_in_every_form():
    hidden = INDICES == 7
    rgba = np.dstack([PICTURE, np.where(hidden, 0, 255).astype(np.uint8)])
    files = saved(rgba, "PNG"), saved(rgba, "WEBP", lossless=True), saved(paletted(), "PNG", transparency=7)
    assert hidden.any()
    for source in (*files, rgba):
        np.testing.assert_array_equal(RGB.prepare(source), np.where(hidden[..., None], 255, PICTURE))


@pytest.mark.parametrize("shape", [(1, 1), (37, 91), (91, 37), (64, 64), (500, 333), (3, 900), (2000, 5)])
def test_resizing_matches_torchvision(shape):
    image = Image.fromarray(np.random.default_rng(1).integers(0, 256, (*shape, 3), np.uint8))
    np.testing.assert_array_equal(RGB.prepare(image), transforms.Resize((24, 32))(image))
    expected = transforms.CenterCrop(28)(transforms.Resize(33)(image))
    is_strip = max(shape) > 8 * min(shape)
    np.testing.assert_allclose(
        Preprocessing(size=(28, 28), resize=33).prepare(image), expected, atol=int(is_strip)
    )


def test_the_longest_strip_is_cropped_before_it_is_enlarged():
    # Scaling all of it first would take 17 GB.
    strip = saved(np.full((1, 65_535), 77, np.uint8), "PNG")
    assert (Preprocessing(size=(224, 224), resize=256).prepare(strip) == 77).all()


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(9000, 9000), (12_000, 12_000), (60_000, 60_000), (1, 70_000)])
def test_bombs_are_refused_from_the_header(size):
    with pytest.raises(InputTooLarge, match="over the limit"):
        RGB.prepare(png_claiming(*size))


def test_a_small_tiff_with_a_huge_tile_is_refused():
    file = saved(PICTURE, "TIFF", tiffinfo={65_000: 16_384, 65_001: 16_384})
    for placeholder, tile_side in (65_000, 322), (65_001, 323):  # Pillow does not write these tags.
        file = file.replace(struct.pack("<H", placeholder), struct.pack("<H", tile_side), 1)
    with pytest.raises(InputTooLarge, match="16384x16384"):
        RGB.prepare(file)


def test_a_jpeg_of_endless_scans_is_refused():
    file = saved(PICTURE, "JPEG", progressive=True)
    last_scan = file[file.rindex(b"\xff\xda") : -2]
    assert RGB.prepare(file, max_pixels=24 * 32).shape == RGB.input_shape
    with pytest.raises(InputTooLarge, match="scans"):
        RGB.prepare(file[:-2] + last_scan * 100 + file[-2:], max_pixels=24 * 32)


def test_the_pixel_limit_is_exact():
    assert RGB.prepare(LOSSLESS["png"], max_pixels=24 * 32).shape == RGB.input_shape
    for source in LOSSLESS["png"], PICTURE:
        with pytest.raises(InputTooLarge, match="767 pixels"):
            RGB.prepare(source, max_pixels=24 * 32 - 1)


@pytest.mark.parametrize("kind", ["EPS", "ICO", "TGA"])
def test_other_decoders_are_never_tried(kind):
    with pytest.raises(InputError, match="not a readable JPEG"):
        RGB.prepare(saved(PICTURE, kind))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (LOSSLESS["png"][:400], "cut short"),
        ("/no/such.png", "cannot read"),
        (3, "not an image"),
    ],
)
def test_bad_sources_name_the_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        RGB.prepare(source)


def npy_of(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(
    file=st.sampled_from(
        [*LOSSLESS.values(), saved(PICTURE, "JPEG"), npy_of(PICTURE), npy_of(PICTURE / 255)]
    ),
    edits=st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), min_size=1, max_size=4),
    length=st.none() | st.integers(1, 600),
)
def test_damage_gives_an_image_or_an_input_error(file, edits, length):
    data = bytearray(file)
    for position, value in edits:
        data[position] = value
    try:
        prepared = RGB.prepare_all(bytes(data[:length]), max_pixels=100_000)
    except InputError:
        return
    assert {(item.shape, item.dtype.type) for item in prepared} == {(RGB.input_shape, np.uint8)}
