"""Pillow's resizing, which is what models are trained with, by quicker routes."""

import numpy as np
import torch
from PIL import Image

LARGE_PIXELS = 4_000_000
"""Up to this size the result is Pillow's own, bit for bit."""
_STRIP_PIXELS = 1 << 19  # the copies of one stay in the processor's cache


def resize(
    image: Image.Image,
    size: tuple[int, int],
    interpolation: str,
    crop: tuple[int, int, int, int] | None = None,
) -> Image.Image:
    """Scales to a width and a height, then keeps the `crop`: left, top, right and bottom."""
    resampling = Image.Resampling[interpolation.upper()]
    left, top, right, bottom = crop or (0, 0, *size)
    shrinks = size[0] < image.width and size[1] < image.height
    if shrinks and image.width * image.height > LARGE_PIXELS and interpolation in ("bilinear", "bicubic"):
        narrow = _shrink_rows(image, size[0], interpolation)
    elif left and image.width >= image.height:
        narrow = image.resize((size[0], image.height), resampling)
    else:
        return image.resize(size, resampling).crop(crop)
    # Pillow scales the rows and then the columns, so those that the crop drops can go in between.
    columns = narrow.crop((left, 0, right, image.height)).resize((right - left, size[1]), resampling)
    return columns.crop((0, top, right - left, bottom))


def _shrink_rows(image: Image.Image, width: int, interpolation: str) -> Image.Image:
    """On torch's vectorised copy of Pillow's filter. Its weights have fewer bits, which moves a few values
    in a thousand by one level."""
    layout = "RGBX" if image.mode == "RGB" else "L"
    rows = max(1, _STRIP_PIXELS // image.width)
    strips = []
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        values = torch.frombuffer(bytearray(strip.tobytes("raw", layout)), dtype=torch.uint8)
        pixels = values.view(1, strip.height, strip.width, len(layout)).permute(0, 3, 1, 2)
        narrow = torch.nn.functional.interpolate(
            pixels, (strip.height, width), mode=interpolation, antialias=True
        )
        strips.append(narrow[0].permute(1, 2, 0).numpy())
    return Image.frombytes(image.mode, (width, image.height), np.concatenate(strips).tobytes(), "raw", layout)
