"""Pillow's resizing, which is what models are trained with, and a quicker route to it for large pictures."""

import numpy as np
import torch
from PIL import Image

LARGE_PIXELS = 4_000_000
"""Up to this size the result is Pillow's own, bit for bit."""
_STRIP_PIXELS = 1 << 19  # the copies of one stay in the processor's cache


def resize(image: Image.Image, size: tuple[int, int], interpolation: str) -> Image.Image:
    """`size` is the width and the height."""
    shrinks = size[0] < image.width and size[1] < image.height
    if shrinks and image.width * image.height > LARGE_PIXELS and interpolation in ("bilinear", "bicubic"):
        return _shrink(image, size, interpolation)
    return image.resize(size, Image.Resampling[interpolation.upper()])


def _shrink(image: Image.Image, size: tuple[int, int], interpolation: str) -> Image.Image:
    """The long first pass, along the rows, on torch's vectorised copy of Pillow's filter. Its weights have
    fewer bits, which moves a few values in a thousand by one level."""
    layout = "RGBX" if image.mode == "RGB" else "L"
    rows = max(1, _STRIP_PIXELS // image.width)
    strips = []
    for top in range(0, image.height, rows):
        strip = image.crop((0, top, image.width, min(top + rows, image.height)))
        values = torch.frombuffer(bytearray(strip.tobytes("raw", layout)), dtype=torch.uint8)
        pixels = values.view(1, strip.height, strip.width, len(layout)).permute(0, 3, 1, 2)
        narrow = torch.nn.functional.interpolate(
            pixels, (strip.height, size[0]), mode=interpolation, antialias=True
        )
        strips.append(narrow[0].permute(1, 2, 0).numpy())
    tall = Image.frombytes(
        image.mode, (size[0], image.height), np.concatenate(strips).tobytes(), "raw", layout
    )
    return tall.resize(size, Image.Resampling[interpolation.upper()])
