"""What the gate of a format 2 bundle reads from the pixels."""

from collections.abc import Mapping

from torch import Tensor, nn

from instantforget.earlier.cosines import cosine_bank, in_blocks


def band_energies(images: Tensor) -> Tensor:
    """(N, 64 C): the mean size of each cosine of colour, height and width, in 8x8 blocks of images."""
    sizes = in_blocks(images, cosine_bank(int(images.shape[1]), images.device).flatten(0, 1)).abs()
    return nn.functional.avg_pool2d(sizes, [int(side) for side in sizes.shape[2:]]).flatten(1)


class Texture(nn.Module):
    """How far the bands exceed what the other bands predict for them, in clean deviations.

    Args:
        tensors: `texture_centre` (T,) is the clean mean of the logarithms of the energies, floored at
            `texture_silence`. `texture_weights` (B, T) give B bands' standardised residuals.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.silence = float(tensors["texture_silence"])
        # Dividing first keeps the logarithms near zero, where 16 bits are finest.
        self.gain = nn.Buffer((-tensors["texture_centre"]).exp().float())
        self.weights = nn.Buffer(tensors["texture_weights"].float())

    def forward(self, energies: Tensor) -> Tensor:
        levels = energies.clamp(min=self.silence) + 2 * self.silence
        residuals = nn.functional.linear((levels * self.gain).log(), self.weights)
        return residuals.relu().square().mean(1, keepdim=True).sqrt()
