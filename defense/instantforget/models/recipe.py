"""A SPEC and its arguments: all that rebuilds an architecture offline."""

import ast
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from instantforget.errors import ModelError

_LIBRARIES = ("builtin", "torchvision", "timm", "hf")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


class ModelRecipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    source: Literal["builtin", "torchvision", "timm", "hf", "file", "module"]
    name: str
    """The library's name for the model, or the class or function in the user's code."""
    location: str = ""
    """The user's file or module."""
    arguments: dict[str, JsonValue] = {}
    """The constructor's keywords; for `hf`, the model's whole configuration."""

    @property
    def spec(self) -> str:
        return f"{self.location if self.runs_user_code else self.source}:{self.name}"

    @property
    def runs_user_code(self) -> bool:
        return self.source in ("file", "module")

    def with_arguments(self, arguments: Mapping[str, Any]) -> "ModelRecipe":
        try:
            return ModelRecipe(
                **{**dict(self), "arguments": to_jsonable_python({**self.arguments, **arguments})}
            )
        except (ValidationError, PydanticSerializationError) as error:
            raise ModelError(f"Model arguments must be numbers, text, lists or dicts: {error}") from error


def parse_spec(spec: str) -> ModelRecipe:
    library, _, name = spec.strip().partition(":")
    if library in _LIBRARIES and name:
        return ModelRecipe.model_validate({"source": library, "name": name})
    location, _, name = spec.strip().rpartition(":")
    if location and name.isidentifier():
        return ModelRecipe(
            source="file" if location.endswith(".py") else "module", name=name, location=location
        )
    raise ModelError(
        f"{spec!r} is not a model SPEC. Name the architecture as torchvision:resnet18, "
        "timm:resnet18.a1_in1k, hf:microsoft/resnet-50, builtin:cifar-resnet18, file.py:Name or "
        "module:Name, and give a checkpoint with --weights."
    )


def parse_arguments(pairs: Iterable[str]) -> dict[str, Any]:
    """`key=value` pairs; a value is a Python literal, true, false, none, or else text."""
    arguments: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = (part.strip() for part in pair.partition("="))
        if not equals or not key.isidentifier():
            raise ModelError(f"--model-arg takes key=value, such as width=32; got {pair!r}.")
        if key in arguments:
            raise ModelError(f"--model-arg {key} is given twice.")
        try:
            arguments[key] = _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError):
            arguments[key] = text
    return arguments
