import io

import numpy as np
import pillow_heif
import pydicom
import pytest
from PIL import Image
from pydicom import encaps, uid
from pydicom.dataset import Dataset

from instantforget.errors import InputError, InputTooLarge
from instantforget.extras import MODULES
from instantforget.images import Preprocessing, files
from instantforget_calibration.data import open_dataset
from instantforget_client.review import _suffix

ROWS, COLUMNS = np.mgrid[:48, :64]
PIXELS = np.dstack([5 * ROWS, 4 * COLUMNS, 2 * (ROWS + COLUMNS)]).astype(np.uint8)
RGB, GREY = Preprocessing(size=(48, 64)), Preprocessing(size=(48, 64), channels=1)
STORED = (40 * COLUMNS + ROWS).astype(np.uint16)


def saved(kind, picture=None, **options):
    picture, file = picture or Image.fromarray(PIXELS), io.BytesIO()
    if kind == "HEIC":
        pillow_heif.from_pillow(picture).save(file, **options)
    else:
        picture.save(file, kind, **options)
    return file.getvalue()


def scan(values=STORED, colours="MONOCHROME2", syntax=None, **tags):
    dataset = Dataset()
    dataset.SOPClassUID = uid.CTImageStorage
    dataset.set_pixel_data(values, colours, 8 * values.itemsize)
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.update(tags)
    pydicom.dcmwrite(file := io.BytesIO(), dataset, enforce_file_format=True)
    return file.getvalue()


def item(**tags):
    (dataset := Dataset()).update(tags)
    return [dataset]


def gap(first, second):
    return np.abs(np.squeeze(first).astype(float) - second)


@pytest.mark.parametrize("kind", ["HEIC", "AVIF"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_phone_s_photograph_is_read_upright(kind, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    upright = np.rot90(PIXELS, -(orientation == 6))

    file = saved(kind, quality=95, exif=exif.tobytes())

    assert gap(Preprocessing(size=upright.shape[:2]).prepare(file), upright).mean() < 3


@pytest.mark.parametrize("white", [255, 100, 4095, 65_535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_netpbm_is_scaled_to_the_white_that_it_states(magic, white):
    steps, pixels = (GREY, PIXELS[..., 1]) if magic in ("P2", "P5") else (RGB, PIXELS)
    values = np.rint(pixels / 255 * white).astype(">u2" if white > 255 else "u1")
    body = values.tobytes() if magic > "P3" else " ".join(map(str, values.flat)).encode()

    assert gap(steps.prepare(f"{magic}\n# a sign\n64 48\n{white}\n".encode() + body), pixels).max() <= 1


def windowed(values, centre, width):
    """The linear function of the DICOM standard, C.11.2.1.2."""
    return 255 * ((values - (centre - 0.5)) / (width - 1) + 0.5).clip(0, 1)


RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -1024}
WINDOW = {"WindowCenter": [40, 500], "WindowWidth": [400, 100]}
SEEN = windowed(2.0 * STORED - 1024, 40, 400)
ENHANCED = item(PixelValueTransformationSequence=item(**RESCALE), FrameVOILUTSequence=item(**WINDOW))
TABLE = item(LUTDescriptor=[256, 0, 16], LUTData=(257 * np.arange(256, dtype="<u2")).tobytes())


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (scan(**RESCALE, **WINDOW), SEEN),
        (scan(syntax=uid.RLELossless, **RESCALE, **WINDOW), SEEN),
        (scan(colours="MONOCHROME1", **RESCALE, **WINDOW), 255 - SEEN),
        (scan(np.stack([STORED, 0 * STORED]), SharedFunctionalGroupsSequence=ENHANCED), SEEN),
        (scan(STORED.astype(np.int16) - 900, **WINDOW), windowed(STORED - 900.0, 40, 400)),
        (scan((1000 * COLUMNS - 32_000).astype(np.int16)), COLUMNS / 63 * 255),
        (scan(VOILUTSequence=TABLE), STORED.clip(max=255)),
        (scan(PIXELS, "RGB"), PIXELS),
        (
            scan(np.where(ROWS, 1000 * COLUMNS, 65_000).astype(np.uint16), PixelPaddingValue=65_000),
            np.where(ROWS, COLUMNS / 63 * 255, 255),
        ),
        (scan(PresentationLUTShape="INVERSE", VOILUTFunction="", **RESCALE, **WINDOW), 255 - SEEN),
        (scan(RescaleSlope=None, RescaleIntercept=None, **WINDOW), windowed(STORED, 40, 400)),
    ],
    ids=[
        "window",
        "compressed",
        "inverted",
        "enhanced",
        "signed",
        "no window",
        "table",
        "colour",
        "padded",
        "inverse",
        "empty",
    ],
)
def test_a_scan_is_rescaled_and_windowed_as_a_viewer_would(file, expected):
    assert gap((RGB if expected.ndim == 3 else GREY).prepare(file), expected).max() <= 1


NEW = {".heic": saved("HEIC"), ".avif": saved("AVIF"), ".pnm": saved("PPM"), ".dcm": scan()}


@pytest.mark.parametrize("suffix", NEW)
def test_each_keeps_the_limits_and_has_its_suffix_in_an_export(suffix):
    file, spent = NEW[suffix], []

    RGB.prepare_all(file, spend=spent.append)

    assert sum(spent) == 48 * 64
    assert _suffix(file) == suffix
    with pytest.raises(InputTooLarge, match="64x48"):
        RGB.prepare(file, max_pixels=3000)
    for length in len(file) // 3, len(file) - 20:
        with pytest.raises(InputError):
            RGB.prepare(file[:length])


def test_a_scan_cannot_hide_its_real_size():
    frame = encaps.encapsulate([saved("JPEG", Image.new("L", (4000, 4000)))])

    with pytest.raises(InputError, match=r"declares 64x48.*4000"):
        GREY.prepare(scan(PIXELS[..., 0], syntax=uid.JPEGBaseline8Bit, PixelData=frame))
    tiled = encaps.encapsulate([saved("JPEG2000", Image.new("L", (160, 160)), tile_size=(2, 2), no_jp2=True)])
    with pytest.raises(InputTooLarge, match="6,400 tiles"):
        GREY.prepare(scan(np.zeros((160, 160), np.uint8), syntax=uid.JPEG2000Lossless, PixelData=tiled))
    with pytest.raises(InputError, match="segmented"):
        RGB.prepare(scan(colours="PALETTE COLOR", SegmentedRedPaletteColorLookupTableData=bytes(6)))
    with pytest.raises(InputError, match="deflated"):
        GREY.prepare(scan(syntax=uid.DeflatedExplicitVRLittleEndian))


@pytest.mark.parametrize(("extra", "suffix"), [("heic", ".heic"), ("dicom", ".dcm")])
def test_without_its_extra_a_file_gets_the_line_that_installs_it(monkeypatch, extra, suffix):
    monkeypatch.setitem(MODULES, extra, ("not_installed",))
    files._heic.cache_clear()

    with pytest.raises(InputError, match=rf"pip install 'instantforget\[{extra}\]'"):
        RGB.prepare(NEW[suffix])


def test_a_scanner_s_files_are_found_without_a_suffix(tmp_path):
    for name in "IM0001", "1.2.840.7", "DICOMDIR":
        (tmp_path / name).write_bytes(scan())
    (tmp_path / "README").write_text("no scan")

    images = open_dataset(tmp_path, class_names=None, num_classes=2)

    assert [images.name(index) for index in range(len(images))] == ["1.2.840.7", "IM0001"]
