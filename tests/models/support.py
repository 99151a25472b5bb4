from pathlib import Path

import torch

from instantforget.models import ModelRecipe, logits_of, restore_classifier, store_classifier

NETS = Path(__file__).with_name("nets.py")
PLAIN = {"size": 32, "mean": 0.5, "std": 0.25}
INPUTS = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(1))


def trained(model):
    """Moves the batch statistics off their defaults, so that losing them would show."""
    with torch.no_grad():
        for name, buffer in model.named_buffers():
            if "running" in name:
                buffer.uniform_(0.1, 0.4)
    return model.eval()


def assert_same_logits(classifier, model, inputs=INPUTS):
    with torch.no_grad():
        torch.testing.assert_close(logits_of(classifier.module(inputs)), logits_of(model(inputs)))


def reopened(classifier, folder, **changes):
    store_classifier(classifier, folder)
    recipe = classifier.recipe and ModelRecipe.model_validate_json(classifier.recipe.model_dump_json())
    stored = {key: getattr(classifier, key) for key in ("head", "preprocessing", "class_names")}
    return restore_classifier(folder, **{**stored, "recipe": recipe, "trust_code": False, **changes})
