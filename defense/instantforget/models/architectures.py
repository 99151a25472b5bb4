"""A recipe to a module, offline. The recipe may come from an untrusted manifest."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

from instantforget.errors import ModelError
from instantforget.models import huggingface, user_code
from instantforget.models.builtin import BUILTINS
from instantforget.models.checkpoints import Checkpoint
from instantforget.models.cifar import builtin_with
from instantforget.models.recipe import ModelRecipe, check_arguments, check_name
from instantforget.models.weights import load_state, select_state, stated_classes

_CLASS_COUNTS = ("num_classes", "n_classes", "num_class", "n_class", "nclasses", "num_labels", "classes")


def build(recipe: ModelRecipe, code: bytes | None = None) -> nn.Module:
    """The architecture with fresh weights."""
    factory = _factory(recipe, code)
    try:
        with torch.random.fork_rng(devices=[]):
            module = factory(**recipe.arguments)
    except Exception as error:
        raise ModelError(
            f"Cannot build {recipe.spec}: {type(error).__name__}: {error}. Set its arguments with "
            "--model-arg key=value."
        ) from error
    if not isinstance(module, nn.Module):
        raise ModelError(f"{recipe.spec} gives a {type(module).__name__}, not a torch.nn.Module.")
    return module.float()


def build_fitted(
    recipe: ModelRecipe, checkpoint: Checkpoint, *, code: bytes | None = None, key: str | None = None
) -> tuple[nn.Module, ModelRecipe]:
    """The architecture with the checkpoint's classes and weights, and the recipe that rebuilds it."""
    if recipe.source == "hf":
        return huggingface.build_fitted(recipe, checkpoint, key=key), recipe
    count, required = _class_count_argument(recipe, code)
    if count and required:
        recipe = recipe.with_arguments({count: 2})
    module = build(recipe, code)
    state = select_state(checkpoint, module.state_dict(), key)
    stem = state.get("conv1.weight")
    if recipe.source == "builtin" and stem is not None and stem.dim() == 4:
        recipe = recipe.with_arguments({"width": len(stem), "in_channels": stem.shape[1], **recipe.arguments})
        module = build(recipe)
    if count and (classes := stated_classes(module, state)):
        recipe = recipe.with_arguments({count: classes})
        module = build(recipe, code)
    try:
        load_state(module, state, checkpoint.name)
    except ModelError as error:
        if (builtin := builtin_with(checkpoint.tensors)) not in (None, recipe.name):
            raise ModelError(f"{error} Its layers are named like those of builtin:{builtin}.") from error
        raise
    return module, recipe


def _class_count_argument(recipe: ModelRecipe, code: bytes | None) -> tuple[str | None, bool]:
    """The keyword that sets the number of classes, unless the user did, and whether it lacks a default."""
    if recipe.arguments.keys() & _CLASS_COUNTS:
        return None, False
    if not recipe.runs_user_code:
        return "num_classes", False
    parameters = inspect.signature(_factory(recipe, code)).parameters
    for name in _CLASS_COUNTS:
        if name in parameters:
            return name, parameters[name].default is inspect.Parameter.empty
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return "num_classes" if takes_any else None, False


def _factory(recipe: ModelRecipe, code: bytes | None) -> Callable[..., Any]:
    if recipe.runs_user_code:
        return user_code.factory(recipe, code)
    check_arguments(recipe)
    if recipe.source == "timm":
        import timm

        check_name(recipe, recipe.name.partition(".")[0], timm.list_models())
        if not re.fullmatch(r"[\w.-]+", recipe.name):
            raise ModelError(f"{recipe.spec} is not the name of a timm model.")
        return partial(timm.create_model, recipe.name, pretrained=False)
    if recipe.source == "torchvision":
        from torchvision import models

        check_name(recipe, recipe.name, models.list_models(models))
        return partial(models.get_model, recipe.name, weights=None)
    check_name(recipe, recipe.name, BUILTINS)
    return BUILTINS[recipe.name]
