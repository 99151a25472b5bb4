"""The cosine transform of 8x8 blocks of an image, as a convolution."""

import math

import torch
from torch import Tensor, nn

BLOCK = 8
BLOCKS_ALONG_A_SIDE = 16
LEAST_STEP = 3


def cosine_bank(channels: int, device: torch.device | None = None) -> Tensor:
    """(C, 64, C, 8, 8): a filter for each cosine of colour, and of height and width. Brightness is first."""

    def cosines(count: int) -> Tensor:
        places = torch.arange(count, device=device).float()
        waves = (places[:, None] * (places + 0.5) * math.pi / count).cos()
        return waves / waves.square().sum(1, keepdim=True).sqrt()

    colours, waves = cosines(channels), cosines(BLOCK)
    bank = (
        colours.view(-1, 1, 1, channels, 1, 1)
        * waves.view(BLOCK, 1, 1, BLOCK, 1)
        * waves.view(BLOCK, 1, 1, BLOCK)
    )
    return bank.flatten(1, 2)


def in_blocks(images: Tensor, filters: Tensor) -> Tensor:
    """Each filter's response in blocks that are spread over the images."""
    # An odd step falls on every phase of JPEG's own blocks.
    steps = [max(LEAST_STEP, int(side) // BLOCKS_ALONG_A_SIDE) | 1 for side in images.shape[2:]]
    return nn.functional.conv2d(images, filters, stride=steps)
