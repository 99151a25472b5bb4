"""Training tools store a weight as several tensors, and leave counters. Here it is made plain again."""

import re
from collections.abc import Collection
from dataclasses import replace

from torch import Tensor

from instantforget.errors import ModelError
from instantforget.models.checkpoints import Checkpoint, State

# Of the thop profiler, and of AveragedModel.
_COUNTERS = {"total_ops", "total_params", "n_averaged"}
# The endings of each tool's tensors, in their older and newer spellings.
_PRUNED = (("_orig", "_mask"),)
_WEIGHT_NORM = ("_g", "_v"), (".original0", ".original1")
_SPECTRAL_NORM = ("_orig", "_u", "_v"), (".original", ".0._u", ".0._v")


def with_plain_weights(checkpoint: Checkpoint, expected: Collection[str]) -> Checkpoint:
    """What the architecture itself keeps in several tensors, as `expected` shows, is left as it is."""
    own = {_tail(name) for name in expected}
    tensors = {
        path: tensor
        for path, tensor in checkpoint.tensors.items()
        if path.rpartition(".")[2] not in _COUNTERS or _tail(path) in own
    }
    groups = dict(checkpoint.groups)
    for spellings, fold in (_PRUNED, Tensor.mul), (_SPECTRAL_NORM, _spectral), (_WEIGHT_NORM, _normed):
        for endings in spellings:
            for stem, paths in _stems(tensors, endings).items():
                name = re.sub(r"parametrizations\.(\w+)$", r"\1", stem)
                if _tail(paths[0]) in own or name in tensors:
                    continue
                try:
                    tensors[name] = fold(*(tensors.pop(path).float() for path in paths))
                except (RuntimeError, IndexError) as error:
                    raise ModelError(
                        f"{checkpoint.name}: the parts of {name} do not fit together."
                    ) from error
                groups[name] = groups[paths[0]]
    return replace(checkpoint, tensors=tensors, groups=groups)


def _tail(path: str) -> str:
    """Enough of a path to know its layer by, under any prefix."""
    return ".".join(path.replace("module.", "").split(".")[-4 if "parametrizations." in path else -2 :])


def _stems(tensors: State, endings: tuple[str, ...]) -> dict[str, list[str]]:
    stems = (path.removesuffix(endings[0]) for path in tensors if path.endswith(endings[0]))
    parts = {stem: [stem + ending for ending in endings] for stem in stems}
    return {stem: paths for stem, paths in parts.items() if all(path in tensors for path in paths)}


def _normed(length: Tensor, direction: Tensor) -> Tensor:
    return direction * length / direction.square().sum_to_size(length.shape).sqrt()


def _spectral(weight: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """A transposed convolution has its outputs on the second axis."""
    matrix = weight if len(weight) == len(left) else weight.transpose(0, 1)
    return weight / (left @ matrix.flatten(1) @ right)
