"""Matching a checkpoint's tensors to a model's, exactly."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

import torch
from torch import nn

from instantforget.errors import ModelError
from instantforget.models.checkpoints import Checkpoint, State
from instantforget.models.reparametrised import with_plain_weights

_WRAPPERS = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")
_AVERAGED = re.compile(r"(?<![a-z])(?:ema|swa)(?![a-z])", re.IGNORECASE)
# What a Lightning module holds beside the model, and that plays no part in a prediction.
_TRAINING_ONLY = re.compile(r"criterion|loss|metric", re.IGNORECASE)


def select_state(checkpoint: Checkpoint, expected: Collection[str], key: str | None = None) -> State:
    """The model's tensors out of the checkpoint, under the model's names where they correspond."""
    checkpoint = with_plain_weights(checkpoint, expected)
    names = {_WRAPPERS.sub("", name): name for name in expected}
    paths = {_WRAPPERS.sub("", path): path for path in checkpoint.tensors}
    if len(paths) < len(checkpoint.tensors) or len(names) < len(expected):
        names, paths = {name: name for name in expected}, {path: path for path in checkpoint.tensors}
    chosen = "" if key is None else _WRAPPERS.sub("", f"{key.rstrip('.')}.")
    if not any(path.startswith(chosen) for path in paths):
        raise ModelError(f"{checkpoint.name} has nothing under {key!r}. It holds {listing(paths)}.")
    paths = {path: original for path, original in paths.items() if path.startswith(chosen)}

    prefix = _best_prefix(checkpoint.name, paths, names)
    inside = {
        path.removeprefix(prefix): original for path, original in paths.items() if path.startswith(prefix)
    }
    groups = {checkpoint.groups[original] for name, original in inside.items() if name in names}
    state = {
        names.get(name, name): checkpoint.tensors[original]
        for name, original in inside.items()
        if not groups or checkpoint.groups[original] in groups
    }
    # Tensors beside the prefix may be layers that the SPEC lacks, so they count as unexpected.
    for path, original in paths.items():
        beside = checkpoint.groups[original] in groups and not path.startswith(prefix)
        if beside and not (_TRAINING_ONLY.search(path) or _AVERAGED.search(path)):
            state[original] = checkpoint.tensors[original]
    return state


def _best_prefix(source: str, paths: Iterable[str], names: Collection[str]) -> str:
    matches: Counter[str] = Counter()
    for path in paths:
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", path))]
        matches.update(path[:start] for start in starts if path[start:] in names)
    most = max(matches.values(), default=0)
    best = [prefix for prefix, count in matches.items() if count == most]
    best = [prefix for prefix in best if not _AVERAGED.search(prefix)] or best
    if len(best) > 1 and most > len(names) / 2:
        choices = listing(prefix.rstrip(".") for prefix in best)
        raise ModelError(f"{source} holds several sets of weights ({choices}). Pick one with --weights-key.")
    return min(best, key=len, default="")


def stated_classes(module: nn.Module, state: State) -> int | None:
    """The checkpoint's number of classes, if that alone keeps it from fitting."""
    pairs = [(own.shape, state[name].shape) for name, own in module.state_dict().items() if name in state]
    differing = [(own, given) for own, given in pairs if own != given]
    if any(not own or not given or own[1:] != given[1:] for own, given in differing):
        return None
    counts = {given[0] for _, given in differing}
    return counts.pop() if len(counts) == 1 else None


def load_state(module: nn.Module, state: State, source: str) -> None:
    own = module.state_dict(keep_vars=True)
    given = {id(own[name]) for name in state if name in own}
    check_fit(
        source,
        # A tied weight may be stored once, and old checkpoints have no batch counters.
        missing=[
            name
            for name, tensor in own.items()
            if id(tensor) not in given and not name.endswith("batches_tracked")
        ],
        unexpected=sorted((name for name in state if name not in own), key=lambda name: "batches" in name),
        reshaped=[(name, state[name].shape, own[name].shape) for name in own if name in state],
    )
    check_values(state, source)
    try:
        module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise ModelError(f"{source} does not fit the model: {error}") from error


def check_fit(
    source: str,
    *,
    missing: Collection[str],
    unexpected: Collection[str],
    reshaped: Iterable[tuple[str, Iterable[int], Iterable[int]]],
) -> None:
    wrong = [f"{name} is {tuple(given)}, not {tuple(own)}" for name, given, own in reshaped if given != own]
    faults = {"missing": missing, "unexpected": unexpected, "of another shape": wrong}
    if found := [
        f"{len(names)} key(s) {fault} ({listing(names)})" for fault, names in faults.items() if names
    ]:
        raise ModelError(
            f"{source} does not fit the model: {'; '.join(found)}. Check --model, and set its width, depth "
            "or channels with --model-arg."
        )


def check_values(state: State, source: str) -> None:
    for name, tensor in state.items():
        if not isinstance(tensor, torch.Tensor):  # a module's extra state
            continue
        if tensor.is_quantized or tensor.is_meta or tensor.is_complex() or tensor.layout != torch.strided:
            raise ModelError(f"{source}: {name} is not a plain tensor. Save dense floating-point weights.")
        if tensor.is_floating_point() and not tensor.float().isfinite().all():
            raise ModelError(f"{source} holds non-finite weights (NaN or infinity) in {name}.")


def listing(names: Iterable[str], most: int = 4) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")
