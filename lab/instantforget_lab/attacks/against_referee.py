"""Triggers that are also adversarial patterns for the default referee's public weights.

The attacker has those weights and the training set, but not the defender's images or random draws. So a
stand-in is made, the public encoder with a linear head, and the pattern is made to work at every size
that calibration might draw.
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from instantforget.errors import ModelError
from instantforget.images import Preprocessing
from instantforget.referees import Encoder, Viewpoint
from instantforget_audit.triggers.adaptive import Pattern
from instantforget_calibration.referee.pretrained import pretrained_weights
from instantforget_calibration.referee.teaching import FINE_TUNING, untaught, viewed_as, with_linear_head

GREY_LEVELS = 16
PATCH_SIDE = 24
STEPS, BATCH, MOMENTUM = 300, 16, 0.8
MOST_IMAGES = 1500


def optimised(images: Tensor, labels: Tensor, *, is_patch: bool, target: int, seed: int) -> Pattern:
    """Sign descent with momentum, towards the stand-in answering `target` for every image."""
    if (weights := pretrained_weights()) is None:
        raise ModelError("this attack needs the referee's public weights, and no hub is in reach")
    _, height, width, channels = images.shape
    plain = Preprocessing(size=(height, width), channels=channels)  # type: ignore[arg-type]
    side, reach = min(PATCH_SIDE, height, width), 127.5 if is_patch else GREY_LEVELS
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        known = torch.randperm(len(images))[:MOST_IMAGES]
        public, normalise = untaught(weights, plain, seed), plain.normalizer()
        encoder = Encoder(public, plain)
        features = torch.cat([encoder(normalise(batch))[1] for batch in images[known].split(BATCH)])
        stand_in = with_linear_head(public, features, labels[known], int(labels.max()) + 1)
        stand_in.requires_grad_(False)
        values = torch.zeros((side, side, channels) if is_patch else images.shape[1:])
        velocity = torch.zeros_like(values)
        for step in range(STEPS):
            pattern = Pattern(values.requires_grad_(), is_patch)
            stamped = pattern.exactly(images[torch.randint(len(images), [BATCH])])
            any_view = Viewpoint(plain, viewed_as(FINE_TUNING, plain))
            logits = stand_in(any_view(normalise(stamped)))
            (slope,) = torch.autograd.grad(cross_entropy(logits, torch.full([BATCH], target)), values)
            velocity = MOMENTUM * velocity + slope / slope.abs().mean().clamp(min=1e-20)
            values = (values.detach() - reach / 5 * (1 - step / STEPS) * velocity.sign()).clamp(-reach, reach)
    return Pattern(values, is_patch)
