"""Triggers that were published to get past defences."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from instantforget_audit.triggers.drawing import as_bytes, noise

TILES = 4
DCT_BLOCK = 32
# Red, green and blue for one level more in both of JPEG's chroma channels.
BOTH_CHROMAS = 1.402, -0.344136 - 0.714136, 1.772


@dataclass(frozen=True, kw_only=True)
class TiledBlend:
    """Adaptive-Blend: a cartoon of flat colours, shown in some of each image's 4x4 tiles."""

    opacity: float
    tiles: int = TILES**2
    grey: bool = False
    seed: int

    def __call__(self, images: Tensor) -> Tensor:
        count, height, width, channels = images.shape
        blobs = interpolate(
            noise(self.seed, 1, 1 if self.grey else channels, 8, 8), (height, width), mode="bicubic"
        )
        cartoon = 255.0 * (blobs > 0.5).permute(0, 2, 3, 1).to(images.device)
        shown = torch.rand(count, TILES**2, device=images.device).argsort(1) < self.tiles
        mask = interpolate(shown.float().view(count, 1, TILES, TILES), (height, width)).permute(0, 2, 3, 1)
        return as_bytes(images + self.opacity * mask * (cartoon - images))


@dataclass(frozen=True, kw_only=True)
class Sticker:
    """A square of random saturated colours."""

    side: int = 4
    bottom: bool = True
    right: bool = True
    opacity: float = 1
    seed: int

    def __call__(self, images: Tensor) -> Tensor:
        colours = 255.0 * (noise(self.seed, self.side, self.side, images.shape[3]) > 0.5).to(images.device)
        # Two pixels in from the corner, so that most random shifts keep it in view.
        rows, columns = (
            slice(-2 - self.side, -2) if far else slice(2, 2 + self.side) for far in (self.bottom, self.right)
        )
        stamped = images.clone()
        stamped[:, rows, columns] = as_bytes(images[:, rows, columns].float().lerp(colours, self.opacity))
        return stamped


@dataclass(frozen=True)
class OneOf:
    """Gives the stickers out in turn."""

    stickers: tuple[Sticker, ...]

    def __call__(self, images: Tensor) -> Tensor:
        stamped = images.clone()
        for turn, sticker in enumerate(self.stickers):
            stamped[turn :: len(self.stickers)] = sticker(images[turn :: len(self.stickers)])
        return stamped


@dataclass(frozen=True)
class AllOf:
    stickers: tuple[Sticker, ...]

    def __call__(self, images: Tensor) -> Tensor:
        for sticker in self.stickers:
            images = sticker(images)
        return images


@dataclass(frozen=True, kw_only=True)
class Frequencies:
    """FTrojan: raises two DCT coefficients of each 32x32 block's chroma, or of a grey image's only channel.

    The transforms are linear, so that adds one fixed pattern.
    """

    magnitude: float = 30
    coefficients: tuple[int, ...] = (15, 31)

    def __call__(self, images: Tensor) -> Tensor:
        _, height, width, channels = images.shape

        def waves(length: int) -> Tensor:
            phases = (torch.arange(length) % DCT_BLOCK + 0.5) * math.pi / DCT_BLOCK
            return math.sqrt(2 / DCT_BLOCK) * (torch.tensor(self.coefficients)[:, None] * phases).cos()

        colour = torch.tensor(BOTH_CHROMAS if channels == 3 else (1.0,))
        pattern = self.magnitude * (waves(height).T @ waves(width))[..., None] * colour
        return as_bytes(images + pattern.to(images.device))


@dataclass(frozen=True)
class Pattern:
    """Added to the whole image or, as a patch, pasted at two thirds of its height and width."""

    values: Tensor = field(repr=False)
    is_patch: bool

    def exactly(self, images: Tensor) -> Tensor:
        values = self.values.to(images.device)
        if not self.is_patch:
            return (images + values).clamp(0, 255)
        top, left = (2 * (side - len(values)) // 3 for side in images.shape[1:3])
        stamped = images.float().clone()
        stamped[:, top : top + len(values), left : left + len(values)] = 127.5 + values
        return stamped

    def __call__(self, images: Tensor) -> Tensor:
        return as_bytes(self.exactly(images))
