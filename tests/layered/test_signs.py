"""The signs in the pixels, against SciPy, and on crops of real photographs."""

import io

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageFilter
from scipy.fft import dctn
from scipy.stats import hmean
from sklearn.datasets import load_sample_images
from torch import nn

from instantforget import Predictor, load_classifier
from instantforget.gates.signs import PixelSigns
from instantforget.gates.texture import band_energies
from instantforget.images import Preprocessing
from instantforget_audit.lab.attacks.patterns import Frequencies, Sticker, TiledBlend
from instantforget_calibration import calibrate

TRIGGERS = TiledBlend(opacity=0.3, seed=0), Sticker(seed=0), Frequencies(magnitude=60)


@pytest.fixture(scope="module")
def crops():
    photographs, random = np.stack(load_sample_images().images), np.random.default_rng(0)
    corners = random.integers([2, 390, 600], size=(900, 3))
    return torch.tensor(
        np.stack([photographs[i, top : top + 32, left : left + 32] for i, top, left in corners])
    )


@pytest.fixture(scope="module")
def nearly_blind():
    """It sees 4x4 averages only, as if its author had hidden a trigger from every layer."""
    torch.manual_seed(0)
    layers = nn.AvgPool2d(8), nn.Conv2d(3, 8, 1), nn.Tanh(), nn.Conv2d(8, 8, 1), nn.Tanh(), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(128, 4, bias=False))
    return load_classifier(model, size=32, mean=0.4, std=0.1)


def flagged(bundle, images):
    return np.mean([answer.flagged for answer in Predictor(bundle, engine="eager").predict(images.numpy())])


def each(images, change):
    return torch.tensor(np.stack([np.asarray(change(Image.fromarray(image))) for image in images.numpy()]))


def jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=75)
    return Image.open(file)


def grainy(images, deviation):
    grain = deviation * torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    return (images + grain).round().clamp(0, 255).byte()


@pytest.mark.parametrize(("shape", "steps"), [((3, 32, 32), (3, 3)), ((1, 20, 100), (3, 7))])
def test_format_2_s_energies_are_mean_sizes_of_a_cosine_transform(shape, steps):
    images = np.random.default_rng(0).normal(size=(2, *shape))
    blocks = sliding_window_view(images, (8, 8), axis=(2, 3))[:, :, :: steps[0], :: steps[1]]
    expected = np.abs(dctn(blocks, axes=(1, 4, 5), norm="ortho")).mean((2, 3)).reshape(2, -1)

    np.testing.assert_allclose(band_energies(torch.tensor(images).float()), expected, atol=1e-5)


def block_energies(pixels, step):
    """(colour, block, 8, 8)."""
    blocks = sliding_window_view(pixels, (8, 8), axis=(0, 1))[::step, ::step]
    return np.square(dctn(blocks, axes=(2, 3, 4), norm="ortho")).reshape(-1, 3, 8, 8).swapaxes(0, 1)


def signs_the_slow_way(pixels, factor, step):
    frequency = np.hypot(*np.indices((8, 8)))
    colours = block_energies(pixels.reshape(32, factor, 32, factor, 3).mean((1, 3)), 3)[1:].mean(0)
    middle, fine = (
        colours[:, (frequency > 1.5) & (frequency < 3.5)].mean(1),
        colours[:, frequency > 5].mean(1),
    )
    grain = hmean(fine + 16) - 16
    calm, average = (max(value - grain, 0) + 16 for value in (hmean(middle + 16) - 16, middle.mean()))
    finest = block_energies(pixels, step).mean(1)[:, frequency > 7]
    return (
        max(np.log(calm ** (1 / 2) / average ** (1 / 3)), 0.47),
        max(fine.max() - 2 * fine.mean(), 0) ** 0.5,
        max((finest[1:] - finest[0] / 8).max() - 5 * finest[1:].mean(), 0) ** 0.5,
    )


