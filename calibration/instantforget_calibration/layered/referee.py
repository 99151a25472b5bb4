"""Loads a pretrained encoder and fits the referee's probe on it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from instantforget.corrections.referee import Encoder
from instantforget.errors import CalibrationRefused, ModelError
from instantforget.images import Preprocessing
from instantforget.models import Classifier, huggingface, load_classifier
from instantforget.models.published import download_failed, timm_preprocessing
from instantforget.models.recipe import parse_spec
from instantforget_calibration.layered.gaussians import ClassGaussians, folds_by_class, standardisation
from instantforget_calibration.layered.probe import fit_temperature
from instantforget_calibration.layered.sample import Sample
from instantforget_calibration.passes import Passes

# Enlarging a small picture further than this costs time and adds no detail.
MOST_ENLARGEMENT = 4


def load_referee(referee: str | Classifier, guarded: Preprocessing) -> Classifier:
    """Any published classifier, or a bare encoder from timm or Hugging Face. Only its features are used."""
    if guarded.size is None:
        raise CalibrationRefused("a referee looks at pictures, and this model takes other arrays")
    if isinstance(referee, Classifier):
        if referee.recipe is None:
            raise ModelError("a bundle must be able to rebuild its referee: load it from a SPEC")
        return referee
    module, stated = _published(referee)
    if not {"size", "mean", "std"} <= stated.keys():
        raise ModelError(f"{referee} does not state how its inputs are prepared, so it cannot be the referee")
    native = stated["size"]
    small = [min(side, MOST_ENLARGEMENT * own) for side, own in zip(native, guarded.size, strict=True)]
    try:
        return load_classifier(module, size=small, mean=stated["mean"], std=stated["std"])
    except ModelError:  # Its position embeddings fit one size alone.
        return load_classifier(module, size=native, mean=stated["mean"], std=stated["std"])


def _published(spec: str) -> tuple[nn.Module, Mapping[str, Any]]:
    """A bare encoder is given an untrained head, which marks where its features are."""
    recipe = parse_spec(spec)
    if recipe.source not in ("hf", "timm", "torchvision"):
        raise ModelError(f"--referee takes a published model, such as hf:facebook/dinov2-small, not {spec}")
    published = huggingface.from_hub(recipe, download=False) if recipe.source == "hf" else None
    try:
        if published and published.recipe.source == "hf":
            from transformers import AutoModelForImageClassification

            name, _, revision = recipe.name.partition("@")
            with huggingface.quiet():
                module = AutoModelForImageClassification.from_pretrained(
                    name, revision=revision or None, trust_remote_code=False, dtype=torch.float32
                )
            return module, published.preprocessing
        if recipe.source == "timm":
            import timm

            model: Any = timm.create_model(recipe.name, pretrained=True, num_classes=2)
            return model, timm_preprocessing(model.pretrained_cfg)
    except Exception as error:
        raise download_failed(recipe, error) from error
    classifier = load_classifier(spec)
    return classifier.module, dict(classifier.preprocessing)


def fit_referee(referee: Classifier, passes: Passes, sample: Sample) -> dict[str, Tensor]:
    """The tensors of `Referee`: linear discriminant analysis, with its confidence cross-validated."""
    encoder = Encoder(referee, passes.preprocessing)
    features = torch.cat([outputs[1] for outputs, _ in passes.run(encoder, "fit", stage="referee")])
    if len(features) != len(sample.classes) or not features.isfinite().all():
        raise CalibrationRefused("the referee gives no usable features for some of the clean images")
    centre, scale = standardisation(features)
    standardised, num_classes = (features - centre) / scale, sample.logits.shape[1]
    held_out_logits = torch.empty(sample.logits.shape, dtype=torch.float64)
    for held in folds_by_class(sample.classes):
        weights, bias = ClassGaussians.fit(
            standardised[~held], sample.classes[~held], num_classes
        ).discriminant()
        held_out_logits[held] = standardised[held] @ weights + bias
    temperature = fit_temperature(held_out_logits, sample.truth)
    weights, bias = ClassGaussians.fit(standardised, sample.classes, num_classes).discriminant()
    return {
        "referee_centre": centre,
        "referee_weights": (weights / scale[:, None] / temperature).float(),
        "referee_bias": bias / temperature,
    }
