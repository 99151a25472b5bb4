import sys

import pytest
import timm
import torch
import torchvision
import transformers

from instantforget.errors import ModelError
from instantforget.models import load_classifier, parse_arguments
from tests.models import nets
from tests.models.support import NETS, PLAIN, assert_same_logits, reopened, trained

pytestmark = pytest.mark.usefixtures("offline")


@pytest.fixture
def weights_of(tmp_path):
    def save(model, prefix=""):
        torch.save({prefix + name: tensor for name, tensor in model.state_dict().items()}, tmp_path / "w.pt")
        return tmp_path / "w.pt"

    return save


def small_vit(**settings):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=32, **sizes, **settings)
    return transformers.ViTForImageClassification(config).eval()


LIBRARY_MODELS = {
    "torchvision:shufflenet_v2_x0_5": lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=7),
    "torchvision:squeezenet1_1": lambda: torchvision.models.squeezenet1_1(num_classes=7),
    "timm:test_resnet": lambda: timm.create_model("test_resnet", num_classes=7),
}


@pytest.mark.parametrize("spec", LIBRARY_MODELS)
def test_a_library_architecture_with_ones_own_weights(spec, weights_of, tmp_path):
    model = trained(LIBRARY_MODELS[spec]())
    with pytest.raises(ModelError, match="Give --size, --mean, --std"):
        load_classifier(spec, weights=weights_of(model))
    for classifier in (
        load_classifier(spec, weights=weights_of(model), **PLAIN),
        load_classifier(model, **PLAIN),
    ):
        assert (classifier.recipe.spec, classifier.num_classes, classifier.class_names) == (spec, 7, None)
        assert_same_logits(reopened(classifier, tmp_path), model)


def test_torchvisions_published_weights_bring_their_preprocessing(tmp_path, monkeypatch):
    published = torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT
    model = trained(torchvision.models.shufflenet_v2_x0_5())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(model.state_dict(), tmp_path / "hub/checkpoints" / published.url.rpartition("/")[2])
    classifier = load_classifier("torchvision:shufflenet_v2_x0_5")
    picture = torchvision.transforms.functional.to_pil_image(torch.rand(3, 301, 410))
    inputs = classifier.preprocessing.normalizer()(
        torch.tensor(classifier.preprocessing.prepare(picture))[None]
    )
    torch.testing.assert_close(inputs[0], published.transforms()(picture))
    assert classifier.class_names[1] == "goldfish"
    assert_same_logits(classifier, model, inputs)


def test_a_tag_states_preprocessing_and_flags_override_it(weights_of):
    weights = weights_of(timm.create_model("test_resnet", num_classes=7))
    stated = load_classifier("timm:test_resnet.r160_in1k", weights=weights)
    assert (stated.preprocessing.size, stated.preprocessing.resize, stated.class_names) == (
        (160, 160),
        168,
        None,
    )
    changed = load_classifier("timm:test_resnet.r160_in1k", weights=weights, size=(32, 48)).preprocessing
    assert (changed.size, changed.resize, changed.mean) == ((32, 48), None, stated.preprocessing.mean)


@pytest.mark.parametrize("shard", ["1GB", "10KB"])
def test_a_saved_transformers_folder(shard, tmp_path):
    model = small_vit(id2label={0: "cat", 1: "dog", 2: "eel"})
    model.save_pretrained(tmp_path / "saved", max_shard_size=shard)
    transformers.ViTImageProcessor(size=32).save_pretrained(tmp_path / "saved")
    classifier = load_classifier(f"hf:{tmp_path / 'saved'}")
    assert (classifier.class_names, classifier.preprocessing.size) == (("cat", "dog", "eel"), (32, 32))
    assert_same_logits(reopened(classifier, tmp_path), model)


def test_a_transformers_architecture_with_ones_own_weights(weights_of, tmp_path):
    small_vit(id2label={0: "cat", 1: "dog"}).save_pretrained(tmp_path / "base")
    model = small_vit(num_labels=5)
    classifier = load_classifier(f"hf:{tmp_path / 'base'}", weights=weights_of(model, "module.net."), **PLAIN)
    assert (classifier.num_classes, classifier.class_names) == (5, None)
    assert_same_logits(classifier, model)
    del model.vit.layernorm
    with pytest.raises(ModelError, match=r"missing.*layernorm"):
        load_classifier(f"hf:{tmp_path / 'base'}", weights=weights_of(model), **PLAIN)
    with pytest.raises(ModelError, match="bare encoder"):
        load_classifier(f"hf:{tmp_path / 'base'}", weights=weights_of(model.vit), **PLAIN)


