"""Working out the recipe of a module passed from Python, so that its bundle can be served."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from instantforget.errors import ModelError
from instantforget.models import huggingface, user_code
from instantforget.models.architectures import build_fitted
from instantforget.models.builtin import BUILTINS
from instantforget.models.checkpoints import Checkpoint
from instantforget.models.heads import logits_of
from instantforget.models.published import timm_class_names, timm_preprocessing, torchvision_settings
from instantforget.models.recipe import ModelRecipe

_TORCHVISION_TRIES = 3


def stated_by(module: Any) -> tuple[dict[str, Any], tuple[str, ...] | None]:
    """The preprocessing and class names that a library's model carries."""
    if _library(module) == "transformers":
        return {}, huggingface.class_names_in(module.config.to_dict())
    config = getattr(module, "pretrained_cfg", {})
    # With another head, the configuration describes the weights that training started from.
    if _library(module) == "timm" and config.get("num_classes") == getattr(module, "num_classes", -1):
        return timm_preprocessing(config), timm_class_names(config)
    return {}, None


def recognize(module: nn.Module, trial: Tensor) -> tuple[ModelRecipe | None, bytes | None]:
    """A recipe, and its file, only if it rebuilds a model that gives the very same logits."""
    with torch.no_grad():
        expected = logits_of(module(trial))
    for candidate in _candidates(module):
        try:
            recipe, code = user_code.gather(candidate) if candidate.runs_user_code else (candidate, None)
            rebuilt, recipe = build_fitted(recipe, Checkpoint.of(module.state_dict(), "the model"), code=code)
        except ModelError:
            continue
        rebuilt.eval()
        try:
            with torch.no_grad():
                if torch.allclose(logits_of(rebuilt(trial)), expected, rtol=1e-4, atol=1e-6):
                    return recipe, code
        except Exception:  # A wrong guess at the architecture may fail in any way.
            continue
    return None, None


def _library(module: nn.Module) -> str:
    return type(module).__module__.partition(".")[0]


def _candidates(module: Any) -> Iterator[ModelRecipe]:
    kind, library = type(module), _library(module)
    if library == "timm" and hasattr(module, "pretrained_cfg"):
        recipe = ModelRecipe(source="timm", name=module.pretrained_cfg["architecture"])
        yield recipe
        if (channels := getattr(module, "in_chans", 3)) != 3:
            recipe = recipe.with_arguments({"in_chans": channels})
            yield recipe
        if size := getattr(getattr(module, "patch_embed", None), "img_size", None):
            yield recipe.with_arguments({"img_size": size})
    elif library == "transformers":
        config = {**module.config.to_dict(), "architectures": [kind.__name__]}
        yield huggingface.recipe_of(kind.__name__, config)
    elif library == "torchvision":
        yield from _torchvision_candidates(module)
    elif kind in BUILTINS.values():
        yield next(ModelRecipe(source="builtin", name=name) for name in BUILTINS if BUILTINS[name] is kind)
    # Importing the main script again would run it again.
    elif (
        library not in ("torch", "__main__")
        and getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    ):
        recipe = ModelRecipe(source="module", name=kind.__name__, location=kind.__module__)
        kept = {name: vars(module).get(name) for name in inspect.signature(kind).parameters}
        yield recipe.with_arguments(
            {name: value for name, value in kept.items() if isinstance(value, int | float | str)}
        )


def _torchvision_candidates(module: nn.Module) -> Iterator[ModelRecipe]:
    from torchvision import models

    # Published counts are for 1,000 classes, so the head is left out of the comparison.
    parameters = list(module.parameters())
    count = sum(map(Tensor.numel, parameters[:-2])) + 1000 * parameters[-2][0].numel()
    gaps = {
        name: abs(models.get_model_weights(name).DEFAULT.meta["num_params"] - count)
        for name in models.list_models(models)
        if models.get_model_builder(name).__module__ == type(module).__module__
    }
    for name in sorted(gaps, key=gaps.__getitem__)[:_TORCHVISION_TRIES]:
        yield ModelRecipe(source="torchvision", name=name).with_arguments(torchvision_settings(module))
