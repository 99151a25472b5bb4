"""Refuses models whose answers would be silently wrong if they were served as one class an image."""

import torch

from instantforget.errors import ModelError
from instantforget.models.classifier import Classifier, trial_batch
from instantforget.models.heads import close, logits_of, tensors_in, unwrapped

MULTI_LABEL = (
    "so several classes can hold at once, and InstantForget serves exactly one class an image. If its "
    "classes do exclude each other, {}."
)


def check_problem_type(problem_type: object, name: str) -> None:
    if problem_type == "regression":
        raise ModelError(f"{name} has the problem_type regression, so its outputs are not classes.")
    if problem_type == "multi_label_classification":
        cure = "pass --model-arg problem_type=single_label_classification"
        raise ModelError(f"{name} is a multi-label model by its problem_type, {MULTI_LABEL.format(cure)}")


@torch.no_grad()
def check_soundness(classifier: Classifier) -> None:
    module, trial = classifier.module, trial_batch(classifier.preprocessing)
    bare = unwrapped(module)
    check_problem_type(getattr(getattr(bare, "config", None), "problem_type", None), "The model")
    with torch.random.fork_rng(devices=[]):
        logits, again = (logits_of(module(trial.clone())) for _ in range(2))
        beside_another = logits_of(module(torch.stack([trial[0], trial[1] / 2 + 1])))
        returned = tensors_in(bare(trial.clone()))
    if not close(logits, again):
        raise ModelError(
            "The model answers one input differently from call to call. The usual cause is F.dropout without "
            "training=self.training; any other random step in its forward does the same."
        )
    if not close(logits[0], beside_another[0]):
        raise ModelError(
            "The model's answer depends on the other inputs in its batch, so one caller could change "
            "another's. The usual cause is batch normalisation without running statistics."
        )
    if any(close(logits.sigmoid(), each) for each in returned) and not any(
        close(form, each) for form in (logits, logits.softmax(1)) for each in returned
    ):
        cure = "return its logits instead"
        raise ModelError(
            f"The model is multi-label: it ends in a sigmoid for each class, {MULTI_LABEL.format(cure)}"
        )
