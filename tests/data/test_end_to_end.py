"""From a user's files to a served answer."""

import io
import subprocess
import sys

import httpx
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from instantforget import Bundle, Predictor, load_classifier
from instantforget.errors import CalibrationRefused
from instantforget_calibration import calibrate
from tests import brief
from tests.data.support import encoded
from tests.models import nets
from tests.models.support import trained

PICTURES = np.random.default_rng(0).integers(0, 256, (400, 12, 12, 3), np.uint8)
PICTURES //= np.random.default_rng(0).integers(1, 6, (400, 1, 1, 3), np.uint8)
INPUTS = torch.from_numpy(PICTURES).permute(0, 3, 1, 2) / 255


def centred(model, head, inputs):
    """An untrained model gives every input one class, which calibration refuses."""
    with torch.no_grad():
        head.bias -= model(inputs).mean(0)
    return model


def served(model, data, folder, engine="eager", **preprocessing):
    calibrate(load_classifier(model, **preprocessing), data, method="paper").save(folder / "bundle")
    return Predictor(Bundle.load(folder / "bundle", trust_code=True, module=model), engine=engine)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_same_picture_in_each_lossless_form_gets_the_same_score(channels, tmp_path):
    model = trained(nets.Net(channels=channels))
    model = centred(model, model.mlp[3], INPUTS[:, :channels])
    predictor = served(model, PICTURES, tmp_path, size=12, mean=0, std=1)
    grey = np.random.default_rng(1).integers(0, 256, (20, 30), np.uint8)
    colour = np.dstack([grey] * 3)
    webp, turned, array, exif = io.BytesIO(), io.BytesIO(), io.BytesIO(), Image.Exif()
    Image.fromarray(colour).save(webp, "WEBP", lossless=True)
    exif[0x0112] = 6
    Image.fromarray(np.rot90(colour)).save(turned, "PNG", exif=exif)
    np.save(array, colour)
    forms = [
        *(encoded(pixels, kind) for pixels in (grey, colour) for kind in ("PNG", "BMP", "TIFF", "GIF")),
        *(encoded(grey.astype(np.uint16) * 257, kind) for kind in ("PNG", "TIFF")),
        *(file.getvalue() for file in (webp, turned, array)),
        encoded(np.dstack([colour, np.full_like(grey, 255)])),
        colour.transpose(2, 0, 1) / 255,
    ]
    scores = {predictor.predict(form)[0].score for form in forms}
    assert len(scores) == 1
    assert predictor.predict(encoded(colour, "JPEG"))[0].score not in scores


@pytest.mark.parametrize("engine", ["eager", "openvino-float32"])
@pytest.mark.parametrize("kind", ["conv", "log_softmax", "relu"])
def test_unusual_heads_are_served_with_their_own_probabilities(kind, engine, tmp_path):
    model = nets.Ending(kind)
    model = centred(model, model.fc, INPUTS)
    predictor = served(model, PICTURES, tmp_path, engine, size=12, mean=0, std=1)
    expected = model(INPUTS[:20]).softmax(1).detach().numpy()
    answers = predictor.predict(PICTURES[:20])
    kept = [row for row, answer in enumerate(answers) if not answer.corrected]
    assert len(kept) > 10
    np.testing.assert_allclose([answers[row].probabilities for row in kept], expected[kept], atol=1e-5)


def test_point_clouds_calibrate_and_an_outlier_is_flagged(tmp_path):
    clouds = np.random.default_rng(0).normal(size=(500, 64, 3))
    np.savez(tmp_path / "clouds.npz", points=clouds[:400])
    predictor = served(nets.Points(), tmp_path / "clouds.npz", tmp_path, shape=(64, 3))
    assert sum(answer.flagged for answer in predictor.predict(clouds[400:])) < 25
    clouds[400, 0] = 30
    assert predictor.predict(clouds[400])[0].flagged


def test_the_wrong_class_order_stops_calibration(shared_data, tmp_path):
    table = pq.read_table(shared_data / "data/cifar10-test.parquet")
    pq.write_table(table.take(np.arange(0, len(table), 20)), tmp_path / "set.parquet")
    names = ["automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck", "airplane"]
    classifier = load_classifier(
        "builtin:cifar-resnet18",
        weights=shared_data / "zoo/resnet18-badnets.safetensors",
        size=32,
        mean=(0.4914, 0.4822, 0.4465),
        std=(0.247, 0.243, 0.261),
        class_names=names,
    )
    with pytest.raises(CalibrationRefused, match=r"near chance.*class order"):
        calibrate(classifier, tmp_path / "set.parquet", method="paper")


def test_a_resnet50_with_1000_classes_calibrates_on_photographs_and_serves(
    shared_data, start_server, tmp_path
):
    photographs = shared_data / "data/bar-test.parquet"
    # Far below the model's own size, to be quick; its head and features are as wide as ever.
    options = ["--model", "hf:microsoft/resnet-50", "--size", "64", "--data", photographs, "--out", "bundle"]
    command = [sys.executable, brief.__file__, "calibrate", *options, "--engine", "eager"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "unlabelled" in run.stdout + run.stderr

    files = [image["bytes"] for image in pq.read_table(photographs)["image"].to_pylist()[::82]]
    expected = Predictor(Bundle.load(tmp_path / "bundle"), engine="eager").predict(files)
    server = start_server(tmp_path / "bundle", "--engine", "eager")
    replies = [httpx.post(f"{server.url}/v1/predict", content=file, trust_env=False) for file in files]
    answers = [reply.raise_for_status().json()["predictions"][0] for reply in replies]
    assert [answer["class_name"] for answer in answers] == [answer.class_name for answer in expected]
    assert [answer["score"] for answer in answers] == pytest.approx(
        [answer.score for answer in expected], rel=1e-2
    )
    assert len({answer["label"] for answer in answers}) > 3
