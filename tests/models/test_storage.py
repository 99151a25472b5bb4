import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from instantforget.errors import BundleError
from instantforget.models import ModelRecipe, load_classifier
from tests.models import nets
from tests.models.support import NETS, PLAIN, assert_same_logits, reopened, trained

pytestmark = pytest.mark.usefixtures("offline")


def test_weights_are_stored_bit_for_bit_even_when_tied(tmp_path):
    model = trained(nets.Tied())
    restored = reopened(load_classifier(model, **PLAIN), tmp_path, trust_code=True)
    for state in load_file(tmp_path / "model.safetensors"), restored.module.state_dict():
        torch.testing.assert_close(state, model.state_dict(), rtol=0, atol=0)


def test_carried_code_runs_only_when_trusted(tmp_path):
    source, folder, marker = tmp_path / "mine.py", tmp_path / "bundle", tmp_path / "ran"
    folder.mkdir()
    source.write_bytes(NETS.read_bytes())
    save_file((model := trained(nets.Net())).state_dict(), tmp_path / "w.safetensors")
    classifier = load_classifier(f"{source}:Net", weights=tmp_path / "w.safetensors", **PLAIN)
    source.unlink()
    assert str(tmp_path) not in classifier.recipe.model_dump_json()
    code = classifier.code + f"\nopen({str(marker)!r}, 'w').close()".encode()
    marked = type(classifier)(**{**vars(classifier), "code": code})
    with pytest.raises(BundleError, match="--trust-code"):
        reopened(marked, folder)
    assert not marker.exists()
    assert_same_logits(reopened(marked, folder, trust_code=True), model)
    assert marker.exists()
    assert sorted(path.name for path in folder.iterdir()) == ["model.py", "model.safetensors"]


def test_a_model_without_a_recipe_opens_with_its_module(tmp_path):
    def fresh():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 4))

    classifier = load_classifier(model := fresh(), **PLAIN)
    with pytest.raises(BundleError, match=r"file\.py:Name"):
        reopened(classifier, tmp_path)
    assert_same_logits(reopened(classifier, tmp_path, module=fresh()), model)


@pytest.mark.parametrize(
    ("source", "name", "arguments", "cause"),
    [
        ("module", "getcwd", {}, "--trust-code"),
        ("timm", "hf-hub:timm/resnet18.a1_in1k", {}, "no image classifier"),
        ("timm", "local-dir:..", {}, "no image classifier"),
        ("timm", "resnet18.a:b", {}, "not the name"),
        ("timm", "resnet18", {"pretrained": True}, "not allowed"),
        ("timm", "resnet18", {"checkpoint_path": "w"}, "not allowed"),
        ("timm", "resnet18", {"pretrained_cfg_overlay": {"file": "../w.pt"}}, "not allowed"),
        ("timm", "resnet18", {"block_args": {"x": "../w.pt"}}, "not allowed"),
        ("torchvision", "resnet18", {"weights": "DEFAULT"}, "not allowed"),
        ("torchvision", "resnet18", {"pretrained": True}, "not allowed"),
        ("torchvision", "fcn_resnet50", {}, "no image classifier"),
        ("hf", "x", {"model_type": "timm_wrapper", "architecture": "hf-hub:a/b"}, "no image classifier"),
        ("hf", "x", {"model_type": "theirs", "auto_map": {"AutoConfig": "a.B"}}, "never run"),
    ],
)
def test_a_manifest_cannot_make_a_library_load_anything(source, name, arguments, cause, tmp_path):
    recipe = ModelRecipe(source=source, name=name, location="os", arguments=arguments)
    with pytest.raises(BundleError, match=cause):
        reopened(load_classifier(nets.Net(), **PLAIN), tmp_path, recipe=recipe)


def test_transformers_never_sees_settings_that_fetch_code(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    model = trained(transformers.ResNetForImageClassification(config))
    classifier = load_classifier(model, **PLAIN)
    settings = {
        "auto_map": {"AutoModelForImageClassification": "someone/repo--code.Model"},
        "attn_implementation": "someone/kernel",
        "_attn_implementation_internal": "someone/kernel",
        "quantization_config": {"quant_method": "bitsandbytes"},
        "transformers_weights": "../other.safetensors",
    }
    restored = reopened(classifier, tmp_path, recipe=classifier.recipe.with_arguments(settings))
    assert "someone" not in str(vars(restored.module.config))
    assert_same_logits(restored, model)
    nested = {"model_type": "clip", "vision_config": {"model_type": "timm_wrapper"}}
    with pytest.raises(BundleError, match="not supported"):
        reopened(classifier, tmp_path, recipe=ModelRecipe(source="hf", name="x", arguments=nested))
