"""Near-ties are run again in float32, against engines whose logits are noisy on purpose."""

import numpy as np
import pytest
import torch
from torch import nn

from instantforget import Predictor, load_classifier
from instantforget.engines import openvino
from instantforget.engines.close_calls import in_deviations, lead_error, leads_of, safe_lead
from instantforget.engines.eager import EagerEngine
from instantforget_calibration import calibrate


@pytest.mark.parametrize("noise", [0.03, 0.1])
def test_the_safe_lead_leaves_about_a_fifth_of_a_percent_of_answers_changed(noise):
    random = torch.Generator().manual_seed(0)
    exact = torch.randn(100_000, 20, generator=random)
    noisy = exact + noise * torch.randn(exact.shape, generator=random)
    leads, changed = torch.from_numpy(leads_of(noisy.numpy())), noisy.argmax(1) != exact.argmax(1)

    error = lead_error(noisy + 7, exact)
    trusted = leads >= error * safe_lead(in_deviations(leads, error))

    assert error == pytest.approx(noise * 2**0.5, rel=0.02)
    assert changed.double().mean() > 0.025
    assert (changed & trusted).double().mean() == pytest.approx(0.002, abs=0.001)


def test_an_exact_engine_needs_no_second_look_even_after_ties_in_calibration():
    assert safe_lead(in_deviations(torch.tensor([0.0] * 10 + [1.0] * 90), error=1e-5)) == 0


def test_a_predictor_keeps_the_answers_and_repeats_only_a_few_rows(monkeypatch):
    repeated, random = [], torch.Generator().manual_seed(0)

    class Rounding:
        description, lanes, full_batch = "made up", 1, 32

        def __init__(self, module, *, bfloat16, **_):
            self.exact, self.rounds = EagerEngine(module), bfloat16

        def __call__(self, batch):
            logits, *rest = self.exact(batch)
            repeated.append(0 if self.rounds else len(batch))
            return [logits + self.rounds * 0.005 * torch.randn(logits.shape, generator=random), *rest]

    monkeypatch.setattr(openvino, "has_bfloat16", lambda: True)
    monkeypatch.setattr(openvino, "convert", lambda module, example: module)
    monkeypatch.setattr(openvino, "OpenVinoEngine", Rounding)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 30))
    inputs = torch.randn(6000, 8).numpy()
    bundle = calibrate(load_classifier(model, shape=(8,)), list(inputs[:2000]), engine="eager")
    truth = model(torch.from_numpy(inputs[2000:])).argmax(1).numpy()
    predictor = Predictor(bundle, engine="openvino")
    unaided = Rounding(bundle.guard.assessor, bfloat16=True)(inputs[2000:])[0].argmax(1).numpy()
    repeated.clear()

    answers = [prediction.original_label for prediction in predictor.predict(inputs[2000:])]

    assert predictor.engine.description.endswith("near-ties in float32")
    assert np.mean(unaided == truth) < 0.98
    assert np.mean(answers == truth) > 0.995
    assert 0 < sum(repeated) < 0.15 * len(truth)
    assert "near-ties" not in Predictor(bundle, engine="openvino-float32").engine.description
