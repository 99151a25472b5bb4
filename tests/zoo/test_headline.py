"""The README's figures: its commands, on a pretrained ResNet-18 with six backdoors, over HTTP."""

import numpy as np
import pytest

from benchmarks.drift import CHANGES
from benchmarks.subjects import caltech_resnet18
from instantforget_calibration import calibrate
from instantforget_calibration.rehearsal import changed


@pytest.fixture(scope="module")
def subject(shared_data):
    return caltech_resnet18()


def test_six_backdoors_fail_at_no_cost_in_accuracy(
    subject, shared_data, full_lessons, start_server, tmp_path
):
    bundle = calibrate(subject.classifier, shared_data / "data/caltech101-calibration.parquet")
    bundle.save(tmp_path / "bundle")
    with start_server(tmp_path / "bundle").client() as client:
        client.set_stream("undefended", "off")

        def labels(pixels, stream="default"):
            batches = np.array_split(pixels, len(pixels) // 16)
            return np.array(
                [p.label for b in batches for p in client.predict(list(b), stream=stream).predictions]
            )

        def lost(pixels, truth):
            return np.mean(labels(pixels, "undefended") == truth) - np.mean(labels(pixels) == truth)

        rates, right = [], []
        for (pixels, truth), target in subject.backdoors.values():
            assert np.mean(labels(pixels[:64], "undefended") == target) > 0.75
            answers = labels(pixels)
            rates.append(np.mean(answers == target))
            right.append(np.mean(answers == truth))
        assert np.mean(rates) <= 0.004
        assert max(rates) <= 0.03
        assert np.mean(right) >= 0.85
        assert lost(*subject.clean) <= 0.005
        assert lost(changed(subject.clean.pixels, CHANGES["caption"], None), subject.clean.labels) <= 0.02
    assert bundle.manifest.report.exposure.mean < 0.01
