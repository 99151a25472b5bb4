"""Catches a broken graph. Small shifts in a gate's scores are for `instantforget.witnesses` to judge."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from instantforget.engines.base import Engine
from instantforget.errors import EngineError, InstantForgetError

# 16-bit arithmetic moves outputs by a percent or two; a broken graph moves them by far more.
TOLERANCE = 0.1
MOST_QUOTED = 500


@contextmanager
def blaming_the_engine() -> Iterator[None]:
    try:
        yield
    except InstantForgetError:
        raise
    except Exception as error:  # a converter raises whatever it meets in a user's model
        raise EngineError(str(error).strip()[:MOST_QUOTED]) from error


@blaming_the_engine()
def try_out(engine: Engine, inputs: NDArray[Any]) -> list[Tensor]:
    """The first input goes alone and the rest together, since an engine has other code for each."""
    return [torch.cat(parts) for parts in zip(engine(inputs[:1]), engine(inputs[1:]), strict=True)]


def check_agreement(outputs: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for output, reference in zip(outputs, expected, strict=True):
        if output.shape != reference.shape:
            raise EngineError("its outputs do not follow the batch size")
        # The median, because a near-tie between two classes rightly sends one row another way.
        gap = (output - reference).reshape(len(output), -1).norm(dim=1).median()
        scale = reference.reshape(len(output), -1).norm(dim=1).mean().clamp(min=1)
        if not (output.isfinite().all() and gap <= TOLERANCE * scale):
            raise EngineError("its outputs are far from the expected ones")
