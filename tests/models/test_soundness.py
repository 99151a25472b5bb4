"""Models that would be served wrongly, and checkpoints that training tools have left their marks on."""

import json

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torchvision.models import resnet18

from instantforget import load_classifier
from instantforget.errors import ModelError
from tests.models.support import INPUTS, PLAIN, assert_same_logits, trained


class Ending(nn.Module):
    def __init__(self, before=torch.clone, after=torch.clone):
        super().__init__()
        self.body, self.head = nn.Conv2d(3, 16, 3), nn.Linear(16, 4)
        self.before, self.after = before, after

    def forward(self, inputs):
        return self.after(self.head(self.before(self.body(inputs).relu().mean((2, 3)))))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Ending(before=nn.functional.dropout), "from call to call.*F.dropout"),
        (Ending(before=nn.BatchNorm1d(16, track_running_stats=False)), "other inputs in its batch"),
        (Ending(after=torch.sigmoid), "multi-label"),
    ],
)
def test_a_model_whose_answers_would_be_wrong_is_refused(model, cause):
    with pytest.raises(ModelError, match=cause):
        load_classifier(model, **PLAIN)


def test_transformers_problem_type_is_heeded(tmp_path):
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(
        hidden_sizes=[8], depths=[1], num_labels=3, problem_type="multi_label_classification"
    )
    (model := ResNetForImageClassification(config)).save_pretrained(tmp_path)

    for given in model, f"hf:{tmp_path}":
        with pytest.raises(ModelError, match="multi-label"):
            load_classifier(given, **PLAIN)
    single = {"problem_type": "single_label_classification"}
    assert load_classifier(f"hf:{tmp_path}", arguments=single, **PLAIN).num_classes == 3


def profiled(model):
    for module in model.modules():
        module.register_buffer("total_ops", torch.zeros(1, dtype=torch.float64))
        module.register_buffer("total_params", torch.zeros(1, dtype=torch.float64))
    return model


def on_layers(tool):
    def apply(model):
        for layer in model.layer1[0].conv1, model.fc:
            tool(layer)
            for parameter in layer.parameters():
                parameter.data *= 1.5
        return model

    return apply


TOOLS = {
    "profiler": profiled,
    "averaged": torch.optim.swa_utils.AveragedModel,
    "pruned": on_layers(lambda layer: prune.l1_unstructured(layer, "weight", 0.5)),
    "pruned bias": lambda model: prune.l1_unstructured(model.fc, "bias", 0.5) and model,
    "weight norm": on_layers(parametrizations.weight_norm),
    "older weight norm": on_layers(nn.utils.weight_norm),
    "weight norm of the whole": on_layers(lambda layer: parametrizations.weight_norm(layer, dim=None)),
    "spectral norm": on_layers(parametrizations.spectral_norm),
    "older spectral norm": on_layers(nn.utils.spectral_norm),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("tool", TOOLS)
def test_a_checkpoint_from_a_training_tool_gives_its_model_s_logits(tool, tmp_path):
    model = TOOLS[tool](resnet18(num_classes=5))
    for _ in range(5):  # Spectral norm settles as the model trains.
        model(torch.randn(4, 3, 32, 32))
    torch.save({"state_dict": trained(model).state_dict()}, tmp_path / "last.pt")

    classifier = load_classifier("torchvision:resnet18", weights=tmp_path / "last.pt", **PLAIN)

    torch.testing.assert_close(classifier.module(INPUTS), model(INPUTS), rtol=1e-4, atol=1e-4)


def test_a_timm_model_saved_by_transformers(tmp_path):
    from transformers import TimmWrapperConfig, TimmWrapperForImageClassification

    config = TimmWrapperConfig(architecture="resnet10t", num_labels=3, pretrained_cfg={"num_classes": 3})
    (model := trained(TimmWrapperForImageClassification(config))).save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["model_args"] is None

    assert_same_logits(load_classifier(f"hf:{tmp_path}", **PLAIN), model)


def test_a_hub_that_cannot_be_reached_is_not_a_missing_file(tmp_path, monkeypatch):
    from huggingface_hub.errors import LocalEntryNotFoundError

    (tmp_path / "config.json").write_text('{"model_type": "resnet"}')

    def only_the_config_is_cached(repository, filename, **_):
        if filename != "config.json":
            raise LocalEntryNotFoundError("We cannot find the requested files in the local cache")
        return tmp_path / filename

    monkeypatch.setattr("huggingface_hub.hf_hub_download", only_the_config_is_cached)

    with pytest.raises(ModelError, match="hub cannot be reached"):
        load_classifier("hf:any/model")


def test_refusals_name_the_format_and_never_advise_running_the_file(tmp_path):
    np.savez(tmp_path / "a.npz", weight=np.ones(3))
    torch.export.save(torch.export.export(nn.Linear(2, 2), (torch.ones(1, 2),)), tmp_path / "a.pt2")
    torch.save(nn.Linear(2, 2), tmp_path / "whole.pt")
    (tmp_path / "a.onnx").write_bytes(b"\x08\x0a\x12\x07pytorch" + bytes(50))
    (tmp_path / "a.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(50))
    formats = {"a.npz": "NumPy", "a.pt2": ".pt2", "whole.pt": "pickled", "a.onnx": "ONNX", "a.h5": "Keras"}

    for name, named in formats.items():
        with pytest.raises(ModelError) as refusal:
            load_classifier("torchvision:resnet18", weights=tmp_path / name, **PLAIN)
        assert named in str(refusal.value).replace(name, "")
        assert "weights_only" not in str(refusal.value)
    with pytest.raises(ModelError, match="cut short"):
        load_classifier(str(tmp_path / "a.onnx"))
