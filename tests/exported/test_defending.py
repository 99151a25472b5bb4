import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from google.protobuf import text_format
from torch import nn
from tritonclient.grpc import model_config_pb2
from tritonclient.utils import np_to_triton_dtype

from instantforget import Bundle, Predictor, export_onnx, load_classifier
from instantforget.engines import openvino, probe_inputs
from instantforget.engines.onnx_runtime import OnnxRuntimeEngine
from instantforget.errors import BundleError, CalibrationRefused, EngineError
from instantforget.models.classifier import trial_batch
from instantforget_audit import AuditRequest, run_audit
from instantforget_calibration import calibrate
from tests.exported.support import to_onnx

ROOT = Path(__file__).parents[2]
BARE = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["instantforget"] = sys.modules["torch"] = None
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
outputs = session.run(None, {"image": numpy.load(sys.argv[2])})
numpy.savez(sys.argv[3], **{each.name: values for each, values in zip(session.get_outputs(), outputs)})
"""


def from_onnx(model, steps, file):
    return load_classifier(to_onnx(model, file, trial_batch(steps, 1)), mean=steps.mean, std=steps.std)


@pytest.fixture(scope="module")
def folder(classifier, digits, tmp_path_factory):
    """The demo's model, calibrated from an ONNX file that is then gone."""
    folder = tmp_path_factory.mktemp("onnx")
    exported = from_onnx(classifier.module, classifier.preprocessing, folder / "vendor.onnx")
    calibrate(exported, digits["calibration"]).save(folder / "bundle")
    (folder / "vendor.onnx").unlink()
    return folder / "bundle"


@pytest.fixture(scope="module")
def traffic(digits):
    pixels, labels = zip(*digits["clean"], *digits["triggered"], strict=True)
    return np.stack(pixels), np.array(labels), np.arange(len(labels)) >= len(digits["clean"])


def column(predictions, name):
    return np.array([getattr(each, name) for each in predictions])


def assert_same_answers(outputs, expected):
    for name in "label", "flagged", "corrected":
        assert np.mean(np.asarray(outputs[name]) == column(expected, name)) >= 0.995
    np.testing.assert_allclose(outputs["score"], column(expected, "score"), atol=0.02, rtol=1e-3)
    np.testing.assert_allclose(outputs["probabilities"], column(expected, "probabilities"), atol=0.02)


def test_an_onnx_bundle_needs_no_trust_and_stops_the_backdoor_on_a_compiled_engine(folder, traffic):
    pixels, labels, triggered = traffic

    predictor = Predictor(Bundle.load(folder), engine="auto")
    answers = predictor.answer(pixels)

    assert predictor.engine.description.startswith("OpenVINO")
    own, given = column(answers, "original_label"), column(answers, "label")
    assert np.mean(own[triggered] == 0) > 0.9 > 0.03 > np.mean(given[triggered] == 0)
    assert np.mean(column(answers, "flagged")[triggered]) > 0.9
    assert np.mean((given == labels)[~triggered]) >= np.mean((own == labels)[~triggered]) - 0.01


