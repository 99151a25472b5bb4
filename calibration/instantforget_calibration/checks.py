"""Reasons to refuse a calibration, whatever its method."""

import torch
from torch import Tensor

from instantforget.bundle.manifest import Exposure
from instantforget.conformal import images_needed
from instantforget.errors import CalibrationRefused

# Cohen's kappa: 0 is guessing, 1 is perfect. Unlike accuracy, one dominant class cannot flatter it.
LEAST_AGREEMENT = 0.15
FEWEST_LABELS_TO_JUDGE = 20
USUAL_ACCURACY = 0.6
USUAL_EXPOSURE = 0.1


def check_finite(*outputs: Tensor) -> None:
    if not all(output.isfinite().all() for output in outputs):
        raise CalibrationRefused(
            "the model gives NaN or infinite values on clean images; check --weights, --mean and --std"
        )


def check_fit_count(count: int, planned_at_least: int) -> None:
    if count < planned_at_least // 2:
        raise CalibrationRefused(f"only {count} of the images to fit on could be read")


def check_held_out_count(count: int, fpr: float) -> None:
    if count < images_needed(fpr):
        raise CalibrationRefused(
            f"an FPR of {fpr:g} needs {images_needed(fpr):,} held-out images, and only {count:,} were "
            "readable and distinct; add images or raise --fpr"
        )


def check_accuracy(predicted: Tensor, labels: Tensor, num_classes: int) -> None:
    """Stops when the model does little better than guessing on the labelled images."""
    predicted, labels = predicted[labels >= 0], labels[labels >= 0]
    if len(labels) < FEWEST_LABELS_TO_JUDGE:
        return
    accuracy = float((predicted == labels).double().mean())
    shares = torch.stack([column.bincount(minlength=num_classes) for column in (predicted, labels)]) / len(
        labels
    )
    chance = float(shares.prod(0).sum()) if len(labels.unique()) > 1 else 1 / num_classes
    if accuracy - chance < LEAST_AGREEMENT * (1 - chance):
        raise CalibrationRefused(
            f"the model gets {accuracy:.1%} of the labelled clean images right, near chance ({chance:.1%}). "
            "Likely causes: the normalisation (--mean, --std, --size) is not the one it was trained with; "
            "the class order differs from the model's (--class-names); or the weights are the wrong "
            "ones (--weights)"
        )


def accuracy_note(accuracy: float | None) -> tuple[str, ...]:
    """A wrong normalisation often halves accuracy without bringing it near chance."""
    if accuracy is None or accuracy >= USUAL_ACCURACY:
        return ()
    return (
        f"The model gets only {accuracy:.0%} right. If it should do better, check --mean, --std and --size.",
    )


def budget_note(cost: float, budget: float | None, images: int) -> tuple[str, ...]:
    if budget is None or cost <= budget:
        return ()
    return (
        f"The cost is over the budget by one of {images:,} held-out images, which scored far above the "
        "others. To spare it would have let most backdoors through. More images make the cost surer.",
    )


def exposure_note(exposure: Exposure | None) -> tuple[str, ...]:
    if exposure is None or exposure.mean <= USUAL_EXPOSURE:
        return ()
    return (
        "The referee is much less accurate than the model, so much is left to the gate, which an attacker "
        "can train against. Add images, add --referee hf:facebook/dinov2-small, or raise "
        "--max-accuracy-cost.",
    )
