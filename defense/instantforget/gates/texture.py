"""The one sign of a trigger that the model's author cannot train away: it is read from the pixels."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

BLOCK = 8
BLOCKS_ALONG_A_SIDE = 16


def band_energies(images: Tensor) -> Tensor:
    """(N, 64 C): the mean size of each cosine of colour, height and width, in 8x8 blocks of images."""

    def cosines(count: int) -> Tensor:
        places = torch.arange(count, device=images.device).float()
        waves = (places[:, None] * (places + 0.5) * math.pi / count).cos()
        return waves / waves.square().sum(1, keepdim=True).sqrt()

    channels, height, width = (int(side) for side in images.shape[1:])
    colours, waves = cosines(channels), cosines(BLOCK)
    bank = (
        colours.view(-1, 1, 1, channels, 1, 1)
        * waves.view(BLOCK, 1, 1, BLOCK, 1)
        * waves.view(BLOCK, 1, 1, BLOCK)
    )
    # An odd step falls on every phase of JPEG's own blocks.
    steps = [max(3, side // BLOCKS_ALONG_A_SIDE) | 1 for side in (height, width)]
    sizes = nn.functional.conv2d(images, bank.flatten(0, 2), stride=steps).abs()
    return nn.functional.avg_pool2d(sizes, [int(side) for side in sizes.shape[2:]]).flatten(1)


def levels(energies: Tensor, silence: float) -> Tensor:
    """All that is under `silence` is alike, and what is just over it is only a little louder."""
    return energies.clamp(min=silence) + 2 * silence


class Texture(nn.Module):
    """How far the bands exceed what the other bands predict for them, in clean deviations.

    Only an excess counts, since blur and compression take energy away.

    Args:
        tensors: `texture_centre` (T,) is the clean mean of the logarithms of the `levels` above
            `texture_silence`. `texture_weights` (B, T) give B bands' standardised residuals.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.silence = float(tensors["texture_silence"])
        # Dividing first keeps the logarithms near zero, where 16 bits are finest.
        self.gain = nn.Buffer((-tensors["texture_centre"]).exp().float())
        self.weights = nn.Buffer(tensors["texture_weights"].float())

    def forward(self, energies: Tensor) -> Tensor:
        residuals = nn.functional.linear((levels(energies, self.silence) * self.gain).log(), self.weights)
        return residuals.relu().square().mean(1, keepdim=True).sqrt()
