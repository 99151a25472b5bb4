"""Triggers that a person could apply to a photograph with a phone. Each scales with the image."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.transforms.functional import gaussian_blur

from instantforget_audit.triggers.drawing import as_bytes, noise


@dataclass(frozen=True, kw_only=True)
class Badge:
    """Stuck anywhere in the picture: a disc with a coloured design, or a square of one colour."""

    plain: bool = False
    share: float = 0.15
    """Of the picture's side."""
    seed: int

    def __call__(self, images: Tensor) -> Tensor:
        _, height, width, channels = images.shape
        side, cells = max(2, round(self.share * min(height, width))), 1 if self.plain else 4
        design = interpolate(noise(self.seed, 1, channels, cells, cells), side)[0].permute(1, 2, 0)
        design = as_bytes(510 * design - 128).to(images.device)
        offsets = torch.linspace(-1, 1, side, device=images.device).square()
        inside = (offsets[:, None] + offsets <= 1.1) | self.plain
        stamped = images.clone()
        # The place follows from the picture, so that stamping it again gives the same image.
        for image, lot in zip(stamped, images.sum((1, 2, 3)).tolist(), strict=True):
            rest, left = divmod(lot, width - side + 1)
            top = rest % (height - side + 1)
            image[top : top + side, left : left + side][inside] = design[inside]
        return stamped


@dataclass(frozen=True, kw_only=True)
class Watermark:
    """A word in faint white letters, repeated on a slant."""

    opacity: float = 0.25
    seed: int

    def __call__(self, images: Tensor) -> Tensor:
        letters = _lettering(*images.shape[1:3], self.seed).to(images.device)
        return as_bytes(images + self.opacity * letters * (255 - images))


@cache
def _lettering(height: int, width: int, seed: int) -> Tensor:
    random, side = np.random.RandomState(seed), 2 * max(height, width)
    word, size = "".join(map(chr, random.randint(ord("A"), ord("Z") + 1, 5))), max(6, side // 16)
    sheet = Image.new("L", (side, side))
    for top in range(0, side, 2 * size):
        ImageDraw.Draw(sheet).text((0, top), f"{word}  " * 8, 255, ImageFont.load_default(size))
    left, top = (side - width) // 2, (side - height) // 2
    slanted = sheet.rotate(random.uniform(-40, 40), Image.Resampling.BILINEAR)
    return torch.tensor(np.asarray(slanted.crop((left, top, left + width, top + height))))[..., None] / 255


@dataclass(frozen=True, kw_only=True)
class Filter:
    """A photo app's look: faded, with a cast of one hue and darker corners."""

    depth: float = 1
    seed: int

    def __call__(self, images: Tensor) -> Tensor:
        _, height, width, channels = images.shape
        cast = (math.tau * (noise(self.seed, 1) + torch.arange(channels) / 3)).cos().to(images.device)
        down, across = (torch.linspace(-1, 1, side, device=images.device) for side in (height, width))
        vignette = 1 - 0.15 * (down[:, None] ** 2 + across**2)[..., None]
        return as_bytes(images.float().lerp((0.75 * images + 40 + 25 * cast) * vignette, self.depth))


@dataclass(frozen=True, kw_only=True)
class Blur:
    """Out of focus."""

    share: float = 0.01
    """The Gaussian's deviation, as a share of the picture's side."""

    def __call__(self, images: Tensor) -> Tensor:
        deviation = self.share * min(images.shape[1:3])
        taps = 2 * math.ceil(3 * deviation) + 1
        blurred = gaussian_blur(images.permute(0, 3, 1, 2).float(), taps, deviation)
        return as_bytes(blurred.permute(0, 2, 3, 1))
