"""The pixels' texture, against SciPy and scikit-learn, and on crops of real photographs."""

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dctn
from sklearn.datasets import load_sample_images
from sklearn.linear_model import Ridge
from torch import nn

from instantforget import Predictor, load_classifier
from instantforget.gates.texture import Texture, band_energies
from instantforget_audit.lab.attacks.patterns import Frequencies
from instantforget_calibration import calibrate
from instantforget_calibration.layered.texture import fit_texture


@pytest.mark.parametrize(("shape", "steps"), [((3, 32, 32), (3, 3)), ((1, 20, 100), (3, 7))])
def test_energies_are_mean_sizes_of_a_cosine_transform(shape, steps):
    images = np.random.default_rng(0).normal(size=(2, *shape))
    blocks = sliding_window_view(images, (8, 8), axis=(2, 3))[:, :, :: steps[0], :: steps[1]]
    expected = np.abs(dctn(blocks, axes=(1, 4, 5), norm="ortho")).mean((2, 3)).reshape(2, -1)

    np.testing.assert_allclose(band_energies(torch.tensor(images).float()), expected, atol=1e-5)


def test_a_residual_is_a_band_against_its_regression_on_the_others():
    random = np.random.default_rng(0)
    logarithms = 4 + random.normal(size=(320, 6)) @ random.normal(size=(6, 6)) / 8
    (fitted, asked), energies = np.split(logarithms, [300]), torch.tensor(np.exp(logarithms) - 4).float()
    residuals = []
    for band in range(6):
        others = np.delete(fitted, band, 1)
        ridge = Ridge(alpha=300 * 0.15**2).fit(others, fitted[:, band])
        variance = np.var(fitted[:, band] - ridge.predict(others)) + 0.15**2 * (1 + ridge.coef_ @ ridge.coef_)
        residuals.append((asked[:, band] - ridge.predict(np.delete(asked, band, 1))) / variance**0.5)

    texture = Texture(fit_texture(energies[:300], grey_level=1))(energies[300:])

    expected = np.sqrt(np.square(np.clip(residuals, 0, None)).mean(0))
    np.testing.assert_allclose(texture[:, 0], expected, atol=2e-3)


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


def test_fine_colour_patterns_are_flagged_whatever_the_model_sees(crops, nearly_blind):
    bundle, fresh = calibrate(nearly_blind, crops[:700].numpy(), engine="eager"), crops[700:]
    softer = nn.functional.avg_pool2d(fresh.permute(0, 3, 1, 2).float(), 3, 1, 1, count_include_pad=False)

    assert flagged(bundle, Frequencies(magnitude=60)(fresh)) > 0.9
    assert flagged(bundle, fresh) < 0.05
    assert flagged(bundle, softer.permute(0, 2, 3, 1).byte()) < 0.05


def test_a_trace_of_colour_is_no_alarm_after_calibrating_on_grey(crops, nearly_blind):
    grey = crops[..., 1:2].clamp(1, 254).repeat(1, 1, 1, 3)
    bundle = calibrate(nearly_blind, grey[:700].numpy(), engine="eager")

    assert flagged(bundle, (grey[700:] + torch.randint(-1, 2, grey[700:].shape)).byte()) < 0.05
    assert flagged(bundle, Frequencies()(grey[700:])) > 0.9


@pytest.mark.parametrize(("taps", "caught"), [(["2", "4"], 0), (["2", "4", ":input"], 1)])
def test_named_taps_read_the_pixels_only_if_asked_to(crops, nearly_blind, taps, caught):
    bundle = calibrate(nearly_blind, crops[:700].numpy(), taps=taps, engine="eager")

    assert flagged(bundle, Frequencies(magnitude=60)(crops[700:])) == pytest.approx(caught, abs=0.1)
