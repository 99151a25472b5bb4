"""The CUPID paper's measures of forgetting."""

from collections.abc import Sequence

import torch
from torch import Tensor

from instantforget_audit.images import deal
from instantforget_audit.measures import Json, entropy, mean, rate
from instantforget_audit.probes import balanced_accuracy, probe


def forgetting(right: Tensor, forgotten: Tensor, groups: Sequence[str] | None, aligned: str | None) -> Json:
    """RA and FA are accuracy on the other classes and on the forgotten one. Within the latter, the gap is
    between the aligned group and the rest, and WGA is the accuracy of the group that is least forgotten."""
    figures: Json = {"ra": rate(right[~forgotten]), "fa": rate(right[forgotten]), "gap": None, "wga": None}
    if groups is None:
        return figures
    members = {
        name: torch.tensor([group == name for group in groups]) & forgotten for name in sorted(set(groups))
    }
    figures["groups"] = {name: mean(right[rows]) for name, rows in members.items() if rows.any()}
    figures["wga"] = max(figures["groups"].values())
    if aligned and aligned in figures["groups"] and len(figures["groups"]) > 1:
        figures["aligned"] = figures["groups"][aligned]
        figures["conflicting"] = mean(right[forgotten & ~members[aligned]])
        figures["gap"] = abs(figures["aligned"] - figures["conflicting"])
    return figures


def membership(members: Tensor, strangers: Tensor, forgotten: Tensor) -> Json | None:
    """MIA, from logits: the share of the forget set that an attack on entropy takes for training data."""
    entropies = entropy(torch.cat([members, strangers, forgotten]))[:, None]
    if not entropies.isfinite().all():
        return None
    known = len(members) + len(strangers)
    return rate(probe(entropies[:known], torch.arange(known) < len(members), entropies[known:]))


def shortcut_probe(features: Tensor, groups: Sequence[str], seed: int) -> Json | None:
    """How well the group can still be read off the features. Each half is scored by the other's probe."""
    names = sorted(set(groups))
    labels = torch.tensor([names.index(group) for group in groups])
    first, second = deal(labels.numpy(), {"first": 0.5, "second": 0.5}, seed).values()
    if not features.isfinite().all() or min(len(labels[half].unique()) for half in (first, second)) < 2:
        return None
    predicted = torch.empty_like(labels)
    for fitted, scored in (first, second), (second, first):
        predicted[scored] = probe(features[fitted], labels[fitted], features[scored])
    return {"accuracy": balanced_accuracy(predicted, labels), "chance": 1 / len(names)}
