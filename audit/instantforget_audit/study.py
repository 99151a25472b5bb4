"""What the comparisons share: the model, the images, and features that are extracted once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from instantforget import Bundle, Predictor
from instantforget.engines import Engine, start_engine
from instantforget.errors import EngineError
from instantforget.models import Classifier, head_parameters
from instantforget.observer import Observer
from instantforget_audit.errors import NotApplicable
from instantforget_audit.evidence import Evidence, Part
from instantforget_audit.measures import NO_ANSWER, Json, Method, Stopwatch, answers_of
from instantforget_audit.request import AuditRequest
from instantforget_calibration.checks import check_accuracy, check_finite
from instantforget_calibration.passes import Progress, batch_size

Edit = Callable[[Tensor], Tensor]
"""Changes the head's inputs, (N, D)."""


class Both(NamedTuple):
    """One row for each clean, and for each triggered, image of a part."""

    clean: Tensor
    triggered: Tensor


class Served(NamedTuple):
    label: Tensor
    score: Tensor
    flagged: Tensor


@dataclass(frozen=True, kw_only=True)
class Setting:
    """The model under audit, and how to run it."""

    classifier: Classifier
    request: AuditRequest
    engine: str
    progress: Progress
    retrain_from: nn.Module | None = None

    def start(self, module: nn.Module) -> Engine:
        return start_engine(
            module, self.classifier.preprocessing, self.engine, threads=torch.get_num_threads()
        )

    def require_images(self) -> None:
        if self.classifier.preprocessing.size is None:
            raise NotApplicable("it works on pixels, and this model's inputs are not images")

    def in_batches(self, inputs: Tensor, stage: str | None = None) -> Iterator[Tensor]:
        done = 0
        for batch in inputs.split(batch_size(self.classifier.preprocessing)):
            yield batch
            if stage:
                self.progress(stage, done := done + len(batch), len(inputs))

    def each(
        self, step: Callable[[Tensor], Sequence[Tensor]], inputs: Tensor, stage: str | None
    ) -> list[Tensor]:
        """The outputs of `step` for all inputs."""
        columns = zip(*map(step, self.in_batches(inputs, stage)), strict=True)
        return [torch.cat(column) for column in columns]


@dataclass(frozen=True, kw_only=True)
class Study(Setting):
    evidence: Evidence
    bundle: Bundle | None

    @cached_property
    def model(self) -> Engine:
        """Gives the undefended model's logits and features."""
        return self.start(Observer(self.classifier.module, self.classifier.head))

    def run_model(self, batch: Tensor) -> Tensor:
        return self.model(batch.numpy())[0]

    @cached_property
    def head(self) -> tuple[Tensor, Tensor]:
        return head_parameters(self.classifier.module.get_submodule(self.classifier.head))

    @cached_property
    def features(self) -> dict[Part, Both]:
        parts = {"fit": self.evidence.fit, "tune": self.evidence.tune, "test": self.evidence.test}
        features = {}
        for name, part in parts.items():
            inputs = torch.cat([part.clean.inputs, part.triggered.inputs])
            logits, rows = self.each(
                lambda batch: self.model(batch.numpy())[:2], inputs, f"features, {name} part"
            )
            check_finite(logits, rows)
            features[part] = Both(*rows.split([len(part.clean), len(part.triggered)]))
        predicted = torch.cat([self.logits(both.clean).argmax(1) for both in features.values()])
        check_accuracy(predicted, torch.cat([part.clean.labels for part in features]), len(self.head[1]))
        return features

    @cached_property
    def predictor(self) -> Predictor:
        return self.serve(self.require_bundle())

    def require_bundle(self) -> Bundle:
        if self.bundle is None:
            raise NotApplicable("it needs a calibrated bundle, not a bare model")
        return self.bundle

    def serve(self, bundle: Bundle) -> Predictor:
        return Predictor(bundle, engine=self.engine, threads=torch.get_num_threads())

    def served(self, inputs: Tensor, stage: str) -> Served:
        """What the bundle, as it is deployed, does with these inputs."""

        def answer(batch: Tensor) -> list[Tensor]:
            predictions = self.predictor.answer(batch.numpy())
            rows = [(NO_ANSWER if p.label is None else p.label, p.score, p.flagged) for p in predictions]
            return [torch.tensor(column) for column in zip(*rows, strict=True)]

        return Served(*self.each(answer, inputs, stage))

    def logits(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features.float(), *self.head)

    def answers(self, part: Part, edit: Edit = torch.clone) -> Both:
        """The model's labels for a part, after an edit of its features."""
        return Both(*(answers_of(self.logits(edit(features))) for features in self.features[part]))

    def row(self, method: Method, edit: Edit, setup: Stopwatch | None = None) -> Json:
        return method.row(self.evidence.test, *self.answers(self.evidence.test, edit), setup)

    def fit_pairs(self) -> tuple[Tensor, Tensor]:
        """The rows of the fit part's clean images that have a twin, and the rows of those twins."""
        twins = self.evidence.fit.twins
        if (twins >= 0).sum() < 2:
            raise NotApplicable(
                "it needs pairs: each triggered image must have the class and file name of the clean image "
                "that it was made from (or name a built-in --trigger)"
            )
        return twins[twins >= 0], (twins >= 0).nonzero()[:, 0]

    @cached_property
    def trigger_subspace(self) -> tuple[Tensor, Tensor]:
        """The singular values, and the right singular vectors as rows, of D = H_t - H_c (equation 1)."""
        clean_rows, triggered_rows = self.fit_pairs()
        clean, triggered = self.features[self.evidence.fit]
        shifts = (triggered[triggered_rows] - clean[clean_rows]).double()
        if not shifts.any():
            raise NotApplicable("the trigger does not change the model's features")
        _, values, directions = torch.linalg.svd(shifts, full_matrices=False)
        return values, directions.float()


def attempt(work: Callable[[], Json], method: Method | None = None) -> Json:
    """The work's result, or why it could not be done."""
    try:
        return work()
    except NotApplicable as error:
        reason = str(error)
    except (RuntimeError, EngineError) as error:  # torch raises the first for whatever a model cannot do
        reason = f"it failed on this model: {str(error).strip()[:300]}"
    return {**(asdict(method) if method else {}), "not_run": reason}
