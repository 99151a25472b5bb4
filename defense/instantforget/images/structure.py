"""Refuses a file whose structure would cost far more time or memory to decode than its pixels do."""

import io
import re
import struct
from collections.abc import Callable

from PIL import PngImagePlugin, TiffImagePlugin

from instantforget.errors import InputError, InputTooLarge

# JPEG's own limit. A longer strip costs far more to resize than its pixel count suggests.
MAX_SIDE = 65_535
MOST_SCANS = 32
MOST_JPEG_SEGMENTS = 4096
# An encoder may write a PNG chunk or a TIFF strip for each row.
MOST_PIECES = 4 * MAX_SIDE
LEAST_TILE_PIXELS = 16 * 16
# Tiles overhang a picture's edges, and a thumbnail may lie in one tile of a usual size.
OVERHANG, USUAL_TILE_PIXELS = 4, 1024 * 1024
# A blank PNG reaches 8,000 pixels a byte. Past this, a large picture is declared but not there.
MOST_PIXELS_A_BYTE, LARGE_PIXELS = 20_000, 16_000_000

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_TEXT_CHUNKS = b"tEXt", b"zTXt", b"iTXt"
_ORIENTING_KEYWORDS = b"XML:com.adobe.xmp", b"Raw profile type exif", b"exif"

# Photo editors write megabytes of XMP. `vetted` leaves few chunks for this limit to apply to.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY // 2)


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise InputTooLarge(f"the image is {width}x{height}, over the limit of {max_pixels:,} pixels")
    if max(width, height) > MAX_SIDE:
        raise InputTooLarge(f"the image is {width}x{height}, over the limit of {MAX_SIDE:,} pixels a side")
    if not width or not height:
        raise InputError(f"the image is empty ({width}x{height})")


def check_content(width: int, height: int, size: int) -> None:
    if width * height > max(LARGE_PIXELS, MOST_PIXELS_A_BYTE * size):
        raise InputTooLarge(f"the image declares {width}x{height} pixels in only {size:,} bytes")


def canvas_of(data: bytes) -> tuple[int, int] | None:
    """For the formats whose decoder may fill a canvas as soon as the file is opened."""
    if data.startswith(b"GIF8"):
        width, height = struct.unpack_from("<HH", data, 6)
        return width or 1, height or 1
    if data[8:16] == b"WEBPVP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    return None


def vetted(data: bytes) -> bytes:
    """The file, perhaps without metadata that has no bearing on the picture."""
    if data.startswith(b"\xff\xd8"):
        _check_jpeg(data)
    return _without_text(data) if data.startswith(b"\x89PNG") else data


class WatchedFile(io.BytesIO):
    """Pillow reads as it decodes, so each read is a chance to stop it."""

    def __init__(self, data: bytes, watch: Callable[[], None]) -> None:
        super().__init__(data)
        self._watch = watch
        self._allowance = 8 * len(data) + (1 << 20)

    def read(self, size: int | None = -1, /) -> bytes:
        self._watch()
        content = super().read(size)
        self._allowance -= len(content)
        if self._allowance < 0:
            raise InputTooLarge("the file's parts point at the same bytes over and over")
        return content


def check_tiles(image: TiffImagePlugin.TiffImageFile, max_pixels: int) -> None:
    """The decoder fills every tile whole, however little of it the picture covers."""
    tags = image.tag_v2
    if TiffImagePlugin.TILEWIDTH not in tags:
        return
    width, height = tags[TiffImagePlugin.TILEWIDTH], tags[TiffImagePlugin.TILELENGTH]
    check_size(width, height, max_pixels)
    across, down = tags[TiffImagePlugin.IMAGEWIDTH], tags[TiffImagePlugin.IMAGELENGTH]
    tiles = -(across // -width) * -(down // -height)
    filled = tiles * max(width * height, LEAST_TILE_PIXELS)
    if tiles > MOST_PIECES or filled > OVERHANG * max(across * down, USUAL_TILE_PIXELS):
        raise InputTooLarge(
            f"the TIFF has {tiles:,} tile(s) of {width}x{height}, far more than its picture needs"
        )


def _check_jpeg(data: bytes) -> None:
    """Each scan costs a pass over the picture, and needs only a few bytes."""
    may_have_many_scans = data.count(_START_OF_SCAN) > MOST_SCANS
    place, scans = 2, 0
    for _ in range(MOST_JPEG_SEGMENTS):
        marker = _MARKER.search(data, place)
        if marker is None or (marker[0] == _END_OF_IMAGE and scans):
            break
        if marker[0] == _END_OF_IMAGE:
            place = marker.end()
            continue
        place = marker.end() + max(2, int.from_bytes(data[marker.end() : marker.end() + 2]))
        scans += marker[0] == _START_OF_SCAN
        if scans > MOST_SCANS:
            raise InputTooLarge(f"the JPEG has over {MOST_SCANS} scans; encoders write about 10")
        if scans and not may_have_many_scans:
            break
    else:
        raise InputTooLarge(f"the JPEG has over {MOST_JPEG_SEGMENTS:,} segments")


def _without_text(png: bytes) -> bytes:
    """Compressed text and profiles grow a thousandfold. Only text that may turn the picture is kept."""
    wanted, place = set(_ORIENTING_KEYWORDS), 8
    dropped: list[int] = []
    for _ in range(MOST_PIECES):
        kind = png[place + 4 : place + 8]
        if len(kind) < 4 or kind == b"IEND":
            break
        start, place = place, place + 12 + int.from_bytes(png[place : place + 4])
        if kind in _TEXT_CHUNKS and (keyword := png[start + 8 : start + 88].partition(b"\0")[0]) in wanted:
            wanted.remove(keyword)
        elif kind in _TEXT_CHUNKS or kind == b"iCCP":
            dropped += start, place
    else:
        raise InputTooLarge(f"the PNG has over {MOST_PIECES:,} chunks")
    edges = [0, *dropped, len(png)]
    return b"".join(png[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
