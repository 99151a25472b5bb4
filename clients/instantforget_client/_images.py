"""Turns what callers hold into files, losslessly. Neither Pillow nor NumPy is needed unless it is used."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, Protocol

from instantforget_client._errors import NotAnImage

PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
ORIENTATION = 0x0112


class PillowImage(Protocol):
    def getexif(self) -> Any: ...


class Array(Protocol):
    def __array__(self) -> Any: ...


Image = str | os.PathLike[str] | bytes | BinaryIO | PillowImage | Array


def as_files(images: Image | Iterable[Image]) -> list[bytes]:
    single = isinstance(images, str | os.PathLike | bytes | bytearray | io.IOBase) or hasattr(
        images, "__array__"
    )
    if isinstance(images, Iterable) and not single:
        return [_as_file(image) for image in images]
    return [_as_file(images)]


def _as_file(image: Any) -> bytes:
    if isinstance(image, bytes | bytearray):
        return bytes(image)
    if hasattr(image, "read"):
        return bytes(image.read())
    if isinstance(image, str | os.PathLike):
        return Path(image).read_bytes()
    file = io.BytesIO()
    if hasattr(image, "getexif"):
        # Loading first, because Pillow turns a TIFF upright as it loads and only then drops its tag.
        image.load()
        upright = type(image.getexif())()
        upright.update({tag: value for tag, value in image.getexif().items() if tag == ORIENTATION})
        image.save(file, "PNG" if image.mode in PNG_MODES else "TIFF", exif=upright, compress_level=1)
    elif hasattr(image, "__array__"):
        import numpy

        numpy.save(file, numpy.asarray(image), allow_pickle=False)
    else:
        raise NotAnImage(
            f"a {type(image).__name__} is not an image: give a path, bytes, a PIL image or an array"
        )
    return file.getvalue()
