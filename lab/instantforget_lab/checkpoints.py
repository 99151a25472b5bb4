"""A recipe's model in a folder: trained once, resumed if it was stopped, and read back afterwards."""

from collections.abc import Callable
from pathlib import Path

from safetensors.torch import load_file, save_file

from instantforget.atomic import new_file
from instantforget.engines.hardware import best_device
from instantforget.models import Classifier
from instantforget_lab.attacks import Attack
from instantforget_lab.data import DataSet
from instantforget_lab.implanting import implant, untrained
from instantforget_lab.recipe import Recipe

WEIGHTS = "model.safetensors"
UNFINISHED = "training.pt"


def train_into(
    folder: Path,
    recipe: Recipe,
    data: DataSet,
    *,
    start: Classifier | None = None,
    attack: Attack | None = None,
    on_step: Callable[[int, int], None] | None = None,
) -> None:
    if not (folder / WEIGHTS).exists():
        model = implant(
            recipe,
            *data.train,
            start or untrained(recipe, data.preprocessing, len(data.class_names)),
            attack=attack,
            device=best_device(),
            checkpoint=folder / UNFINISHED,
            on_step=on_step,
        )
        with new_file(folder / WEIGHTS) as draft:
            save_file({key: value.contiguous() for key, value in model.module.state_dict().items()}, draft)
    (folder / UNFINISHED).unlink(missing_ok=True)


def read_model(folder: Path, recipe: Recipe, data: DataSet) -> Classifier:
    model = untrained(recipe, data.preprocessing, len(data.class_names))
    model.module.load_state_dict(load_file(folder / WEIGHTS))
    return model
