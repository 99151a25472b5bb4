"""What torchvision and timm publish about a model: weights, preprocessing and class names."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.error import HTTPError, URLError

from instantforget.errors import ModelError
from instantforget.models.checkpoints import Checkpoint
from instantforget.models.recipe import ModelRecipe, check_arguments, check_name


@dataclass(frozen=True)
class Published:
    recipe: ModelRecipe
    checkpoint: Checkpoint | None = None
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    """The fields of `Preprocessing` that the model's own configuration states."""
    class_names: tuple[str, ...] | None = None


def download_failed(recipe: ModelRecipe, error: Exception) -> ModelError:
    from huggingface_hub.errors import LocalEntryNotFoundError

    if isinstance(error, LocalEntryNotFoundError | URLError) and not isinstance(error, HTTPError):
        return ModelError(
            f"Cannot fetch {recipe.spec}: its hub cannot be reached, and the cache lacks it. Check the "
            "connection and HF_HUB_OFFLINE, or give a local checkpoint with --weights."
        )
    return ModelError(
        f"Cannot fetch {recipe.spec}: {type(error).__name__}: {str(error).strip()[:300]}. Check the name and "
        "the connection, or give a local checkpoint with --weights."
    )


def from_torchvision(recipe: ModelRecipe, *, download: bool) -> Published:
    from torchvision import models

    name, _, tag = recipe.name.partition(".")
    check_name(recipe, name, models.list_models(models))
    check_arguments(recipe)
    recipe = recipe.model_copy(update={"name": name})
    if name in ("googlenet", "inception_v3"):
        recipe = recipe.with_arguments({"init_weights": False, **recipe.arguments})
    if not tag and not download:  # An architecture's name says nothing of how someone else trained it.
        return Published(recipe)
    choices = models.get_model_weights(name).__members__
    if (weights := choices.get(tag.upper() or "DEFAULT")) is None:
        raise ModelError(f"torchvision's {name} has no weights {tag!r}. It has: {', '.join(choices)}.")
    steps = weights.transforms()
    preprocessing = {
        "size": (steps.crop_size[0],) * 2,
        "resize": steps.resize_size[0],
        "interpolation": steps.interpolation.value,
        "mean": steps.mean,
        "std": steps.std,
    }
    checkpoint = None
    if download:
        try:
            model = models.get_model(name, weights=weights)
        except Exception as error:
            raise download_failed(recipe, error) from error
        recipe = recipe.with_arguments({**torchvision_settings(model), **recipe.arguments})
        checkpoint = Checkpoint.of(model.state_dict(), recipe.spec)
    return Published(recipe, checkpoint, preprocessing, tuple(weights.meta["categories"]))


def torchvision_settings(model: object) -> dict[str, Any]:
    """Choosing weights also sets these, and they change what the model computes."""
    keys = "transform_input", "aux_logits", "image_size"
    settings = {key: getattr(model, key) for key in keys if hasattr(model, key)}
    return {**settings, "init_weights": False} if "aux_logits" in settings else settings


def from_timm(recipe: ModelRecipe, *, download: bool) -> Published:
    import timm

    name, _, tag = recipe.name.partition(".")
    check_name(recipe, name, timm.list_models())
    check_arguments(recipe)
    if not tag and not download:
        return Published(recipe)
    try:
        if not download:
            config = timm.get_pretrained_cfg(recipe.name, allow_unregistered=False).to_dict()  # type: ignore[union-attr]
            return Published(recipe, None, timm_preprocessing(config), timm_class_names(config))
        arguments: dict[str, Any] = dict(recipe.arguments)
        model: Any = timm.create_model(recipe.name, pretrained=True, **arguments)
    except Exception as error:
        raise download_failed(recipe, error) from error
    config = model.pretrained_cfg
    if model.num_classes != config["num_classes"]:
        raise ModelError(
            f"{recipe.spec} has {config['num_classes']} classes; another number needs --weights."
        )
    if config.get("tag"):  # The default tag may move, and it can set the input size.
        recipe = recipe.model_copy(update={"name": f"{name}.{config['tag']}"})
    checkpoint = Checkpoint.of(model.state_dict(), recipe.spec)
    return Published(recipe, checkpoint, timm_preprocessing(config), timm_class_names(config))


def timm_preprocessing(config: Mapping[str, Any]) -> dict[str, Any]:
    stated = {key: config[key] for key in ("interpolation", "mean", "std") if key in config}
    if "input_size" not in config:
        return stated
    _, height, width = config["input_size"]
    scaled = tuple(math.floor(side / (config.get("crop_pct") or 0.875)) for side in (height, width))
    mode = config.get("crop_mode") or "center"
    if mode == "squash" or (mode == "center" and height == width):
        return {**stated, "size": (height, width), "resize": scaled if mode == "squash" else scaled[0]}
    return stated


def timm_class_names(config: Mapping[str, Any]) -> tuple[str, ...] | None:
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    if isinstance(names := config.get("label_names"), list):
        return tuple(map(str, names))
    # timm goes by the number of classes alone; the tag must also say that ImageNet was the data.
    subset = infer_imagenet_subset(dict(config)) if "in" in (config.get("tag") or "") else None
    if subset is None:
        return None
    info: Any = ImageNetInfo(subset)
    return tuple(info.index_to_description(index) for index in range(info.num_classes()))
