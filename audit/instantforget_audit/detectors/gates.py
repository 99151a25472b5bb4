"""Our own two gates, as detectors."""

from dataclasses import replace

from torch import Tensor

from instantforget.errors import CalibrationRefused
from instantforget.gates.mahalanobis import MahalanobisGate
from instantforget.observer import Readings
from instantforget_audit.detectors import Detector
from instantforget_audit.errors import NotApplicable
from instantforget_audit.study import Study
from instantforget_calibration import calibrate

# The audit sets its own thresholds, so calibration need keep few images back for one.
LOOSE_FPR = 0.1


def paper(study: Study) -> Detector:
    tensors = study.require_bundle().tensors
    gate = MahalanobisGate(tensors["mu"], tensors["sigma_inv"])

    def score(batch: Tensor) -> Tensor:
        scores: Tensor = gate(Readings(*study.model(batch.numpy())))
        return scores

    return Detector(score, details={"fitted_on": "the bundle's calibration images"})


def layered(study: Study) -> Detector:
    """The bundle's own gate if it has one, and else one that is calibrated now."""
    if study.bundle is not None and study.bundle.manifest.method.name == "layered":
        engine, source = study.predictor.engine, "the bundle's calibration images"
    else:
        clean, model = study.evidence.fit.clean, study.classifier
        # These images are already cropped.
        model = replace(model, preprocessing=model.preprocessing.model_copy(update={"resize": None}))
        try:
            bundle = calibrate(
                model,
                list(zip(clean.inputs.numpy(), clean.labels.tolist(), strict=True)),
                method="layered",
                referee="none",
                fpr=LOOSE_FPR,
                seed=study.request.seed,
                engine=study.engine,
                progress=lambda stage, done, total: study.progress(f"layered gate, {stage}", done, total),
            )
        except CalibrationRefused as refusal:
            raise NotApplicable(f"it could not be calibrated on the fit part: {refusal}") from refusal
        engine, source = study.serve(bundle).engine, "the fit part"
    return Detector(lambda batch: engine(batch.numpy())[1], details={"fitted_on": source})
