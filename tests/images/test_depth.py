"""Pictures of more than 8 bits, and TIFF's other ways of storing a grey."""

import struct
import zlib

import numpy as np
import pytest

from benchmarks.hostile import tiff
from instantforget import Bundle, Predictor
from instantforget.errors import InputError
from instantforget.images import Preprocessing
from instantforget_calibration import calibrate

GREYS = np.arange(256).reshape(16, 16)
COLOURS = np.stack([GREYS, GREYS.T, 255 - GREYS], 2)


def prepared(source, white_level=None):
    return Preprocessing(size=(16, 16), white_level=white_level).prepare(source)


def png(values):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 0 if values.ndim == 2 else 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def plain_tiff(values, *, photometric=1, sample_format=1, deflate=False):
    data, samples = zlib.compress(values.tobytes()) if deflate else values.tobytes(), values[0, 0].size
    tags = {256: [16], 257: [16], 258: [8 * values.itemsize] * samples, 259: [8 if deflate else 1]}
    tags |= {262: [photometric], 273: [8], 277: [samples], 279: [len(data)], 339: [sample_format] * samples}
    return tiff(tags, data)


def test_a_signed_byte_tiff_is_refused():
    with pytest.raises(InputError, match=r"signed .* from -128 to 127"):
        prepared(plain_tiff((GREYS - 128).astype("i1"), sample_format=2))


@pytest.mark.parametrize(
    ("white", "kind", "sample_format"), [(1, "<f4", 3), (65_535, "<u2", 1), (255, "u1", 1)]
)
def test_a_tiff_whose_zero_is_white(white, kind, sample_format):
    file = plain_tiff(((255 - GREYS) * white / 255).astype(kind), photometric=0, sample_format=sample_format)

    assert np.array_equal(prepared(file)[..., 0], GREYS)


@pytest.mark.parametrize("white", [255, 4095, 65_535])
@pytest.mark.parametrize("picture", [GREYS, COLOURS], ids=["grey", "colour"])
def test_sixteen_bits_are_scaled_to_the_white_level(white, picture):
    values = np.rint(picture * white / 255).astype("<u2")
    tiffs = (plain_tiff(values, photometric=picture.ndim - 1, deflate=deflate) for deflate in (False, True))

    for source in png(values), values, *tiffs:
        assert (prepared(source, white) == np.atleast_3d(picture)).all()


@pytest.mark.parametrize("picture", [GREYS, COLOURS], ids=["grey", "colour"])
def test_a_range_that_is_not_the_bundle_s_is_refused(picture):
    with pytest.raises(InputError, match="reaches only 4,080"):
        prepared(png(picture * 16))
    with pytest.raises(InputError, match="white level is 4,095"):
        prepared(png(picture * 257), 4095)


def test_calibration_learns_the_white_level_and_the_bundle_keeps_it(classifier, digits, tmp_path):
    def scanned(pixels):
        return png(np.rint(pixels[..., 0] / 255 * 4095))

    scans = [(scanned(pixels), label) for pixels, label in digits["calibration"][::3]]
    calibrate(classifier, scans, method="paper").save(tmp_path / "bundle")
    bundle, pixels = Bundle.load(tmp_path / "bundle"), digits["clean"][0][0]

    as_scan, as_bytes = Predictor(bundle, engine="eager").predict([scanned(pixels), pixels])

    assert bundle.manifest.preprocessing.white_level == 4095
    assert any("4,095 is taken as white" in note for note in bundle.manifest.report.notes)
    assert (as_scan.label, as_scan.score) == (as_bytes.label, pytest.approx(as_bytes.score))
