"""What the gate of a format 3 bundle reads from the pixels. Each sign is net of the picture's own grain."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from instantforget.earlier.cosines import BLOCK, LEAST_STEP, cosine_bank, in_blocks

SIGNS = "veil", "spot", "tone"
# Veils and spots are sought in a thumbnail of at least this side, so that they count at any size of image.
THUMBNAIL = 32
# Energies under this, in squared grey levels, are all alike.
QUIET = 16
# An ordinary photograph's veil. Less than that, as on a plain background, counts as no less.
USUAL_VEIL = 0.47


class PixelSigns(nn.Module):
    """(N, 3) for normalised colour images: the `SIGNS`.

    Args:
        grey_levels: How many of them one unit of each channel is.
    """

    def __init__(self, grey_levels: Sequence[float]) -> None:
        super().__init__()
        bank = cosine_bank(3) * torch.tensor(grey_levels).view(3, 1, 1)
        squares = torch.arange(BLOCK).square()
        frequencies = (squares[:, None] + squares).flatten().sqrt()
        middle, fine = (frequencies > 1.5) & (frequencies < 3.5), frequencies > 5
        self.colours = nn.Buffer(bank[1:, middle | fine].flatten(0, 1))
        groups = torch.stack([middle, fine])[:, middle | fine].repeat(1, 2)
        self.averages = nn.Buffer(groups / groups.sum(1, keepdim=True))
        self.finest = nn.Buffer(bank[:, frequencies > 7].flatten(0, 1))

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast("cuda", enabled=False):  # The squares would overflow float16.
            energies = self.averages @ in_blocks(_thumbnails(images), self.colours).flatten(2).square()
            finest = in_blocks(images, self.finest).flatten(2).square().mean(2, keepdim=True)
        return torch.cat([_veil(energies), _spot(energies[:, 1]), _tone(finest.flatten(1))], 1)


def _thumbnails(images: Tensor) -> Tensor:
    """The bottom and right edges are drawn out until the last block reaches them."""
    sides = [int(side) for side in images.shape[2:]]
    factors = [max(1, side // THUMBNAIL) for side in sides]
    down, across = ((BLOCK * by - side) % (LEAST_STEP * by) for side, by in zip(sides, factors, strict=True))
    if down or across:
        images = nn.functional.pad(images, (0, across, 0, down), mode="replicate")
    return nn.functional.avg_pool2d(images, factors) if max(factors) > 1 else images


def _veil(energies: Tensor) -> Tensor:
    """Colour detail even in the calmest blocks. A colourful subject leaves some calm; an overlay does not."""
    calm_middle, calm_fine = (1 / (1 / (energies + QUIET)).mean(2, keepdim=True)).flatten(1).split(1, 1)
    average = energies[:, 0].mean(1, keepdim=True) + QUIET
    calm, average = (((each - calm_fine).relu() + QUIET).log() for each in (calm_middle, average))
    return torch.clamp(calm / 2 - average / 3, min=USUAL_VEIL)


def _spot(fine: Tensor) -> Tensor:
    """Fine colour detail in one block, far beyond the others'."""
    return (fine.amax(1, keepdim=True) - 2 * fine.mean(1, keepdim=True)).relu().sqrt()


def _tone(finest: Tensor) -> Tensor:
    """One frequency of colour far beyond the others, and beyond what a real edge's brightness explains."""
    bands = int(finest.shape[1]) // 3
    brightness, colours = finest[:, :bands], finest[:, bands:]
    unexplained = colours - torch.cat([brightness, brightness], 1) / 8
    return (unexplained.amax(1, keepdim=True) - 5 * colours.mean(1, keepdim=True)).relu().sqrt()
