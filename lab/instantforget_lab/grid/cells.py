"""The cells that a config asks for, and where each keeps its results."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from itertools import product
from pathlib import Path

from pydantic import ValidationError

from instantforget.errors import InputError, InstantForgetError
from instantforget_audit.measures import Json
from instantforget_audit.request import AuditRequest
from instantforget_calibration.measures import NEXT
from instantforget_lab.attacks import attack_of
from instantforget_lab.backbones import architecture
from instantforget_lab.data import DataSet, load_data
from instantforget_lab.grid.config import Config, Group, first_fault
from instantforget_lab.recipe import Recipe
from instantforget_lab.store import key_of, read_json
from instantforget_lab.trial import Sizes, set_sizes

STAGES = ("trained", "undefended", "default", "veto", "paper", "audits")
TRAINED = "trained.json"


@dataclass(frozen=True)
class Place:
    data: Path
    folder: Path
    clean_folder: Path
    """The clean model's, which many cells share."""
    files: Mapping[str, Path]
    """Each stage's result."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Cell:
    groups: tuple[str, ...]
    data: str
    recipe: Recipe
    clean: Recipe
    fine_tune: bool
    sizes: Sizes
    audits: AuditRequest | None
    place: Place | None = None
    """None while its data is not at hand."""

    @property
    def attack(self) -> str:
        return "+".join(filter(None, (self.recipe.attack, self.recipe.evasion)))

    @property
    def name(self) -> str:
        recipe = self.recipe
        return f"{self.data}_{recipe.backbone}_{self.attack}_target{recipe.target}_seed{recipe.seed}"

    @cached_property
    def variant(self) -> str:
        """The same for cells that differ only in their seed."""
        recipes = [each.model_dump(exclude={"seed"}) for each in (self.recipe, self.clean)]
        return key_of(self.data, recipes[: 1 + self.fine_tune])

    @property
    def tags(self) -> set[str]:
        parts = self.recipe.attack, self.recipe.evasion or self.attack
        return {*self.groups, *self.name.split("_")[-4:], self.data, self.name, *parts}

    def result(self, stage: str) -> Json | None:
        return read_json(self.place.files[stage]) if self.place and stage in self.place.files else None

    def failure_file(self, stage: str) -> Path | None:
        file = self.place and self.place.files.get(stage)
        return file.with_name(f"failed-{file.name}") if file else None

    def to_do(self, stages: Sequence[str]) -> list[str]:
        """A defence is not measured against an attack that did not take."""
        files = self.place.files if self.place else {}
        if (undefended := self.result("undefended")) and not undefended["took"]:
            return []
        return [stage for stage in stages if stage in files and not files[stage].exists()]


def plan(config: Config) -> list[Cell]:
    """In the config's order, each group seed by seed. A cell that two groups ask for is run once."""
    cells: dict[tuple[str, int], Cell] = {}
    for group in config.group:
        axes = group.seeds or config.seeds, group.data, group.backbones, group.targets, group.attacks
        for combination in product(*axes):
            cell = _cell(config, group, *combination)
            if earlier := cells.get(key := (cell.variant, cell.recipe.seed)):
                cell = replace(
                    earlier, groups=earlier.groups + cell.groups, audits=earlier.audits or cell.audits
                )
            cells[key] = cell
    return list(cells.values())


def select(cells: Sequence[Cell], only: Sequence[str]) -> list[bool]:
    """Whether each cell has all the tags of any one of `only`, which have commas between them."""
    asked = [{tag.strip() for tag in each.split(",")} for each in only]
    for text, tags in zip(only, asked, strict=True):
        if not any(tags <= cell.tags for cell in cells):
            known = sorted({tag for cell in cells for tag in cell.tags - {cell.name}})
            raise InputError(f"no cell matches --only {text}; the cells' tags are {', '.join(known)}")
    return [not asked or any(tags <= cell.tags for tags in asked) for cell in cells]


def placed(cells: Sequence[Cell], data_files: Mapping[str, Path], out: Path) -> list[Cell]:
    """Also refuses, before anything is trained, a cell that cannot work on its data."""
    data = {name: load_data(file) for name, file in data_files.items()}

    def place(cell: Cell) -> Cell:
        try:
            return replace(cell, place=_place(cell, data_files[cell.data], data[cell.data], out))
        except InstantForgetError as error:
            raise InputError(f"{cell.name}, in group {cell.groups[0]}: {error}") from error

    return [place(cell) if cell.data in data else cell for cell in cells]


def _cell(
    config: Config, group: Group, seed: int, data: str, backbone: str, target: int, attack: str
) -> Cell:
    try:
        recipe, clean = config.recipes(group, data, backbone, attack, seed=seed, target=target)
    except ValidationError as error:
        raise InputError(f"{attack} in group {group.name}: {first_fault(error)}") from error
    aim = NEXT if recipe.attack == "all-to-all" else target
    return Cell(
        groups=(group.name,),
        data=data,
        recipe=recipe,
        clean=clean,
        fine_tune=config.fine_tune if group.fine_tune is None else group.fine_tune,
        sizes=config.sets,
        audits=config.audit_request(aim, seed) if seed in group.audit_seeds else None,
    )


def _place(cell: Cell, file: Path, data: DataSet, out: Path) -> Place:
    architecture(cell.recipe, data.preprocessing, len(data.class_names))
    sizes = set_sizes(len(data.test.labels), cell.sizes), cell.sizes.triggered
    clean = key_of(data.digest, cell.clean.model_dump())
    attack = re.sub(r" at 0x\w+", "", repr(attack_of(cell.recipe, len(data.class_names))))
    model = key_of(data.digest, cell.recipe.model_dump(), attack, cell.fine_tune and clean)
    folder = out / "cells" / f"{cell.name}_{model}"
    settings: Json = {"undefended": None, "default": None, "paper": None}
    if cell.recipe.rides_the_correction:
        settings["veto"] = None
    if cell.audits:
        settings["audits"] = clean, cell.audits.model_dump()
    release = version("instantforget")
    files = {stage: folder / f"{stage}-{key_of(sizes, release, own)}.json" for stage, own in settings.items()}
    clean_folder = out / "cells" / f"{cell.data}_{cell.clean.backbone}_clean_seed{cell.clean.seed}_{clean}"
    return Place(file, folder, clean_folder, {"trained": folder / TRAINED, **files})
