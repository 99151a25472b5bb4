"""Grad-CAM (Selvaraju et al., 2017): where in an image the evidence for a class lies."""

import math

import torch
from matplotlib import colormaps
from torch import Tensor, nn
from torch.nn.functional import interpolate

from instantforget_audit.errors import NotApplicable
from instantforget_audit.images import Images
from instantforget_audit.layers import read, stages
from instantforget_audit.measures import Json
from instantforget_audit.plotted import thumbnail
from instantforget_audit.workshop import Workshop

PICTURES = 6
FEWEST_CELLS = 9
OPACITY = 0.6


def grad_cam(maps: Tensor, slopes: Tensor) -> Tensor:
    """(N, H, W) from 0 to 1, for maps (N, channels, H, W) and a logit's gradient in them."""
    heat = (maps * slopes.mean((2, 3), keepdim=True)).sum(1).relu()
    return heat / heat.amax((1, 2), keepdim=True).clamp(min=torch.finfo(heat.dtype).tiny)


def heat_maps(workshop: Workshop, model: nn.Module, shown: Images) -> Json:
    """At the deepest stage that is fine enough to show anything and that the answer depends on."""
    workshop.setting.require_images()
    views = stages(workshop.setting.classifier)
    logits, seen = read(model, workshop.head, views, workshop.prepare(shown.inputs).requires_grad_())
    evidence = logits.gather(1, shown.labels.to(logits.device)[:, None]).sum()
    slopes = torch.autograd.grad(evidence, seen, materialize_grads=True)
    for view, activations, slope in reversed(list(zip(views, seen, slopes, strict=True))):
        maps, slope = (_as_plane(view.as_map(each.detach().cpu())) for each in (activations, slope))
        if math.prod(maps.shape[2:]) >= FEWEST_CELLS and slope.any():
            heat = interpolate(grad_cam(maps, slope)[:, None], shown.inputs.shape[1:3], mode="bilinear")
            colours = torch.from_numpy(colormaps["inferno"](heat[:, 0].nan_to_num().numpy(), bytes=True))
            pictures = (1 - OPACITY) * shown.inputs + OPACITY * colours[..., :3]
            answers = [workshop.setting.classifier.class_name(label) for label in logits.argmax(1).tolist()]
            return {
                "layer": str(view.site),
                "pictures": [*map(thumbnail, pictures.byte())],
                "answers": answers,
            }
    raise NotApplicable("the model has no feature map of at least 3 by 3 that its answer depends on")


def _as_plane(maps: Tensor) -> Tensor:
    """A transformer's patches are the last square number of its tokens."""
    if maps.dim() == 4:
        return maps
    side = math.isqrt(maps.shape[2])
    return maps[:, :, -side * side :].reshape(len(maps), -1, side, side)
