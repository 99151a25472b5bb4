"""Fits Algorithm 1 of the InstantForget paper."""

from dataclasses import dataclass

import torch
from torch import Tensor

from instantforget.errors import CalibrationRefused
from instantforget.methods import PaperMethod, neutral_logits
from instantforget.models import Classifier, head_parameters
from instantforget.observer import Observer
from instantforget_calibration.checks import check_accuracy, check_finite, check_fit_count
from instantforget_calibration.methods.fitted import Fitted
from instantforget_calibration.methods.moments import Moments
from instantforget_calibration.passes import Passes
from instantforget_calibration.split import split

RIDGE = 1e-3
MOST_FIT_IMAGES = 2000
FEWEST_FIT_IMAGES = 50


@dataclass(frozen=True)
class PaperFitter:
    classifier: Classifier
    target: int | None
    beta: float

    default_fpr = 0.10
    fewest_images = FEWEST_FIT_IMAGES
    """To fit, beside those that the threshold needs."""

    def fit(self, passes: Passes, held_out_needed: int) -> Fitted:
        available = len(passes.usable)
        count = min(MOST_FIT_IMAGES, max(FEWEST_FIT_IMAGES, available // 2), available - held_out_needed)
        passes.fit_on(split(passes.usable, passes.images.labels, {"fit": count}, passes.seed)["fit"])
        model = self.classifier
        width = head_parameters(model.module.get_submodule(model.head))[0].shape[1]
        moments = Moments(width, model.num_classes)
        predicted: list[int] = []
        given: list[int] = []
        engine = next(passes.engines(Observer(model.module, model.head)))
        for batch in passes.batches(passes.fit, stage="fit"):
            (logits, features), labels = engine(batch.inputs), torch.from_numpy(batch.labels)
            check_finite(logits, features)
            moments.update(features, labels.where(labels >= 0, logits.argmax(1)))
            predicted += logits.argmax(1).tolist()
            given += labels.tolist()
        check_fit_count(moments.count, FEWEST_FIT_IMAGES)
        check_accuracy(torch.tensor(predicted), torch.tensor(given), model.num_classes)
        tensors = paper_tensors(moments, self.target)
        method = PaperMethod(beta=self.beta, target=self.target)
        return Fitted(method, tensors, check_landing(model, tensors["M_n"], self.target))


def check_landing(classifier: Classifier, neutral_features: Tensor, target: int | None) -> tuple[str, ...]:
    """An attacker can train the neutral point itself to mean the target."""
    if not neutral_features.isfinite().all():
        raise CalibrationRefused("every image is of one class, so there is no other class to reset towards")
    landing = neutral_logits(classifier, neutral_features).argmax(-1)
    name = classifier.class_name
    if target is not None:
        if landing == target:
            raise CalibrationRefused(
                f"the reset lands on the target class, {name(target)}, so it would hand every "
                "flagged input to the attacker; use --method layered with its default correction"
            )
        return (f"A reset lands on class {name(int(landing))}.",)
    stuck = (landing == torch.arange(len(landing))).nonzero().flatten().tolist()
    return (
        f"A reset lands on class {', '.join(map(name, landing.unique().tolist()))}.",
        *(
            f"A backdoor aimed at {name(label)} is flagged but not corrected: its reset lands on it"
            for label in stuck
        ),
    )


def paper_tensors(moments: Moments, target: int | None) -> dict[str, Tensor]:
    """Equations 11 and 14. Without a target, `M_n` has a row for each class that might be it."""
    regularised = moments.covariance + RIDGE * torch.eye(len(moments.mean), dtype=torch.float64)
    neutral = moments.means_of_other_classes
    return {
        "mu": moments.mean,
        "sigma_inv": torch.cholesky_inverse(torch.linalg.cholesky(regularised)),
        "M_n": neutral if target is None else neutral[target],
    }
