"""Whole feature maps from inside any model."""

from collections.abc import Sequence
from itertools import groupby

from torch import Tensor, nn

from instantforget.graphs.module import graph_in
from instantforget.models import Classifier
from instantforget.models.classifier import trial_batch
from instantforget.observer import Observer
from instantforget.taps import TapObserver, View
from instantforget_audit.errors import NotApplicable
from instantforget_calibration.gate.dataflow import Sighting
from instantforget_calibration.gate.watching import sightings

FEWEST_STAGES = 4


class Stage(View, frozen=True):
    """A view that keeps the very tensor that the model goes on with, so gradients can reach it."""

    def summarise(self, activations: Tensor) -> Tensor:
        return activations

    def as_map(self, activations: Tensor) -> Tensor:
        """(N, channels, *positions), whatever the model's own order."""
        if self.layout == "sequence_first":
            return activations.movedim(0, -1)
        return activations if self.layout == "channels_first" else activations.movedim(-1, 1)


def require_torch(classifier: Classifier, for_its: str) -> None:
    if graph_in(classifier.module):
        raise NotApplicable(f"it needs the model's {for_its}, which an exported graph does not give")


def seen_in(classifier: Classifier) -> list[Sighting]:
    return sightings(classifier.module, trial_batch(classifier.preprocessing))


def module_outputs(classifier: Classifier) -> list[tuple[Sighting, nn.Module]]:
    """In running order, which need not be the order in which the model lists its modules."""
    require_torch(classifier, "modules")
    outputs = [seen for seen in seen_in(classifier) if seen.site.side == "output"]
    return [(seen, classifier.module.get_submodule(seen.site.module)) for seen in outputs]


def stages(classifier: Classifier) -> list[Stage]:
    """The last map at each resolution; or, where that never changes, blocks spread along the depth."""

    def last_of(group: Sequence[Sighting]) -> Sighting:
        return max(group, key=lambda seen: (seen.value, seen.site.side == "output", -len(seen.site.module)))

    maps = [seen for seen in seen_in(classifier) if seen.depth and seen.positions > 1]
    blocks = [seen for seen in maps if seen.is_bottleneck] or maps
    if not blocks:
        raise NotApplicable("the model has no feature maps")
    # Pooling adds no depth, and the map before it is the one that a stage computed.
    blocks = [
        last_of([seen for seen in group if seen.positions == max(each.positions for each in group)])
        for group in (list(group) for _, group in groupby(blocks, key=lambda seen: seen.depth))
    ]
    chosen = [list(group)[-1] for _, group in groupby(blocks, key=lambda seen: seen.positions)]
    if len(chosen) < FEWEST_STAGES - 1:
        chosen = blocks[:: -max(1, len(blocks) // FEWEST_STAGES)][::-1]
    return [Stage(site=seen.site, layout=seen.layout, statistic="mean") for seen in chosen]


def read(model: nn.Module, head: str, views: Sequence[View], inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The logits, and what each view saw."""
    logits, _, seen = TapObserver(Observer(model, head), views).read(inputs)
    return logits, seen
