"""Pictures of more than 8 bits, whose files seldom say which value is white."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageFile, TiffImagePlugin

from instantforget.errors import InputError

WHITE_LEVELS = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
# With no level to go by, 16 bits that stay within 12 are more likely a scan than a black picture.
DARKEST_WHITE = 2**12 - 1
_SIGNED = 2

Reopen = Callable[[], ImageFile.ImageFile]


def sixteen_bits(image: Image.Image, reopen: Reopen | None) -> np.ndarray | None:
    """(H, W) or (H, W, C), if the picture is stored in 16 bits. It must not be loaded yet."""
    if _netpbm_white(image) == WHITE_LEVELS[-1]:  # Scanners state this, however few bits they fill.
        return _netpbm_values(image)
    if image.mode.startswith("I;16"):
        return np.asarray(image) if _tag(image, TiffImagePlugin.BITSPERSAMPLE, 16) == 16 else None
    if reopen is None or not _raw_mode(image).startswith(("RGB;16", "RGBA;16", "RGBX;16")):
        return None
    # Pillow keeps a colour's upper byte. Told the other byte order, it keeps the lower.
    order = _raw_mode(image)[-1].replace("N", sys.byteorder[0].upper())
    other, lower = _raw_mode(image)[:-1] + ("L" if order == "B" else "B"), reopen()
    lower.tile = [
        tile._replace(args=other if isinstance(tile.args, str) else (other, *(tile.args or ())[1:]))
        for tile in lower.tile
    ]
    values = np.asarray(image).astype(np.uint16)
    values <<= 8
    values |= np.asarray(lower)
    return values


def eight_bit(image: Image.Image, reopen: Reopen | None, white_level: int | None) -> Image.Image:
    """Pillow's own conversion clips everything above 255 to white."""
    if (values := sixteen_bits(image, reopen)) is not None:
        pixels = from_sixteen_bits(values, white_level)
    elif (white := _netpbm_white(image)) != 255:
        pixels = scale_to_bytes(values := _netpbm_values(image).clip(max=white), white)
    elif image.mode.startswith(("I", "F")) or _tag(image, TiffImagePlugin.SAMPLEFORMAT, 1) == _SIGNED:
        values = np.asarray(image).view(np.int8) if image.mode == "L" else np.asarray(image)
        pixels = scale_to_bytes(values, _stated_white(image, values))
    else:
        return image
    if _tag(image, TiffImagePlugin.PHOTOMETRIC_INTERPRETATION, 1) == 0:  # zero is white
        pixels = 255 - pixels
    if "transparency" in image.info:
        pixels[np.atleast_3d(values == image.info["transparency"]).all(2)] = 255
    return Image.fromarray(pixels)


def brightest(values: np.ndarray) -> int:
    """Opacity aside."""
    return int(np.atleast_3d(values)[..., :3].max())


def from_sixteen_bits(values: np.ndarray, white_level: int | None) -> np.ndarray:
    high = brightest(values)
    if white_level is None and 0 < high <= DARKEST_WHITE:
        raise InputError(
            f"the 16-bit image reaches only {high:,}, so its white level is ambiguous: calibrate on such "
            "images or with --white-level, or send it in 8 bits"
        )
    if white_level and high > white_level:
        raise InputError(
            f"the 16-bit image reaches {high:,}, and this model's white level is {white_level:,}: send it in "
            "8 bits, or calibrate with another --white-level"
        )
    # A table, since a copy in floats would take four times the memory.
    white, levels = white_level or WHITE_LEVELS[-1], np.arange(2**16)
    pixels: np.ndarray = scale_to_bytes(levels.clip(max=white), white)[values]
    if values.ndim == 3 and values.shape[2] == 4:
        pixels[..., 3] = scale_to_bytes(levels, WHITE_LEVELS[-1])[values[..., 3]]
    return pixels


def scale_to_bytes(values: np.ndarray, white: int) -> np.ndarray:
    scaled = np.multiply(values, 255 / white, dtype=np.float32)
    pixels: np.ndarray = np.rint(scaled, out=scaled).astype(np.uint8)
    return pixels


def _stated_white(image: Image.Image, values: np.ndarray) -> int:
    if image.mode.startswith("I;16"):
        return (1 << _tag(image, TiffImagePlugin.BITSPERSAMPLE, 16)) - 1
    if image.mode == "F" and values.min() >= 0 and values.max() <= 1:
        return 1
    raise InputError(
        f"the image holds signed or 32-bit values from {values.min():g} to {values.max():g}, so its "
        "white level is unknown: save it with 8 or 16 unsigned bits, or as floats from 0 to 1"
    )


def _netpbm_white(image: Image.Image) -> int:
    """What a PPM or PGM that is not yet loaded states. For any other picture, 255."""
    if image.format != "PPM" or image.mode in ("1", "F") or not (tiles := getattr(image, "tile", None)):
        return 255
    return int(tiles[0].args[1]) if tiles[0].codec_name != "raw" else 65_535 if image.mode == "I" else 255


def _netpbm_values(image: Any) -> np.ndarray:
    """As they are stored. Pillow would scale them one by one, in Python."""
    white, (tile,), shape = (
        _netpbm_white(image),
        image.tile,
        (image.height, image.width, len(image.getbands())),
    )
    image.fp.seek(tile.offset)
    if tile.codec_name == "ppm_plain":
        values = np.fromstring(image.fp.read(), np.uint16, sep=" ")
    else:
        values = np.frombuffer(image.fp.read(), ">u2" if white > 255 else "u1", math.prod(shape))
    return values.astype(np.uint16).reshape(shape if shape[2] > 1 else shape[:2])


def _tag(image: Image.Image, tag: int, default: int) -> int:
    value = getattr(image, "tag_v2", {}).get(tag, default)
    return int(value[0] if isinstance(value, tuple) else value)


def _raw_mode(image: Image.Image) -> str:
    if image.format not in ("PNG", "TIFF") or not (tiles := getattr(image, "tile", None)):
        return ""
    return str(tiles[0].args if isinstance(tiles[0].args, str) else tiles[0].args[0])
