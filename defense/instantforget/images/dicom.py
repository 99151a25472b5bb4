"""A DICOM file's first frame as a viewer shows it: rescaled, through its window, and with white for white."""

import io
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pydicom
from PIL import Image, UnidentifiedImageError
from pydicom import encaps, pixels, uid

from instantforget.errors import InputError
from instantforget.images import structure
from instantforget.images.depth import scale_to_bytes

MOST_BITS = 16
BEYOND_ANY_WINDOW = np.array([-1e9, 1e9])
# Where an enhanced file keeps what a classic one has at the top.
FRAME_SETTINGS = "PixelValueTransformationSequence", "FrameVOILUTSequence"


def read_dicom(data: bytes, max_pixels: int, spend: Callable[[int], None]) -> Image.Image:
    if uid.DeflatedExplicitVRLittleEndian.encode() in data:
        raise InputError("a deflated DICOM file can unpack to any size: save it uncompressed")
    # Real files break the standard in small ways, and a warning for each would fill the log.
    warnings.filterwarnings("ignore", module="pydicom")
    scan = pydicom.dcmread(structure.WatchedFile(data, lambda: spend(0)))
    if "PixelData" not in scan:
        raise InputError("the DICOM file holds no picture in whole numbers")
    structure.check_size(scan.Columns, scan.Rows, max_pixels)
    structure.check_content(scan.Columns, scan.Rows, len(data))
    if scan.BitsAllocated > MOST_BITS:
        raise InputError(f"the DICOM picture has {scan.BitsAllocated} bits, and at most {MOST_BITS} are read")
    if (syntax := scan.file_meta.TransferSyntaxUID).is_compressed:
        if not pixels.get_decoder(syntax).is_available:
            raise InputError(f"the DICOM file is in {syntax.name}, for which pydicom needs pylibjpeg[all]")
        _check_frame(scan)
    spend(scan.Columns * scan.Rows)
    values = pixels.pixel_array(scan, index=0)
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, scan)
        return Image.fromarray(scale_to_bytes(values, 2 ** scan.RedPaletteColorLookupTableDescriptor[2] - 1))
    if values.ndim == 3:
        return Image.fromarray(scale_to_bytes(values, 2**scan.BitsStored - 1))
    # A table, since the picture in floats would take eight times the memory.
    darkest = int(values.min())
    greys = _greys(np.arange(darkest, int(values.max()) + 1), scan)
    return Image.fromarray(greys[(values - values.dtype.type(darkest)).astype(f"u{values.itemsize}")])


def _check_frame(scan: Any) -> None:
    """A compressed frame states its own size, which is the one that a decoder allocates."""
    frame = encaps.get_frame(scan.PixelData, 0, number_of_frames=int(scan.get("NumberOfFrames") or 1))
    with suppress(UnidentifiedImageError):
        size = Image.open(io.BytesIO(structure.vetted(frame)), formats=("JPEG", "JPEG2000")).size
        if size != (scan.Columns, scan.Rows):
            raise InputError(f"the DICOM file declares {scan.Columns}x{scan.Rows}, and its frame is {size}")


def _greys(stored: np.ndarray, scan: Any) -> np.ndarray:
    for groups in "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence":
        for group in scan.get(groups, [])[:1]:
            for settings in (item for name in FRAME_SETTINGS for item in group.get(name, [])[:1]):
                scan.update(settings)
    values = pixels.apply_modality_lut(stored, scan)
    if scan.get("VOILUTSequence"):
        low, high = 0, 2 ** scan.VOILUTSequence[0].LUTDescriptor[2] - 1
        values = pixels.apply_voi(np.rint(values).astype(np.int32), scan)
    elif scan.get("WindowCenter") is not None and scan.get("WindowWidth"):
        with np.errstate(over="ignore"):
            values, (low, high) = (pixels.apply_windowing(each, scan) for each in (values, BEYOND_ANY_WINDOW))
    else:
        low, high = values.min(), values.max()
    greys = scale_to_bytes((values - low) / ((high - low) or 1), 1)
    return 255 - greys if scan.PhotometricInterpretation == "MONOCHROME1" else greys