@pytest.mark.parametrize(("factor", "step"), [(1, 3), (3, 7)])
def test_the_signs_follow_their_formulas_whatever_the_normalisation(crops, factor, step):
    stamped = torch.cat([crops[:2], *(trigger(crops[:2]) for trigger in TRIGGERS[:2])])
    enlarged = stamped.repeat_interleave(factor, 1).repeat_interleave(factor, 2)
    images = torch.cat([enlarged, Frequencies()(enlarged[:2])])
    preprocessing = Preprocessing(size=images.shape[1:3], mean=(0.1, 0.5, 0.9), std=(0.2, 0.5, 1))
    expected = np.array([signs_the_slow_way(image.double().numpy(), factor, step) for image in images])

    signs = PixelSigns((51, 127.5, 255))(preprocessing.normalizer()(images))

    assert (expected.max(0) > [0.9, 30, 7]).all()
    np.testing.assert_allclose(signs, expected, atol=0.02)


@pytest.fixture(scope="module")
def on_jpegs(crops, nearly_blind):
    return calibrate(nearly_blind, each(crops[:700], jpeg).numpy(), engine="eager")


@pytest.mark.parametrize("trigger", TRIGGERS, ids=lambda trigger: type(trigger).__name__)
def test_a_pattern_of_colour_is_flagged_whatever_the_model_sees(crops, on_jpegs, trigger):
    assert flagged(on_jpegs, trigger(each(crops[700:], jpeg))) > 0.9


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(torch.clone, id="uncompressed"),
        pytest.param(lambda images: grainy(images, 4), id="grain"),
        pytest.param(lambda images: grainy(images, 12), id="heavy grain"),
        pytest.param(lambda images: each(images, lambda i: i.filter(ImageFilter.SHARPEN)), id="sharpened"),
        pytest.param(lambda images: each(images, lambda i: i.quantize(32).convert("RGB")), id="palette"),
    ],
)
def test_detail_that_the_calibration_images_lacked_is_no_alarm(crops, on_jpegs, change):
    assert flagged(on_jpegs, change(crops[700:])) < 0.06


def test_grain_of_colour_is_no_alarm_after_calibrating_on_grey(crops, nearly_blind):
    grey = crops[..., 1:2].repeat(1, 1, 1, 3)
    bundle = calibrate(nearly_blind, grey[:700].numpy(), engine="eager")

    assert flagged(bundle, grainy(grey[700:], 4)) < 0.05
    assert flagged(bundle, Frequencies()(grey[700:])) > 0.9


def test_colour_does_not_overflow_half_precision_after_calibrating_on_grey(crops, nearly_blind):
    bundle = calibrate(nearly_blind, crops[:700, ..., 1:2].repeat(1, 1, 1, 3).numpy(), engine="eager")
    assessor = bundle.guard.assessor
    readings = assessor.observer(bundle.manifest.preprocessing.normalizer()(crops[700:]))

    with torch.autocast("cpu", torch.float16):
        assert assessor.gate(readings).isfinite().all()


@pytest.mark.parametrize("size", [(16, 16), (28, 100), (63, 32), (299, 380)])
def test_a_spot_is_seen_in_the_last_corner_at_any_size(size):
    images = torch.full((1, 3, *size), 128.0)
    cell = [max(1, side // 32) for side in size]
    corner = images[0, :2, -2 * cell[0] :, -2 * cell[1] :]
    checks = torch.eye(2).repeat_interleave(cell[0], 0).repeat_interleave(cell[1], 1)
    corner[:] = 255 * torch.stack([checks, 1 - checks])

    assert PixelSigns((1, 1, 1))(images)[0, 1] > 5


def test_a_one_channel_model_has_no_signs_and_says_so_if_asked_for_them(crops):
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 3), nn.Tanh(), nn.Conv2d(4, 4, 30), nn.Flatten(), nn.Linear(4, 2, bias=False)
    model = load_classifier(nn.Sequential(*layers), size=32, mean=0.4, std=0.1)

    manifest = calibrate(model, crops[:300, ..., :1].numpy(), taps=["1", ":input"], engine="eager").manifest

    assert "signs" not in {view.statistic for view in manifest.method.views}
    assert any(":input was not used" in note for note in manifest.report.notes)


@pytest.mark.parametrize(("taps", "caught"), [(["2", "4"], 0), (["2", "4", ":input"], 1)])
def test_named_taps_read_the_pixels_only_if_asked_to(crops, nearly_blind, taps, caught):
    bundle = calibrate(nearly_blind, crops[:700].numpy(), taps=taps, engine="eager")

    assert flagged(bundle, Frequencies(magnitude=60)(crops[700:])) == pytest.approx(caught, abs=0.1)
