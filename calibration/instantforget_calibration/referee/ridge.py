"""Kernel ridge regression from embeddings to classes, with each image's exact leave-one-out prediction."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from instantforget.referees import embedding, likeness

RIDGE = 0.1


class Ridge(NamedTuple):
    inverse: Tensor
    """Of the anchors' kernel matrix, ridge included."""
    votes: Tensor
    left_out: Tensor
    """What all the other anchors say of each."""

    @classmethod
    def fit(cls, anchors: Tensor, wanted: Tensor) -> Self:
        kernel = likeness(anchors, anchors)
        kernel.diagonal().add_(RIDGE)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        votes = inverse @ wanted
        return cls(inverse, votes, wanted - votes / inverse.diagonal()[:, None])


def centred_embedding(features: Sequence[Tensor]) -> Tensor:
    return embedding(features, torch.cat([each.mean(0) for each in features]))


def votes_of_others(unit: Tensor, wanted: Tensor, anchors: Tensor) -> Tensor:
    """What the rows in the mask `anchors` say of every row, none speaking for itself."""
    ridge = Ridge.fit(unit[anchors], wanted[anchors])
    votes = likeness(unit, unit[anchors]) @ ridge.votes
    votes[anchors] = ridge.left_out
    return votes
