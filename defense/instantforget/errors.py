"""Every error that the product raises on purpose. Each message names the cause and, where it can, the cure.

InstantForgetError
├── ModelError          the model's SPEC, checkpoint, head or preprocessing
├── InputError          one image or array
│   └── InputTooLarge
├── DataError           a data set as a whole
├── CalibrationRefused  the result would not be safe to serve
├── BundleError         a stored bundle
├── EngineError         compiling or running the model
├── InvalidOption       one option's value; also a ValueError
└── MissingExtra        a library of one of the package's extras; also an ImportError

The audits and the server add their own below the same root.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self


class InstantForgetError(Exception):
    pass


class ModelError(InstantForgetError):
    pass


class InputError(InstantForgetError):
    pass


class InputTooLarge(InputError):
    pass


class DataError(InstantForgetError):
    pass


class CalibrationRefused(InstantForgetError):
    pass


class BundleError(InstantForgetError):
    pass


class EngineError(InstantForgetError):
    pass


class InvalidOption(InstantForgetError, ValueError):
    def __init__(self, cause: str, place: Sequence[int | str] = ()) -> None:
        super().__init__(cause, place)
        self.cause, self.place = cause, place

    @classmethod
    def first_of(cls, faults: Sequence[Mapping[str, Any]]) -> Self:
        """From pydantic's list."""
        fault = faults[0]
        cause = "there is no such setting" if fault["type"] == "extra_forbidden" else fault["msg"]
        return cls(cause.removeprefix("Value error, "), fault["loc"])

    @property
    def flag(self) -> str | None:
        return f"--{str(self.place[0]).replace('_', '-')}" if self.place else None

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.place))[:200]}: {self.cause}" if self.place else self.cause


class MissingExtra(InstantForgetError, ImportError):
    pass
