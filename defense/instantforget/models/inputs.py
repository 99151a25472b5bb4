"""Settles a model's preprocessing from what it states and what the user gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import ValidationError
from torch import nn

from instantforget.errors import InvalidOption, ModelError
from instantforget.images import Preprocessing

PIXEL_RANGES = 1, 255


def settle_preprocessing(
    stated: Mapping[str, Any], given: Mapping[str, Any], channels: int | nn.Module
) -> Preprocessing:
    """`channels` is their number, or a model that shows it."""
    stated, given = dict(stated), dict(given)
    if (white := given.pop("pixel_range", 1)) not in PIXEL_RANGES:
        raise ModelError(f"--pixel-range is 1 or 255, not {white}.")
    for key in given.keys() & {"mean", "std", "shape", "size", "resize"}:
        values = np.ravel(given[key]).tolist()
        if len(values) == 1 and key in ("size", "resize"):
            values = values * 2 if key == "size" else values[0]
        given[key] = [value / white for value in values] if key in ("mean", "std") else values
    if "shape" in given:
        if white != 1 or given.get("bgr"):
            raise ModelError("--bgr and --pixel-range are for pictures, and cannot go with --shape.")
        fields = given
    else:
        if "size" in given and given["size"] != list(stated.get("size", ())):
            stated.pop("resize", None)  # It belongs to the stated size.
        fields = {**stated, **given}
        if missing := [f"--{key}" for key in ("size", "mean", "std") if key not in fields]:
            raise ModelError(
                f"Nothing states how this model's inputs were prepared. Give {', '.join(missing)} as in "
                f"training, for pixels from 0 to {white} (--mean 0 --std 1 if they were not normalised), or "
                "--shape for arrays that are not images."
            )
        if white == 1 and max(map(abs, fields["mean"]), default=0) > 1:
            raise ModelError("--mean is for pixels from 0 to 1. For 0 to 255, add --pixel-range 255.")
        if "resize" in given and np.less(given["resize"], fields["size"]).any():
            raise ModelError(
                f"Bad preprocessing: --resize {given['resize']} is smaller than the crop {fields['size']}."
            )
        fields["channels"] = channels if isinstance(channels, int) else _channels(channels, fields)
    try:
        return Preprocessing(**fields)
    except ValidationError as error:
        fault = InvalidOption.first_of(error.errors())
        raise ModelError(
            f"Bad preprocessing: {': '.join(filter(None, (fault.flag, fault.cause)))}."
        ) from error


def _channels(module: nn.Module, fields: Mapping[str, Any]) -> int:
    stem = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.Linear)), None)
    if max(len(fields["mean"]), len(fields["std"])) == 3 and not (
        isinstance(stem, nn.Conv2d) and stem.in_channels == 1
    ):
        return 3
    if isinstance(stem, nn.Conv2d):
        return 1 if stem.in_channels == 1 else 3
    return 1 if isinstance(stem, nn.Linear) and stem.in_features == np.prod(fields["size"]) else 3
