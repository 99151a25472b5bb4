"""A model's features, each computed once however many measurements need it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from instantforget.engines import start_engine
from instantforget.images import Preprocessing
from instantforget.models import Classifier, head_parameters, head_vector
from instantforget.models.classifier import assemble
from instantforget.observer import Observer
from instantforget_audit.lab.data import Split
from instantforget_calibration.passes import Progress

BATCH_SIZE = 64


class Features:
    def __init__(self, model: Classifier) -> None:
        self.model = model
        self._engine = start_engine(Observer(model.module, model.head), model.preprocessing, "eager")
        self._known: dict[bytes, Tensor] = {}
        weight, bias = head_parameters(model.module.get_submodule(model.head))
        linear = nn.Linear(*weight.T.shape)
        linear.load_state_dict({"weight": weight, "bias": bias})
        features = Preprocessing(shape=(weight.shape[1],))
        self.head = assemble(
            nn.Sequential(linear), head=None, preprocessing=features, class_names=None, recipe=None, code=None
        )
        """The head as a classifier of features. The paper's method sees no more of a model than this."""

    def of(self, part: Split) -> Split:
        normalise, rows = self.model.preprocessing.normalizer(), []
        for batch in part.inputs.split(BATCH_SIZE):
            keys = _keys(normalise(batch))
            if new := [row for row, key in enumerate(keys) if key not in self._known]:
                self._known.update(
                    zip([keys[row] for row in new], self._engine(batch[new].numpy())[1], strict=True)
                )
            rows += [self._known[key] for key in keys]
        return Split(torch.stack(rows), part.labels)

    @contextmanager
    def listening(self) -> Iterator[Progress]:
        """Learns from a calibration's own passes, when that is given the yielded `progress`.

        The hooks only keep references: calibration traces the model, and would see whatever they computed.
        """
        given: list[Tensor] = []
        reached: list[Tensor] = []

        def learn(stage: str, done: int, total: int) -> None:
            if len(given) == len(reached):
                for inputs, features in zip(given, reached, strict=True):
                    self._known.update(zip(_keys(inputs), head_vector(features).cpu(), strict=True))
            given.clear()
            reached.clear()

        module = self.model.module
        with (
            module.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])),
            module.get_submodule(self.model.head).register_forward_pre_hook(
                lambda _, inputs: reached.append(inputs[0])
            ),
        ):
            yield learn


def _keys(normalised: Tensor) -> list[bytes]:
    return [hashlib.sha256(row).digest() for row in normalised.cpu().contiguous().numpy()]
