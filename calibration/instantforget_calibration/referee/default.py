"""The default referee, from the published weights to its seat."""

import hashlib

import torch
from torch import Tensor

from instantforget.engines import Engine, start_engine
from instantforget.models import Classifier
from instantforget.referees import Encoder
from instantforget_calibration.passes import Passes
from instantforget_calibration.referee.pretrained import FOLDER_VARIABLE, pretrained_weights
from instantforget_calibration.referee.published import same_weights
from instantforget_calibration.referee.seating import Lessons, Seated, knows_the_classes, read, seat
from instantforget_calibration.referee.teaching import course_of, plain_pictures, teach, untaught
from instantforget_calibration.split import Indices

FROM_NOTHING = (
    "No hub was in reach, so the referee was taught from nothing. It knows only what these images show, and "
    "the gate does most of the work: the exposure says how much is left to it. For the pretrained referee, "
    f"set {FOLDER_VARIABLE} to a folder with its weights, and calibrate again."
)


class DefaultReferee:
    def __init__(self, guarded: Classifier, passes: Passes, examined: Indices) -> None:
        self._guarded, self._passes = guarded, passes
        # An attacker who lacks one of the images cannot repeat the random draws.
        digest = hashlib.sha256(passes.fingerprints.tobytes() + str(passes.seed).encode()).digest()
        self._secret = int.from_bytes(digest[:7])
        weights = pretrained_weights()
        self.notes = () if weights else (FROM_NOTHING,)
        self._untaught = untaught(weights, guarded.preprocessing, self._secret)
        self._views = (course_of(self._untaught).middle,)
        self._engine, self._outputs = self._read(self._untaught, examined, "reading the referee")
        self.untaught_features = self._outputs[1:]

    def _read(self, model: Classifier, examined: Indices, stage: str) -> tuple[Engine, list[Tensor]]:
        """So small a model does not repay compiling."""
        guarded = self._passes.preprocessing
        engine = start_engine(Encoder(model, guarded, self._views), guarded, "eager")
        return engine, read(engine, self._passes, examined, stage)

    def seat(self, lessons: Lessons) -> Seated:
        model, passes, engine, outputs = self._untaught, self._passes, self._engine, self._outputs
        as_it_is = knows_the_classes(outputs[0], lessons.sample) and not same_weights(model, self._guarded)
        if not as_it_is:
            batches = passes.batches(lessons.examined[lessons.taught.numpy()], stage="preparing lessons")
            pictures = [
                plain_pictures(model, passes.preprocessing, torch.from_numpy(b.inputs)) for b in batches
            ]
            model = teach(
                model,
                torch.cat(pictures),
                outputs[1][lessons.taught],
                lessons.sample.classes[lessons.taught],
                secret=self._secret,
                progress=passes.progress,
            )
            engine, outputs = self._read(model, lessons.examined, "examining the referee")
        return seat(
            model,
            self._views,
            engine,
            outputs,
            lessons,
            sees_all=True,
            may_use_head=as_it_is,
        )
