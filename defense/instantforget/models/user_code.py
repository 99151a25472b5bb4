"""`file.py:Name` and `module:Name`: the only places where code from outside runs."""

import hashlib
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from instantforget.errors import ModelError
from instantforget.models.recipe import ModelRecipe


def gather(recipe: ModelRecipe) -> tuple[ModelRecipe, bytes | None]:
    """The file for a bundle to carry. A module inside a package stays an import."""
    path = Path(recipe.location).expanduser()
    if recipe.source == "module":
        if str(Path.cwd()) not in sys.path:  # as `python -m` would have it
            sys.path.append(str(Path.cwd()))
        module = _import(recipe.location)
        path = Path(getattr(module, "__file__", None) or "")
        if module.__package__ or path.suffix != ".py":
            return recipe, None
    try:
        code = path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read the model file {path}: {error.strerror}.") from error
    return recipe.model_copy(update={"source": "file", "location": path.name}), code


def factory(recipe: ModelRecipe, code: bytes | None) -> Callable[..., Any]:
    module = _import(recipe.location) if code is None else _execute(code, recipe.location)
    found = getattr(module, recipe.name, None)
    if not callable(found):
        own = [
            name for name, item in vars(module).items() if getattr(item, "__module__", "") == module.__name__
        ]
        raise ModelError(
            f"{recipe.location} has no class or function {recipe.name}. It has: {', '.join(own)}."
        )
    result: Callable[..., Any] = found
    return result


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise ModelError(
            f"Cannot import {name!r}: {type(error).__name__}: {error}. A SPEC starts with torchvision:, "
            "timm:, hf: or builtin:, or else names a .py file or an importable module."
        ) from error


def _execute(code: bytes, filename: str) -> ModuleType:
    # From bytes, so that the code stored is the code that ran, and no cache is written beside it.
    name = f"_instantforget_model_{hashlib.sha256(code).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = filename
    try:
        exec(compile(code, filename, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        advice = (
            " A bundle carries this one file, so what it imports must be installed or on PYTHONPATH. For a "
            "model inside a package, use package.module:Name."
        )
        raise ModelError(
            f"{filename} fails to run: {type(error).__name__}: "
            f"{error}.{advice * isinstance(error, ImportError)}"
        ) from error
    return module
