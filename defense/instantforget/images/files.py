"""Image files to upright, opaque, 8-bit pictures."""

import io
import struct
from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from instantforget.errors import InputError, InputTooLarge

DEFAULT_MAX_PIXELS = 80_000_000
# JPEG's own limit. A longer strip costs far more to resize than its pixel count suggests.
MAX_SIDE = 65_535
_MAX_SCANS_AT_FULL_SIZE = 50
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".npy"}
)

Spend = Callable[[int], None]
"""Told a file's pixels before they are decoded. It may raise `InputTooLarge`."""

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise InputTooLarge(f"the image is {width}x{height}, over the limit of {max_pixels:,} pixels")
    if max(width, height) > MAX_SIDE:
        raise InputTooLarge(f"the image is {width}x{height}, over the limit of {MAX_SIDE:,} pixels a side")
    if not width or not height:
        raise InputError(f"the image is empty ({width}x{height})")


def decode(
    source: bytes | Image.Image, mode: str, max_pixels: int, spend: Spend | None = None
) -> Image.Image:
    """The first frame, as a viewer would show it, in mode "L" or "RGB"."""
    try:
        if isinstance(source, bytes) and source.startswith(b"GIF8"):  # Opening one may already fill a canvas.
            width, height = struct.unpack_from("<HH", source, 6)
            check_size(width or 1, height or 1, max_pixels)
        image = source if isinstance(source, Image.Image) else Image.open(io.BytesIO(source), formats=FORMATS)
        check_size(*image.size, max_pixels)
        if spend:
            spend(image.width * image.height)
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            _check_tiles(image, max_pixels)
        elif isinstance(source, bytes) and "progressive" in image.info:
            _check_scans(source, image, max_pixels)
        image.load()
        turn = _turn(image)
        image = flatten(image, mode)
        return image if turn is None else image.transpose(turn)
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning, MemoryError) as error:
        limit = min(max_pixels, 2 * (Image.MAX_IMAGE_PIXELS or max_pixels))
        raise InputTooLarge(f"the image is over the limit of {limit:,} pixels") from error
    except UnidentifiedImageError as error:
        raise InputError("not a readable JPEG, PNG, WebP, BMP, TIFF, GIF or .npy file") from error
    except Exception as error:  # Pillow's parsers raise almost anything on damaged files.
        raise InputError(f"the image is damaged or cut short: {error}") from error


def flatten(image: Image.Image, mode: str) -> Image.Image:
    """Any of Pillow's modes to `mode`, with transparent parts shown on white."""
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image)
    if image.has_transparency_data:
        # Dropping alpha would show the model pixels that no person sees, and that encoders do not preserve.
        rgba = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", rgba.size, "white")
        image.paste(rgba, mask=rgba)
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return image if image.mode == mode else image.convert(mode)


def _check_tiles(image: TiffImagePlugin.TiffImageFile, max_pixels: int) -> None:
    # The decoder allocates a whole tile, however small the picture claims to be.
    tags = image.tag_v2
    if TiffImagePlugin.TILEWIDTH in tags:
        check_size(tags[TiffImagePlugin.TILEWIDTH], tags[TiffImagePlugin.TILELENGTH], max_pixels)


def _check_scans(data: bytes, image: Image.Image, max_pixels: int) -> None:
    # Each scan of a progressive JPEG costs a pass over the picture, and needs only a few bytes.
    scans = data.count(b"\xff\xda")
    if scans * image.width * image.height > _MAX_SCANS_AT_FULL_SIZE * max_pixels:
        raise InputTooLarge(f"the JPEG has {scans:,} scans, too many for its size; encoders write about 10")


def _turn(image: Image.Image) -> Image.Transpose | None:
    if image.format == "TIFF":  # Pillow turns these as it loads them.
        return None
    if not image.info.keys() & {"exif", "xmp", "Raw profile type exif"}:
        return None
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture with damaged metadata as it is stored.
        return None


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips everything above 255 to white."""
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16"):
        white = 2 ** tags.get(TiffImagePlugin.BITSPERSAMPLE, (16,))[0] - 1
    elif image.mode == "F" and values.min() >= 0 and values.max() <= 1:
        white = 1
    else:
        raise InputError(
            f"the image holds signed or 32-bit values from {values.min():g} to {values.max():g}, so its "
            "white level is unknown: save it with 8 or 16 unsigned bits, or as floats from 0 to 1"
        )
    pixels = scale_to_bytes(values, white)
    if image.mode != "F" and tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:  # zero is white
        pixels = 255 - pixels
    if "transparency" in image.info:
        pixels[values == image.info["transparency"]] = 255
    return Image.fromarray(pixels)


def scale_to_bytes(values: np.ndarray, white: int) -> np.ndarray:
    scaled = np.multiply(values, 255 / white, dtype=np.float32)
    pixels: np.ndarray = np.rint(scaled, out=scaled).astype(np.uint8)
    return pixels
