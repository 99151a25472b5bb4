"""Weighs the gate's evidence into alarms. docs/method.md gives them as formulas."""

from collections.abc import Sequence

import torch
from torch import Tensor

from instantforget.gates.layered import TINY
from instantforget.gates.signs import SIGNS
from instantforget.taps import View

# Beside each deep tap's own distance. An odd but clean picture excites every channel. A trigger excites a
# few, and leaves the rest as they were.
DEEP = {"torn": 0.35, "contrast": -0.33, "loudness": -0.3}
# Beside the bluff. What is strange from the first layers on is an odd picture; a trigger grows with depth.
BLUFF = {"bluff": 2.0, "torn": 0.8, "middle": 0.75, "early": -0.5, "loudness": -0.3}
# Those that start behind speak only when they are sure.
HEAD_STARTS = {"peaks": 0.6, "bluff": -1.7, "veil": -6.3, "spot": -7.0, "tone": -7.0}
# Some real pictures look veiled, so a veil only adds to the layers' alarms.
VEIL = 3.0
# In units of a rivalry's own variance. It spreads the regression over all the taps.
BLUFF_RIDGE = 0.5
# However even the calibration images are, a sign must exceed what ordinary photographs show.
LEAST_DEVIATIONS = {"veil": 0.13, "spot": 3.0, "tone": 0.6}


def fit_alarms(views: Sequence[View], residuals: Tensor) -> tuple[Tensor, Tensor]:
    """Weights (E, A) and head starts (A,), from clean evidence that is centred per predicted class."""
    means, peaks, has_signs = (
        sum(view.statistic == name for view in views) for name in ("mean", "peak", "signs")
    )
    far, peak_far, contrast, loudness, torn, rivalries, own_rivalry, signs = torch.arange(
        residuals.shape[1]
    ).split([means, peaks, 1, 1, means + peaks, means + peaks, 1, has_signs * len(SIGNS)])
    deviations = residuals.std(0).clamp(min=TINY)

    def unit(columns: Tensor, values: Tensor | float) -> Tensor:
        """Weights on these columns, scaled so that their sum has a deviation of 1."""
        weights = torch.zeros_like(deviations)
        weights[columns] = values
        deviation = float((residuals @ weights).std())
        return weights / deviation if deviation > TINY else 0 * weights

    def average(columns: Tensor) -> Tensor:
        return unit(columns, 1 / deviations[columns])

    # The bluff is the part of the top logit's lead that the taps' own opinions do not account for.
    opinions, lead = (residuals[:, columns] / deviations[columns] for columns in (rivalries, own_rivalry))
    gram = opinions.T @ opinions + BLUFF_RIDGE * len(opinions) * torch.eye(len(rivalries))
    slopes = torch.linalg.solve(gram, opinions.T @ lead)[:, 0]
    explained = float(1 - (lead[:, 0] - opinions @ slopes).square().mean())
    both = torch.cat([rivalries, own_rivalry])
    terms = {
        # Where the taps explain little, as with few images a class, it would only punish confidence.
        "bluff": max(0, explained) * unit(both, torch.cat([slopes, -slopes.new_ones(1)]) / deviations[both]),
        "torn": unit(torn, 1),  # A log-likelihood ratio in every view, so the views already share a unit.
        "contrast": average(contrast),
        "loudness": average(loudness),
        "early": average(far[: means // 4]),
        "middle": average(far[means // 4 : means // 2]),
    }

    def mixed(shares: dict[str, float]) -> Tensor:
        return torch.stack([share * terms[name] for name, share in shares.items()]).sum(0)

    alarms = [(average(column) + mixed(DEEP), 0.0) for column in far[means // 2 :]]
    alarms.append((mixed(BLUFF), HEAD_STARTS["bluff"]))
    if peaks:
        alarms.append((average(peak_far), HEAD_STARTS["peaks"]))
    if has_signs:
        own = {
            name: (torch.arange(len(deviations)) == column) / deviations.clamp(min=LEAST_DEVIATIONS[name])
            for name, column in zip(SIGNS, signs, strict=True)
        }
        alarms += [(alarm + VEIL * own["veil"], start + HEAD_STARTS["veil"]) for alarm, start in alarms]
        alarms += [(own[name], HEAD_STARTS[name]) for name in ("spot", "tone")]
    weights, head_starts = zip(*alarms, strict=True)
    return torch.stack(weights, 1), torch.tensor(head_starts)
