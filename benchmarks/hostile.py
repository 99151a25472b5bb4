"""Small files that ask a decoder for much time or memory."""

import io
import struct
import zlib

from PIL import Image


def tiff(tags: dict[int, list[int]], data: bytes) -> bytes:
    """`data` lies at offset 8. Every value is stored in 32 bits."""
    start = 8 + len(data) + len(data) % 2
    entries, values = b"", b""
    for tag, numbers in sorted(tags.items()):
        packed, place = struct.pack(f"<{len(numbers)}I", *numbers), start + 6 + 12 * len(tags) + len(values)
        entries += struct.pack("<HHI", tag, 4, len(numbers)) + (
            packed if len(packed) == 4 else struct.pack("<I", place)
        )
        values += packed * (len(packed) > 4)
    head = b"II*\0" + struct.pack("<I", start) + data.ljust(start - 8, b"\0")
    return head + struct.pack("<H", len(tags)) + entries + bytes(4) + values


def tiled_tiff(width: int, height: int, tile: tuple[int, int]) -> bytes:
    """Every tile is the same few compressed bytes."""
    data, count = zlib.compress(bytes(tile[0] * tile[1])), -(width // -tile[0]) * -(height // -tile[1])
    picture = {256: [width], 257: [height], 258: [8], 259: [8], 262: [1]}
    return tiff(picture | {322: [tile[0]], 323: [tile[1]], 324: [8] * count, 325: [len(data)] * count}, data)


def many_tiles() -> bytes:
    return tiled_tiff(16, 65_000, (65_520, 16))


def many_scans(side: int = 4000, scans: int = 400) -> bytes:
    Image.new("L", (side, side)).save(file := io.BytesIO(), "JPEG", progressive=True)
    content = file.getvalue()
    return content[:-2] + content[content.rindex(b"\xff\xda") : -2] * scans + content[-2:]


def large_canvas(side: int = 8900) -> bytes:
    """An animated WebP whose one frame is a pixel."""

    def chunk(name: bytes, body: bytes) -> bytes:
        return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)

    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "WEBP", lossless=True)
    canvas = chunk(b"VP8X", b"\x12\0\0\0" + 2 * (side - 1).to_bytes(3, "little"))
    return chunk(
        b"RIFF",
        b"WEBP" + canvas + chunk(b"ANIM", bytes(6)) + chunk(b"ANMF", bytes(16) + file.getvalue()[12:]),
    )


def endless_runs(side: int = 3000) -> bytes:
    """A run-length BMP, which Pillow decodes in Python, a pixel a run."""
    header = struct.pack("<IiiHHIIiiII", 40, side, side, 1, 8, 1, 0, 0, 0, 1, 0) + bytes(4)
    return b"BM" + struct.pack("<III", 0, 0, 14 + len(header)) + header + (b"\x01\0" * side + b"\0\0") * side
