"""The paper's method on real backdoored checkpoints."""

import functools

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.covariance import EmpiricalCovariance

from instantforget import Predictor
from instantforget.errors import CalibrationRefused
from instantforget_calibration import calibrate, evaluate
from instantforget_calibration.data import open_dataset
from instantforget_calibration.split import split
from tests.serving import metric


@pytest.fixture(scope="module")
def defended(zoo_model, zoo_images):
    @functools.cache
    def calibrated(trigger, engine="auto"):
        model = zoo_model(f"resnet18-{trigger}")
        return calibrate(model, zoo_images / "calibration", method="paper", target="0", engine=engine)

    return calibrated


@pytest.mark.parametrize("trigger", ["badnets", "blended", "wanet", "sig"])
def test_the_trigger_stops_working_at_the_fpr_asked(defended, zoo_images, trigger):
    result = evaluate(defended(trigger), zoo_images / "clean", zoo_images / trigger, target=0, engine="auto")

    assert result.undefended.asr > 0.95
    assert result.defended.asr <= 0.03
    assert 0.07 <= result.fpr <= 0.13


def test_a_model_trained_to_reset_onto_its_target_is_refused(defended):
    with pytest.raises(CalibrationRefused, match="lands on the target class, airplane"):
        defended("adaptive")


def test_statistics_and_scores_agree_with_scikit_learn(defended, zoo_images):
    bundle, folder = defended("badnets", "eager"), zoo_images / "calibration"
    model = bundle.classifier.module
    images = open_dataset(folder, class_names=None, num_classes=10)
    parts = split(np.arange(4000), images.labels, {"fit": 2000, "threshold": 2000}, seed=0)

    def features(files):
        pixels = np.stack([Image.open(file) for file in files]) / 255
        inputs = (
            torch.tensor((pixels - (0.4914, 0.4822, 0.4465)) / (0.247, 0.243, 0.261))
            .float()
            .permute(0, 3, 1, 2)
        )
        trunk = torch.nn.Sequential(
            model.conv1, model.bn1, torch.nn.ReLU(), model.layer1, model.layer2, model.layer3, model.layer4
        )
        return torch.cat([trunk(batch).mean((2, 3)) for batch in inputs.split(50)]).double().numpy()

    fit, held_out = (features(folder / images.name(index) for index in part) for part in parts.values())
    reference = EmpiricalCovariance().fit(fit)
    reference.precision_ = np.linalg.inv(np.cov(fit.T) + 0.001 * np.eye(fit.shape[1]))
    files = sorted(zoo_images.glob("clean/cat/*"))[:50] + sorted(zoo_images.glob("badnets/cat/*"))[:50]

    scores = [prediction.score for prediction in Predictor(bundle, engine="eager").predict(files)]

    np.testing.assert_allclose(scores, reference.mahalanobis(features(files)), rtol=1e-3)
    np.testing.assert_allclose(
        bundle.tensors["M_n"], fit[images.labels[parts["fit"]] != 0].mean(0), atol=1e-5
    )
    assert bundle.tensors["tau"] == pytest.approx(np.quantile(reference.mahalanobis(held_out), 0.9), rel=5e-3)


def test_over_http_the_trigger_works_only_where_the_defence_is_off(
    defended, zoo_images, start_server, tmp_path
):
    defended("blended").save(tmp_path / "blended")
    server = start_server(tmp_path / "blended", "--trust-code")
    client = server.client()
    client.set_stream("bare", "off")
    files = [file for file in sorted(zoo_images.glob("blended/*/*"))[::5] if file.parent.name != "airplane"]

    bare, guarded = (client.predict(files, stream=stream).predictions for stream in ("bare", "guarded"))

    assert "eager" not in client.models()[0].engine
    assert np.mean([prediction.class_name == "airplane" for prediction in bare]) > 0.99
    assert not any(prediction.class_name == "airplane" for prediction in guarded)
    assert [metric(server, "predictions_total", stream=name) for name in ("bare", "guarded")] == [
        len(files)
    ] * 2
    assert (
        metric(server, "flagged_total")
        == sum(prediction.flagged for prediction in guarded)
        > 0.99 * len(files)
    )
    assert metric(server, "flagged_by_class_total", **{"class": "airplane"}) > 0.99 * len(files)
