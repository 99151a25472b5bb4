from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

from instantforget import Predictor, load_classifier
from instantforget.errors import CalibrationRefused
from instantforget.images import Preprocessing
from instantforget.models.cifar import CifarResNet18
from instantforget.observer import Observer
from instantforget.taps import Site, TapObserver, View
from instantforget_calibration import calibrate
from instantforget_calibration.gate.tap_choice import choose_views

IMAGES = Preprocessing(size=(32, 32))
PICTURES = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


class Reused(nn.Module):
    """One convolution run four times, each followed by a functional, in-place activation."""

    def __init__(self):
        super().__init__()
        self.stem, self.shared, self.head = nn.Conv2d(3, 6, 3), nn.Conv2d(6, 6, 3), nn.Linear(6, 3)

    def forward(self, x):
        x = self.stem(x).relu_()
        for _ in range(4):
            x = self.shared(x).relu_()
        return self.head(x.mean((2, 3)))


class Points(nn.Module):
    def __init__(self):
        super().__init__()
        self.points = nn.Sequential(
            *(layer for i, o in [(3, 8), (8, 12), (12, 24)] for layer in (nn.Conv1d(i, o, 1), nn.ReLU()))
        )
        self.head = nn.Sequential(nn.Linear(24, 16), nn.ReLU(), nn.Linear(16, 3))

    def forward(self, x):
        return self.head(self.points(x.transpose(1, 2)).amax(2))


class SequenceFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 12, 8, 8), nn.Linear(12, 3)
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(12, 2, 20) for _ in range(3)))

    def forward(self, x):
        return self.head(self.layers(self.stem(x).flatten(2).permute(2, 0, 1))[0])


def timm_vit():
    return timm.models.VisionTransformer(32, 8, num_classes=3, embed_dim=24, depth=4, num_heads=2)


def hugging_face_vit():
    sizes = {"hidden_size": 24, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 40}
    config = transformers.ViTConfig(image_size=32, patch_size=8, **sizes)
    return transformers.ViTForImageClassification(config)


def swin():
    return torchvision.models.SwinTransformer([4, 4], 12, [2, 2], [2, 2], [4, 4], num_classes=3)


def taps_of(model, inputs=PICTURES, names=None):
    """Each tap's name and summary of means."""
    head = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)][-1]
    preprocessing = IMAGES if inputs is PICTURES else Preprocessing(shape=inputs.shape[1:])
    views = choose_views(model.eval().requires_grad_(False), preprocessing, names)
    summaries = TapObserver(Observer(model, head), views).read(inputs)[2]
    return {str(v.site): s for v, s in zip(views, summaries, strict=True) if v.statistic == "mean"}


def test_a_residual_network_is_tapped_after_each_block():
    taps = taps_of(CifarResNet18(width=4))

    assert list(taps) == [f"layer{stage}{block}" for stage in (1, 2, 3, 4) for block in (".0", "")]
    assert all((summary >= 0).all() for summary in taps.values())


@pytest.mark.parametrize(
    ("build", "widths"),
    [
        (lambda: torchvision.models.DenseNet(4, (2, 2, 2), 16, num_classes=3), {16, 24, 12, 20, 10, 18}),
        (torchvision.models.shufflenet_v2_x0_5, {24, 48, 96, 192, 1024}),
        (lambda: torchvision.models.VisionTransformer(32, 8, 4, 2, 24, 40), {24}),
        (timm_vit, {24}),
        (hugging_face_vit, {24}),
        (SequenceFirst, {12}),
        (swin, {12, 48, 24}),
    ],
)
def test_taps_find_the_channels_in_any_layout(build, widths):
    taps = taps_of(build())

    assert 4 <= len(taps) <= 8
    assert {summary.shape for summary in taps.values()} == {(2, width) for width in widths}


def test_a_transformer_is_tapped_before_its_last_layer_norm():
    assert list(taps_of(timm_vit()))[-1] == "blocks"


def test_a_huge_flattened_map_is_tapped_before_it_is_flattened():
    layers = torchvision.models.vgg.make_layers([8, "M", 8, 8, 32], batch_norm=True)
    model = nn.Sequential(layers, nn.Flatten(), nn.Linear(32 * 16 * 16, 5), nn.ReLU(True), nn.Linear(5, 3))

    assert [summary.shape[1] for summary in taps_of(model).values()] == [8, 8, 8, 32, 5]
    with pytest.raises(CalibrationRefused, match="8,192 channels"):
        taps_of(model, names=["1"])


