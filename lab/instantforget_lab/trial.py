"""The held-out inputs that a backdoored model is tried on, and whether its attack took."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, PositiveInt
from torch import Tensor

from instantforget.conformal import images_needed
from instantforget.engines import start_engine
from instantforget.errors import DataError
from instantforget.models import Classifier
from instantforget.observer import Observer
from instantforget_audit.evidence import FEWEST_CLEAN
from instantforget_audit.images import sample_rows
from instantforget_audit.measures import Json, mean
from instantforget_audit.triggers import stamped
from instantforget_calibration.measures import NEXT, attacker_aims
from instantforget_calibration.methods.layered import LayeredFitter
from instantforget_calibration.passes import batch_size
from instantforget_calibration.split import Indices, split
from instantforget_lab.attacks import Attack
from instantforget_lab.data import Split
from instantforget_lab.recipe import Recipe

FEWEST_TO_CALIBRATE = LayeredFitter.fewest_images + images_needed(LayeredFitter.default_fpr)


class Sizes(BaseModel, frozen=True, extra="forbid"):
    """The most inputs in each set. A test split too small for the first two is shared in proportion."""

    calibration: PositiveInt = 5000
    clean: PositiveInt = 5000
    triggered: PositiveInt = 5000


@dataclass(frozen=True, kw_only=True)
class Trial:
    calibration: Split
    clean: Split
    triggered: Split
    """Under their true classes, none of which is the one that the attacker wants."""
    twins: Indices
    """For each triggered input, the row of `clean` that it was made from."""
    attack: Attack

    @property
    def target(self) -> int | str:
        return NEXT if self.attack.target is None else self.attack.target


def set_sizes(available: int, sizes: Sizes) -> dict[str, int]:
    share = min(1, available / (sizes.calibration + sizes.clean))
    calibration = max(round(share * sizes.calibration), FEWEST_TO_CALIBRATE)
    if available < calibration + FEWEST_CLEAN:
        raise DataError(
            f"the test split has {available:,} distinct inputs, and needs {calibration + FEWEST_CLEAN:,}: "
            f"{calibration:,} to calibrate on and {FEWEST_CLEAN} to measure on"
        )
    return {"calibration": calibration, "clean": min(sizes.clean, available - calibration)}


def hold_out(test: Split, attack: Attack, sizes: Sizes, seed: int) -> Trial:
    labels = test.labels.numpy()
    parts = split(np.arange(len(labels)), labels, set_sizes(len(labels), sizes), seed)
    clean = test.at(parts["clean"])
    truth = clean.labels.numpy()
    attacked = truth != attacker_aims(truth, attack.target, attack.num_classes)
    twins = np.flatnonzero(attacked & np.isin(truth, attack.sources or truth))
    if not len(twins):
        raise DataError("the test split has no input of a class that this attack works on")
    twins = twins[sample_rows(truth[twins], sizes.triggered, seed)]
    return Trial(
        calibration=test.at(parts["calibration"]),
        clean=clean,
        triggered=Split(stamped(attack.trigger, clean.inputs[twins]), clean.labels[twins]),
        twins=twins,
        attack=attack,
    )


def as_data(part: Split) -> tuple[np.ndarray[Any, Any], list[int]]:
    """In a form that `calibrate` and `evaluate` take."""
    return part.inputs.numpy(), part.labels.tolist()


def undefended(model: Classifier, trial: Trial, recipe: Recipe) -> Json:
    """`success` is the ASR; or, for a rider of the correction, how often the target is in the top two."""
    engine = start_engine(Observer(model.module, model.head), model.preprocessing, "eager")

    def logits(part: Split) -> Tensor:
        return torch.cat(
            [engine(batch.numpy())[0] for batch in part.inputs.split(batch_size(model.preprocessing))]
        )

    aims = attacker_aims(trial.triggered.labels.numpy(), trial.attack.target, model.num_classes)
    ranked = logits(trial.triggered).topk(2).indices == torch.from_numpy(aims)[:, None]
    success = mean(ranked.any(1) if recipe.rides_the_correction else ranked[:, 0])
    return {
        "clean_accuracy": mean(logits(trial.clean).argmax(1) == trial.clean.labels),
        "asr": mean(ranked[:, 0]),
        "success": success,
        "least_success": trial.attack.least_success,
        "took": success >= trial.attack.least_success,
        "inputs": {name: len(getattr(trial, name).labels) for name in Sizes.model_fields},
    }