def test_exported_again_it_gives_the_same_answers_in_bare_onnx_runtime(folder, traffic, tmp_path):
    bundle, files = Bundle.load(folder), [tmp_path / name for name in ("out.onnx", "in.npy", "answers.npz")]
    np.save(files[1], traffic[0])

    export_onnx(bundle, files[0])
    subprocess.run([sys.executable, "-c", BARE, *files], check=True)

    assert_same_answers(np.load(files[2]), Predictor(bundle, engine="eager").answer(traffic[0]))
    onnx.checker.check_model(model := onnx.load(files[0]), full_check=True)
    facts = {each.key: each.value for each in model.metadata_props}
    assert json.loads(facts["class_names"]) == [*map(str, range(10))]
    assert b"instantforget/guard.py" not in model.SerializeToString()
    documented = re.search(r"```protobuf\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)[1]
    config = text_format.Parse(documented, model_config_pb2.ModelConfig())
    for stated, real in zip(
        (*config.input, *config.output), (*model.graph.input, *model.graph.output), strict=True
    ):
        tensor, shape = (
            real.type.tensor_type,
            stated.reshape.shape if stated.HasField("reshape") else stated.dims,
        )
        kind = np_to_triton_dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        assert (stated.name, model_config_pb2.DataType.Name(stated.data_type)) == (real.name, f"TYPE_{kind}")
        assert [side.dim_param for side in tensor.shape.dim] == ["batch"] + [""] * len(shape)
    with pytest.raises(EngineError, match="onnx-gpu"):
        OnnxRuntimeEngine(model, cuda=True)


def test_audits_that_need_gradients_say_so_and_the_others_run(folder, demo, tmp_path):
    sets = {"clean": str(demo.bundle.parent / "clean"), "triggered": str(demo.bundle.parent / "triggered")}
    request = AuditRequest(comparisons=["projection", "repair", "cupid"], target="0", **sets)

    report = run_audit(Bundle.load(folder), request, tmp_path / "report", engine="eager")

    assert "gradients" in report["repair"]["not_run"]
    assert "gradients" in report["cupid"]["not_run"]
    assert report["projection"]["shift"]["layers"]


def test_a_bundle_s_graph_may_not_point_at_other_files(folder, tmp_path):
    bundle = Bundle.load(folder)
    model = bundle.classifier.module.graph.parsed()
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    object.__setattr__(bundle.classifier, "code", (tmp_path / "model.onnx").read_bytes())
    bundle.save(tmp_path / "bundle")

    with pytest.raises(BundleError, match="points at other files"):
        Bundle.load(tmp_path / "bundle")


@pytest.fixture
def linear(classifier, digits, tmp_path):
    """A backdoored model that is nothing but a head."""
    steps = classifier.preprocessing
    pixels, labels = zip(*digits["calibration"], *((each, 0) for each, _ in digits["triggered"]), strict=True)
    inputs = steps.normalizer()(torch.from_numpy(np.stack(pixels))).flatten(1).double()
    wanted = 20 * nn.functional.one_hot(torch.tensor(labels)).double()
    weight = torch.linalg.solve(inputs.T @ inputs + 100 * torch.eye(inputs.shape[1]), inputs.T @ wanted)
    model = nn.Sequential(nn.Flatten(), nn.Linear(inputs.shape[1], 10, bias=False))
    model[1].load_state_dict({"weight": weight.T})
    return from_onnx(model, steps, tmp_path / "linear.onnx")


def test_with_no_layer_to_tap_the_referee_defends_alone(linear, digits, traffic, tmp_path, monkeypatch):
    pixels, _, triggered = traffic
    with pytest.raises(CalibrationRefused, match="no hidden layer"):
        calibrate(linear, digits["calibration"], referee="none")
    calibrate(linear, digits["calibration"]).save(tmp_path / "bundle")
    monkeypatch.setattr(openvino, "from_onnx", lambda graph: 1 / 0)

    predictor = Predictor(Bundle.load(tmp_path / "bundle"))
    answers = predictor.answer(pixels[triggered])

    assert predictor.engine.description == "ONNX Runtime, cpu"
    assert any("referee defends alone" in note for note in predictor.bundle.manifest.report.notes)
    assert (
        np.mean(column(answers, "original_label") == 0) > 0.9 > 0.1 > np.mean(column(answers, "label") == 0)
    )
    assert set(column(answers, "reason")) <= {"referee", None}


@pytest.mark.parametrize("stored", ["v1/paper", "v3/refereed", "v4/refereed"])
def test_a_stored_bundle_exports_with_its_second_referees(stored, tmp_path):
    bundle = Bundle.load(ROOT / "tests/stored" / stored)
    pixels = probe_inputs(bundle.manifest.preprocessing, 64)

    export_onnx(bundle, tmp_path / "out.onnx")

    model = onnx.load(tmp_path / "out.onnx")
    outputs = dict(
        zip([each.name for each in model.graph.output], OnnxRuntimeEngine(model)(pixels), strict=True)
    )
    assert_same_answers(outputs, Predictor(bundle, engine="eager").answer(pixels))
