"""A stream is a named source of inputs, with its own settings."""

from functools import cached_property
from typing import Literal

from pydantic import BaseModel, Field

from instantforget import Policy

Mode = Literal["enforce", "monitor", "off"]
DEFAULT_STREAM = "default"


class Stream(BaseModel, frozen=True, extra="forbid", strict=True, use_attribute_docstrings=True):
    mode: Mode = "enforce"
    """`enforce` corrects overruled answers, `monitor` only scores and counts, `off` does neither."""
    fpr: float | None = Field(default=None, gt=0, lt=1)
    """The share of clean inputs to flag; null takes the bundle's."""
    abstain: bool = False
    """When enforcing, give flagged and overruled inputs no label."""
    trusted: bool = False
    """Every input is known to be clean, so its flags measure the realized FPR."""
    withhold: bool = False
    """Hide flags, reasons, scores and p-values from callers."""

    @cached_property
    def policy(self) -> Policy:
        return Policy(enforce=self.mode == "enforce", abstain=self.abstain, fpr=self.fpr)

    @property
    def scored(self) -> bool:
        return self.mode != "off"
