"""Calibration sets that someone has spoiled."""

import pytest
import torch

from instantforget_calibration import calibrate, evaluate
from instantforget_calibration.screening import in_excess


@pytest.mark.parametrize("labelled", ["truly", "as the target", "not at all"])
def test_triggered_images_are_set_aside_and_named(classifier, digits, labelled):
    planted = digits["triggered"][::17]
    pairs = digits["calibration"] + [(pixels, label * (labelled == "truly")) for pixels, label in planted]

    bundle = calibrate(classifier, pairs, referee="none", ignore_labels=labelled == "not at all")

    suspects = bundle.manifest.report.suspects
    rows = {int(suspect.name.split()[-1]) for suspect in suspects}
    assert len(rows) <= len(planted) + 8
    assert sum(row >= len(digits["calibration"]) for row in rows) >= len(planted) - 1
    assert sum(bundle.manifest.report.images.values()) + len(suspects) == len(pairs)
    assert evaluate(bundle, digits["clean"], digits["triggered"], target=0).defended.asr <= 0.03


def test_an_excess_in_one_class_is_found_and_chance_is_left_alone():
    random = torch.Generator().manual_seed(0)
    predicted = torch.arange(2000) % 10
    sets = torch.empty(100, 2000).exponential_(generator=random) - torch.tensor(10.0).log()

    assert sum(in_excess(alarms, predicted).any() for alarms in sets) <= 3
    sets[0, 3:400:10] = 3  # Each alone is no louder than one clean image in 200.
    suspects = in_excess(sets[0], predicted)
    assert suspects[3:400:10].all()
    assert not suspects[predicted != 3].any()
