from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from instantforget.methods import Method
from instantforget_calibration.referee.seating import Seated


@dataclass(frozen=True)
class Fitted:
    method: Method
    tensors: dict[str, Tensor]
    notes: tuple[str, ...]
    referees: Sequence[Seated] = ()