def test_a_transformers_model_from_python(tmp_path):
    model = small_vit(id2label={0: "cat", 1: "dog"})
    classifier = reopened(load_classifier(model, **PLAIN), tmp_path)
    assert classifier.class_names == ("cat", "dog")
    assert_same_logits(classifier, model)


@pytest.mark.parametrize("spec", [f"{NETS}:Net", "tests.models.nets:Net"])
def test_ones_own_code_with_arguments(spec, weights_of):
    model = trained(nets.Net(3, width=5, channels=1))
    arguments = parse_arguments(["width=5", "channels=1"])
    classifier = load_classifier(spec, weights=weights_of(model), arguments=arguments, **PLAIN)
    assert classifier.preprocessing.input_shape == (32, 32, 1)
    assert_same_logits(classifier, model, torch.randn(2, 1, 32, 32))


def test_a_module_in_the_working_folder_is_carried_like_a_file(weights_of, tmp_path, monkeypatch):
    (tmp_path / "their_nets.py").write_bytes(NETS.read_bytes())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    classifier = load_classifier("their_nets:NoDefault", weights=weights_of(nets.Net(6)), **PLAIN)
    assert (classifier.num_classes, classifier.code) == (6, NETS.read_bytes())


def test_the_callers_module_is_left_alone():
    model = nets.Net().double()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    classifier = load_classifier(torch.nn.DataParallel(model), **PLAIN)
    assert classifier.head == "mlp.3"
    assert model.training
    assert all(parameter.requires_grad for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_no_recipe_is_claimed_for_a_model_that_it_would_not_rebuild():
    model = trained(nets.Net())
    assert load_classifier(model, **PLAIN).recipe is not None
    model.body[2] = torch.nn.Tanh()
    assert load_classifier(model, **PLAIN).recipe is None


@pytest.mark.parametrize(
    ("spec", "options", "cause"),
    [
        ("resnet18", {}, "not a model SPEC"),
        ("torchvision:resnet81", {}, "Did you mean resnet18"),
        ("torchvision:fcn_resnet50", {}, "no image classifier"),
        ("timm:resnet18.nope", {}, "nope"),
        ("builtin:resnet", {}, "cifar-resnet18"),
        ("missing.py:Net", {}, "Cannot read the model file"),
        ("tim:resnet18", {}, "Cannot import 'tim'"),
        (f"{NETS}:Nett", {}, "It has: Net"),
        (f"{NETS}:Net", {"weights": None}, "--weights"),
        (f"{NETS}:Net", {"arguments": {"depth": 2}}, "depth"),
        (f"{NETS}:Net", {"std": None}, "Give --std"),
        (f"{NETS}:Net", {"std": 0}, "--std"),
        (f"{NETS}:Net", {"mean": (1, 0)}, "mean has 2 values"),
        (f"{NETS}:Net", {"mean": (125, 123, 114), "std": (63, 62, 67)}, "add --pixel-range 255"),
        (f"{NETS}:Net", {"size": 2}, "check --size"),
        (f"{NETS}:Net", {"class_names": ["a", "b"]}, "2 class names.*10 classes"),
    ],
)
def test_mistakes_name_the_cure(spec, options, cause, weights_of):
    with pytest.raises(ModelError, match=cause):
        load_classifier(spec, **{"weights": weights_of(nets.Net()), **PLAIN, **options})


def test_arguments_are_literals_or_text():
    pairs = ["a=1", "b = 0.5", "c=false", "d=[2, 2]", "e=gelu", "f=None", "g=__import__('os')", "h=x=y"]
    values = [1, 0.5, False, [2, 2], "gelu", None, "__import__('os')", "x=y"]
    assert parse_arguments(pairs) == dict(zip("abcdefgh", values, strict=True))
    for bad in ["width"], ["=3"], ["a=1", "a=2"]:
        with pytest.raises(ModelError, match="--model-arg"):
            parse_arguments(bad)