def test_functional_activations_and_reused_modules():
    model = Reused()
    taps = taps_of(model)

    expected = model.stem(PICTURES).relu()
    for summary in list(taps.values())[:4]:
        torch.testing.assert_close(summary, expected.mean((2, 3)))
        expected = model.shared(expected).relu()
    assert list(taps) == ["shared:input", "shared#2:input", "shared#3:input", "shared#4:input", "shared#4"]


def test_a_named_tap_is_read_before_the_model_overwrites_it():
    model = nn.Sequential(nn.Linear(4, 9), nn.ReLU(True), nn.Linear(9, 3))
    inputs = torch.randn(2, 4, generator=torch.Generator().manual_seed(0))

    summary = taps_of(model, inputs, ["0"])["0"]

    assert summary.min() < 0
    torch.testing.assert_close(summary, model[0](inputs))


def test_named_taps_are_put_in_running_order_and_a_wrong_one_gets_advice():
    assert list(taps_of(Reused(), names=["shared#3", " stem"])) == ["stem", "shared#3"]
    with pytest.raises(CalibrationRefused, match=r"no module 'stme'.*Closest: stem"):
        taps_of(Reused(), names=["stme"])


def test_a_model_without_hidden_layers_has_no_taps():
    assert not taps_of(nn.Sequential(nn.Flatten(), nn.Linear(3072, 3)))


def test_summaries_against_numpy():
    def summary(activations, layout, statistic):
        view = View(site=Site(module="any"), layout=layout, statistic=statistic, cells=2)
        return view.summarise(torch.from_numpy(activations)).numpy()

    maps = np.random.default_rng(0).normal(size=(2, 5, 4, 4))
    patches = maps.reshape(2, 5, 16).transpose(0, 2, 1)
    tokens = np.concatenate([np.full((2, 1, 5), 9.0), patches], 1)
    quarters = maps.reshape(2, 5, 2, 2, 2, 2).mean((3, 5)).reshape(2, -1)

    np.testing.assert_allclose(summary(maps, "channels_first", "peak"), maps.max((2, 3)))
    np.testing.assert_allclose(summary(maps, "channels_first", "grid"), quarters)
    np.testing.assert_allclose(summary(maps.transpose(0, 2, 3, 1), "channels_last", "grid"), quarters)
    np.testing.assert_allclose(summary(tokens, "channels_last", "grid"), quarters)
    np.testing.assert_allclose(summary(tokens, "channels_last", "mean"), tokens[:, 0])
    np.testing.assert_allclose(summary(patches, "channels_last", "mean"), maps.mean((2, 3)))
    oblong = tokens[:, :13]
    np.testing.assert_allclose(
        summary(oblong, "channels_last", "mean"), np.hstack([oblong[:, 0], oblong.mean(1)])
    )


def test_threads_read_their_own_pass_and_leave_no_hook():
    model = Reused().requires_grad_(False)
    observer = TapObserver(Observer(model, "head"), choose_views(model, IMAGES))
    batches = [PICTURES * scale for scale in range(24)]

    with ThreadPoolExecutor(4) as pool:
        for batch, readings in zip(batches, list(pool.map(observer, batches)), strict=True):
            torch.testing.assert_close(readings.summaries, observer(batch).summaries)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


@pytest.mark.parametrize("build", [Reused, Points, timm_vit, swin])
def test_the_compiled_gate_agrees_with_eager_torch(build):
    torch.manual_seed(0)
    shape = [20, 3] if build is Points else [3, 32, 32]
    model, inputs = build().eval().requires_grad_(False), torch.randn(240, *shape)
    inputs += torch.randn(240, *shape[:1], *[1] * (len(shape) - 1))
    # Centred, so that every class is predicted.
    [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1].bias -= model(inputs).mean(0)
    bundle = calibrate(load_classifier(model, shape=shape), list(inputs.numpy()))
    batch = inputs[:7].numpy() * 1.5

    eager, compiled = (Predictor(bundle, engine=name).engine(batch) for name in ("eager", "openvino-float32"))

    torch.testing.assert_close(compiled, eager, rtol=0.02, atol=0.02)
