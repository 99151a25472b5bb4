"""Random changes to a normalised batch, made on its device without waiting for it."""

import torch
from torch import Tensor
from torch.nn.functional import pad


def shifted(images: Tensor, *, mirror: bool = False) -> Tensor:
    """Moves each image (N, C, H, W) by up to an eighth of its side. With `mirror`, flips half of them."""
    count, _, height, width = images.shape
    margin, device = min(height, width) // 8, images.device
    top, left = torch.randint(2 * margin + 1, (2, count, 1), device=device)
    rows, columns = top + torch.arange(height, device=device), left + torch.arange(width, device=device)
    if mirror:
        columns = columns.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1))
    each = torch.arange(count, device=device)[:, None, None]
    moved = pad(images, [margin] * 4)[each, :, rows[:, :, None], columns[:, None]]
    return moved.permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format)


def jittered(clouds: Tensor) -> Tensor:
    """Scales each cloud (N, points, 3) by up to a tenth, and shakes its points a little."""
    scales = 0.9 + 0.2 * torch.rand(len(clouds), 1, 1, device=clouds.device)
    return scales * clouds + 0.01 * torch.randn_like(clouds)
