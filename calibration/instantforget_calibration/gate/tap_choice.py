"""Chooses where the layered method reads a model, and what it reads there."""

import difflib
import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from torch import nn

from instantforget.errors import CalibrationRefused
from instantforget.graphs.module import graph_in
from instantforget.images import Preprocessing
from instantforget.models.classifier import trial_batch
from instantforget.taps import Statistic, View
from instantforget_calibration.gate.dataflow import Sighting
from instantforget_calibration.gate.watching import sightings

MOST_TAPS = 8
FEWEST_BOTTLENECKS = 4
MOST_CHANNELS = 4096
# Where the probe reads, as shares of the depth: late enough to know the class, early enough that a
# trigger has not yet taken over.
PROBE_DEPTHS = (0.4, 0.55)
MOST_GRID_CELLS = 4
MOST_GRID_VALUES = 4096


def choose_views(
    model: nn.Module, preprocessing: Preprocessing, taps: Sequence[str] | None = None
) -> tuple[View, ...]:
    """Means at every tap, peaks in the deeper half, and the probe's grids. There may be no tap."""
    seen = sightings(model, trial_batch(preprocessing))
    # The head of an ONNX graph comes after all that is seen.
    last = max((tap.depth for tap in seen), default=0) + (graph_in(model) is not None)
    if not (chosen := _named(seen, taps) if taps else _spread_along_depth(seen, last)):
        return ()
    deep = [tap for tap in chosen[len(chosen) // 2 :] if tap.positions > 1]
    depths = np.array([tap.depth for tap in chosen]) / max(1, last)
    middle = [chosen[place] for place in sorted({abs(depths - depth).argmin() for depth in PROBE_DEPTHS})]

    def view(tap: Sighting, statistic: Statistic, cells: int = 1) -> View:
        return View(site=tap.site, layout=tap.layout, statistic=statistic, cells=cells)

    return (
        *(view(tap, "mean") for tap in chosen),
        *(view(tap, "peak") for tap in deep),
        *(
            view(tap, "grid", min(MOST_GRID_CELLS, math.isqrt(MOST_GRID_VALUES // tap.channels)))
            for tap in middle
        ),
    )


def _spread_along_depth(seen: Sequence[Sighting], last: int) -> list[Sighting]:
    usable = [tap for tap in seen if 0 < tap.depth < last and tap.channels <= MOST_CHANNELS]
    # Bottlenecks are the outputs of whole blocks. A model with long skips or parallel streams has few.
    candidates = _one_per_depth([tap for tap in usable if tap.is_bottleneck])
    if len(candidates) < FEWEST_BOTTLENECKS:
        candidates = _one_per_depth(usable)
    while len(candidates) > MOST_TAPS:  # Drop the tap whose neighbours are closest; the last one stays.
        depths = np.array([0, *(tap.depth for tap in candidates)])
        del candidates[(depths[2:] - depths[:-2]).argmin()]
    return candidates


def _one_per_depth(seen: Sequence[Sighting]) -> list[Sighting]:
    """The last tensor before the next layer, so after the activation.

    It comes before any global pooling or layer norm, which would hide where and how hard a trigger pushes.
    """

    def preference(tap: Sighting) -> tuple[int, ...]:
        return (
            tap.positions > 1,
            not tap.is_rescaled,
            tap.value,
            tap.site.side == "output",
            -len(tap.site.module),
        )

    return [max(group, key=preference) for _, group in groupby(seen, key=lambda tap: tap.depth)]


def _named(seen: Sequence[Sighting], names: Sequence[str]) -> list[Sighting]:
    known = {str(tap.site): tap for tap in seen}
    wanted = set()
    for given in names:
        # A model with unusual outputs is held in an adapter, which its owner knows nothing of.
        name = next((name for name in (given.strip(), f"wrapped.{given.strip()}") if name in known), None)
        if name is None:
            close = difflib.get_close_matches(given, known, cutoff=0)
            raise CalibrationRefused(
                f"--taps: no module {given!r} runs and gives one tensor per image. Write NAME for a module's "
                f"output, NAME:input for its input, NAME#2 for its second call. Closest: {', '.join(close)}"
            )
        if known[name].channels > MOST_CHANNELS:
            raise CalibrationRefused(
                f"--taps: {given} has {known[name].channels:,} channels, and the limit is "
                f"{MOST_CHANNELS:,}; tap it before it is flattened"
            )
        wanted.add(name)
    return [tap for name, tap in known.items() if name in wanted]
