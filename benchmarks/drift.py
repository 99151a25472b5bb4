"""Harmless changes that traffic may have, and that the calibration images lacked."""

from functools import partial

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from instantforget_calibration.rehearsal import Change, blur, grain, jpeg


def captioned(image: Image.Image, random: np.random.Generator) -> Image.Image:
    draw, size = ImageDraw.Draw(image := image.copy()), max(8, image.height // 13)
    draw.text((size // 3, image.height - 1.4 * size), "CAM 2  14:07", "red", ImageFont.load_default(size))
    return image


def with_logo(image: Image.Image, random: np.random.Generator) -> Image.Image:
    draw, side = ImageDraw.Draw(image := image.copy()), image.width / 7
    left, top = image.width - 1.25 * side, side / 4
    draw.ellipse((left, top, left + side, top + side), "royalblue", "white")
    draw.regular_polygon((left + side / 2, top + side / 2, side / 3), 3, fill="white")
    return image


CHANGES: dict[str, Change] = {
    "caption": captioned,
    "logo": with_logo,
    "grain": partial(grain, deviation=6),
    "JPEG 50": partial(jpeg, quality=50),
    "blur": lambda image, random: blur(image, random, radius=max(0.5, image.height / 160)),
}
