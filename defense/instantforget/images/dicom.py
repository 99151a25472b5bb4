"""A DICOM file's first frame as a viewer shows it: rescaled, through its window, and with white for white."""

import io
import struct
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pydicom
from PIL import Image, UnidentifiedImageError
from pydicom import encaps, pixels, uid

from instantforget.errors import InputError, InputTooLarge
from instantforget.images import structure
from instantforget.images.depth import scale_to_bytes

MOST_BITS = 16
BEYOND_ANY_WINDOW = np.array([-1e9, 1e9])
# A decoder takes about 12 KB for each tile of a JPEG 2000 frame, however small.
MOST_TILES = 4096
OFTEN_EMPTY = "RescaleSlope", "RescaleIntercept", "VOILUTFunction", "PixelPaddingValue"
# Where an enhanced file keeps what a classic one has at the top.
FRAME_SETTINGS = "PixelValueTransformationSequence", "FrameVOILUTSequence"


def read_dicom(data: bytes, max_pixels: int, spend: Callable[[int], None]) -> Image.Image:
    if uid.DeflatedExplicitVRLittleEndian.encode() in data:
        raise InputError("a deflated DICOM file can unpack to any size: save it uncompressed")
    # Real files break the standard in small ways, and a warning for each would fill the log.
    warnings.filterwarnings("ignore", module="pydicom")
    scan = pydicom.dcmread(structure.WatchedFile(data, lambda: spend(0)))
    for name in OFTEN_EMPTY:
        if name in scan and scan[name].is_empty:
            del scan[name]
    if "PixelData" not in scan:
        raise InputError("the DICOM file holds no picture in whole numbers")
    structure.check_size(scan.Columns, scan.Rows, max_pixels)
    structure.check_content(scan.Columns, scan.Rows, len(data))
    if scan.BitsAllocated > MOST_BITS:
        raise InputError(f"the DICOM picture has {scan.BitsAllocated} bits, and at most {MOST_BITS} are read")
    if any(name.startswith("Segmented") for name in scan.dir("PaletteColor")):
        raise InputError("a segmented DICOM palette can unpack to any size: save the picture as RGB")
    if (syntax := scan.file_meta.TransferSyntaxUID).is_compressed:
        _check_frame(scan)
    spend(scan.Columns * scan.Rows)
    try:
        values = pixels.pixel_array(scan, index=0)
    except RuntimeError as error:  # No plug-in could decode it.
        raise InputError(
            f"its {syntax.name} frame is damaged, or needs: pip install 'pylibjpeg[all]'"
        ) from error
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, scan)
        return Image.fromarray(scale_to_bytes(values, 2 ** scan.RedPaletteColorLookupTableDescriptor[2] - 1))
    if values.ndim == 3:
        return Image.fromarray(scale_to_bytes(values, 2**scan.BitsStored - 1))
    # A table, since the picture in floats would take eight times the memory.
    darkest = int(values.min())
    greys = _greys(np.arange(darkest, int(values.max()) + 1), _extremes(values, scan), scan)
    return Image.fromarray(greys[(values - values.dtype.type(darkest)).astype(f"u{values.itemsize}")])


def _check_frame(scan: Any) -> None:
    """A compressed frame states its own size, which is the one that a decoder allocates."""
    frame = encaps.get_frame(scan.PixelData, 0, number_of_frames=int(scan.get("NumberOfFrames") or 1))
    if scan.file_meta.TransferSyntaxUID in uid.JPEG2000TransferSyntaxes:
        width, height, _, _, *tile = struct.unpack_from(">6I", frame, frame.index(b"\xff\x4f\xff\x51") + 8)
        if (tiles := -(width // -tile[0]) * -(height // -tile[1])) > MOST_TILES:
            raise InputTooLarge(f"the DICOM frame has {tiles:,} tiles, over the limit of {MOST_TILES:,}")
    with suppress(UnidentifiedImageError):
        size = Image.open(io.BytesIO(structure.vetted(frame)), formats=("JPEG", "JPEG2000")).size
        if size != (scan.Columns, scan.Rows):
            raise InputError(f"the DICOM file declares {scan.Columns}x{scan.Rows}, and its frame is {size}")


def _extremes(values: np.ndarray, scan: Any) -> np.ndarray:
    """Of the picture itself, without the padding around a round field."""
    if (padding := scan.get("PixelPaddingValue")) is not None:
        low, high = sorted((padding, scan.get("PixelPaddingRangeLimit", padding)))
        if (inside := values[(values < low) | (values > high)]).size:
            values = inside
    return np.array([values.min(), values.max()])


def _greys(stored: np.ndarray, extremes: np.ndarray, scan: Any) -> np.ndarray:
    for groups in "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence":
        for group in scan.get(groups, [])[:1]:
            for settings in (item for name in FRAME_SETTINGS for item in group.get(name, [])[:1]):
                scan.update(settings)
    values = pixels.apply_modality_lut(stored, scan)
    if scan.get("VOILUTSequence"):
        low, high = 0, 2 ** scan.VOILUTSequence[0].LUTDescriptor[2] - 1
        values = pixels.apply_voi(np.rint(values).astype(np.int32), scan)
    elif scan.get("WindowCenter") is not None and scan.get("WindowWidth"):
        if np.ravel(scan.WindowWidth)[0] < 1 and scan.get("VOILUTFunction", "LINEAR") == "LINEAR":
            scan.VOILUTFunction = "LINEAR_EXACT"
        with np.errstate(over="ignore"):
            values, (low, high) = (pixels.apply_windowing(each, scan) for each in (values, BEYOND_ANY_WINDOW))
    else:
        low, high = sorted(pixels.apply_modality_lut(extremes, scan).tolist())
    greys = scale_to_bytes(((values.astype(float) - low) / ((high - low) or 1)).clip(0, 1), 1)
    is_inverse = (
        scan.PhotometricInterpretation == "MONOCHROME1" or scan.get("PresentationLUTShape") == "INVERSE"
    )
    return 255 - greys if is_inverse else greys
