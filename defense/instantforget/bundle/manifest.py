"""What `manifest.json` says, checksums aside."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field

from instantforget.images import Preprocessing
from instantforget.methods import Method
from instantforget.models import Classifier, ModelRecipe


class Rehearsal(BaseModel, frozen=True, extra="forbid"):
    """How many held-out clean images were flagged after one change."""

    change: str
    harmless: bool
    images: int
    flagged: int


class StoredReferee(BaseModel, frozen=True, extra="forbid"):
    model: ModelRecipe | None
    head: str
    preprocessing: Preprocessing

    @classmethod
    def of(cls, referee: Classifier) -> Self:
        return cls(model=referee.recipe, head=referee.head, preprocessing=referee.preprocessing)


class CalibrationReport(BaseModel, frozen=True, extra="forbid"):
    """What calibration used and measured."""

    created: datetime
    seed: int
    images: dict[str, int]
    """The size of each disjoint part of the calibration set."""
    duplicates: int
    unreadable: int
    tau: float
    fpr_bound_dkw: float
    fpr_bound_exact: float
    accuracy: float | None
    """The undefended model's, on the held-out part; None without labels."""
    accuracy_cost: float
    """Without labels, the share of answers that change, which bounds the cost."""
    notes: tuple[str, ...] = ()
    rehearsals: tuple[Rehearsal, ...] = ()


class Manifest(BaseModel, frozen=True, extra="forbid"):
    model: ModelRecipe | None
    head: str
    preprocessing: Preprocessing
    num_classes: int
    class_names: tuple[str, ...] | None
    method: Method
    referee: StoredReferee | None = None
    fpr: float = Field(gt=0, lt=1)
    report: CalibrationReport

    @property
    def runs_user_code(self) -> bool:
        return any(recipe is None or recipe.runs_user_code for recipe in self._recipes)

    @property
    def imports_code(self) -> bool:
        """Part of a model lives outside the bundle, and outside the libraries that it names."""
        return any(recipe is None or recipe.source == "module" for recipe in self._recipes)

    @property
    def _recipes(self) -> list[ModelRecipe | None]:
        return [self.model, self.referee.model] if self.referee else [self.model]
