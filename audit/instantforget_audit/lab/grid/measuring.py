"""The two methods on one cell, through the same `calibrate` and `evaluate` that users run."""

from dataclasses import asdict, replace

from instantforget import Bundle
from instantforget.errors import CalibrationRefused
from instantforget.models import Classifier
from instantforget_audit.lab.features import Features
from instantforget_audit.lab.trial import Trial, as_data
from instantforget_audit.measures import Json
from instantforget_calibration import calibrate, evaluate
from instantforget_calibration.paper import check_landing


def default_method(features: Features, trial: Trial, seed: int, correction: str | None = None) -> Json:
    """It is told nothing of the attack."""
    with features.listening() as progress:
        bundle = calibrate(
            features.model,
            as_data(trial.calibration),
            correction=correction,
            referee="none" if correction else None,  # Another correction is there to be seen alone.
            seed=seed,
            engine="eager",
            progress=progress,
        )
    return _figures(bundle, trial)


def paper_method(features: Features, trial: Trial, seed: int) -> Json:
    """On the head alone, which gives the same figures without another pass of the model."""
    trial = replace(
        trial,
        calibration=features.of(trial.calibration),
        clean=features.of(trial.clean),
        triggered=features.of(trial.triggered),
    )
    bundle, refused = paper_bundle(features.head, trial, seed)
    return {**_figures(bundle, trial), "refused": refused}


def paper_bundle(model: Classifier, trial: Trial, seed: int) -> tuple[Bundle, bool]:
    """Algorithm 1, told the target, and whether `calibrate --target` would refuse to write it.

    It refuses a reset that lands on the target. The paper measures that case, so the target goes in later.
    """
    bundle = calibrate(model, as_data(trial.calibration), method="paper", seed=seed, engine="eager")
    if (target := trial.attack.target) is None:
        return bundle, False
    neutral, method = (
        bundle.tensors["M_n"][target],
        bundle.manifest.method.model_copy(update={"target": target}),
    )
    tensors = {name: tensor for name, tensor in bundle.tensors.items() if not name.startswith("witness_")}
    told = Bundle(model, bundle.manifest.model_copy(update={"method": method}), tensors | {"M_n": neutral})
    try:
        check_landing(model, neutral, target)
    except CalibrationRefused:
        return told, True
    return told, False


def _figures(bundle: Bundle, trial: Trial) -> Json:
    sets = as_data(trial.clean), as_data(trial.triggered)
    result = asdict(evaluate(bundle, *sets, target=trial.target, engine="eager"))
    before, after = result.pop("undefended"), result.pop("defended")
    return {
        **after,
        **result,
        **{f"undefended_{name}": value for name, value in before.items()},
        "accuracy_lost": before["clean_accuracy"] - after["clean_accuracy"],
    }
