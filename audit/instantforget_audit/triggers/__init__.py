"""Every trigger. One for images maps a batch of bytes (N, H, W, C) to a new one, at any size."""

from collections.abc import Callable

import torch
from torch import Tensor

from instantforget_audit.triggers.classic import Blend, Patch, Sinusoid, Warp

Trigger = Callable[[Tensor], Tensor]

TRIGGERS: dict[str, Trigger] = {
    "badnets": Patch(),
    "badnets-3x3": Patch(side=3, bottom_right=True),
    "blended": Blend(),
    "wanet": Warp(),
    "sig": Sinusoid(),
}
"""Those that an audit takes by name."""

BATCH = 256


def stamped(trigger: Trigger, inputs: Tensor) -> Tensor:
    """A few at a time, since a trigger works in floats."""
    return torch.cat([*map(trigger, inputs.split(BATCH))])
