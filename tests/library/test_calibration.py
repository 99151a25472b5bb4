import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

from instantforget import Bundle, Predictor
from instantforget.errors import CalibrationRefused, DataError
from instantforget_calibration import calibrate, evaluate
from instantforget_calibration.checks import check_accuracy
from instantforget_calibration.methods.moments import Moments
from instantforget_calibration.passes import suitable_engine
from instantforget_calibration.split import distinct, split


@pytest.fixture(scope="module")
def classifier(demo):
    return Bundle.load(demo.bundle).classifier


@pytest.fixture(scope="module")
def images(demo):
    return demo.bundle.parent / "calibration"


def test_streamed_moments_equal_numpy_s_even_far_from_the_origin():
    random = np.random.default_rng(0)
    features, labels = random.normal(1e6, 1, (501, 7)), random.integers(3, size=501)
    moments = Moments(7, 3)

    for rows in np.split(np.arange(501), [1, 64, 300]):
        moments.update(torch.from_numpy(features[rows]), torch.from_numpy(labels[rows]))

    np.testing.assert_allclose(moments.mean, features.mean(0), rtol=1e-12)
    np.testing.assert_allclose(moments.covariance, np.cov(features.T), atol=1e-8)
    np.testing.assert_allclose(moments.means_of_other_classes[1], features[labels != 1].mean(0), atol=1e-6)


def test_the_split_is_seeded_stratified_and_disjoint():
    labels = np.repeat([0, 1, 2], [800, 160, 40])
    indices, sizes = np.arange(1000), {"fit": 250, "threshold": 750}

    parts = split(indices, labels, sizes, seed=3)

    assert sorted([*parts["fit"], *parts["threshold"]]) == list(indices)
    assert np.abs(np.bincount(labels[parts["fit"]]) - [200, 40, 10]).max() <= 1
    assert np.array_equal(parts["fit"], split(indices, labels, sizes, seed=3)["fit"])
    assert not np.array_equal(parts["fit"], split(indices, labels, sizes, seed=4)["fit"])


def test_only_the_first_of_equal_fingerprints_is_kept():
    assert distinct(np.array([7, 3, 7, 9, 3], np.uint64)).tolist() == [0, 1, 3]


def test_duplicates_and_unreadable_files_are_left_out_and_counted(classifier, images, tmp_path, caplog):
    folder = shutil.copytree(images, tmp_path / "images")
    for file in sorted(folder.glob("3/*.png"))[:5]:
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    for file in sorted(folder.glob("5/*.png"))[:20]:
        Image.open(file).save(file.with_suffix(".bmp"))
    (folder / "4" / "broken.png").write_bytes(b"\x89PNG and no more")

    report = calibrate(classifier, folder, method="paper").manifest.report

    assert (report.duplicates, report.unreadable) == (25, 1)
    assert report.images["fit"] + report.images["threshold"] == 800
    assert "4/broken.png" in caplog.text


def test_auto_compiles_only_a_job_that_repays_it(classifier):
    assert suitable_engine("auto", classifier, 800) == "eager"
    assert suitable_engine("auto", classifier, 100_000) == ("eager" if torch.cuda.is_available() else "auto")
    assert suitable_engine("openvino", classifier, 800) == "openvino"


def test_too_few_images_are_refused_with_the_number_needed(classifier, images):
    with pytest.raises(CalibrationRefused, match=r"at least 1,049 distinct images .* there are 800"):
        calibrate(classifier, images, method="paper", fpr=0.001)


def test_classes_in_another_order_are_refused_as_near_chance(classifier, images):
    shifted = [(file, (int(file.parent.name) + 1) % 10) for file in images.glob("*/*.png")]

    with pytest.raises(CalibrationRefused, match=r"near chance.*normalisation.*class order.*weights"):
        calibrate(classifier, shifted)


def test_one_dominant_class_does_not_hide_a_model_that_always_answers_it():
    labels = torch.tensor([0] * 90 + [1] * 10)

    check_accuracy(labels, labels, 2)
    check_accuracy(labels[:90], labels[:90], 2)
    with pytest.raises(CalibrationRefused, match="near chance"):
        check_accuracy(torch.zeros_like(labels), labels, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"fpr": 5}, "between 0 and 1"), ({"beta": 0}, "--beta"), ({"method": "x"}, "unknown method")],
)
def test_bad_options_name_the_cause(classifier, images, options, cause):
    with pytest.raises(CalibrationRefused, match=cause):
        calibrate(classifier, images, **{"method": "paper"} | options)


@pytest.mark.parametrize("target", [3, "next"])
def test_evaluate_agrees_with_counting_by_hand(demo, paper_bundle, target):
    bundle = Bundle.load(paper_bundle)
    predictor = Predictor(bundle, engine="eager")
    clean, triggered = (
        [(int(file.parent.name), p) for file, p in zip(files, predictor.predict(files), strict=True)]
        for files in (demo.clean, demo.clean[:100] + demo.triggered[:100])
    )
    aims = [(digit + 1) % 10 if target == "next" else target for digit, _ in triggered]
    attacked = [(aim, p) for aim, (digit, p) in zip(aims, triggered, strict=True) if aim != digit]
    labelled = [(file, int(file.parent.name)) for file in demo.clean[:100] + demo.triggered[:100]]

    result = evaluate(bundle, demo.clean[0].parents[1], labelled, target=target)

    assert result.defended.asr == np.mean([p.label == aim for aim, p in attacked])
    assert result.undefended.asr == np.mean([p.original_label == aim for aim, p in attacked])
    assert result.defended.clean_accuracy == np.mean([p.label == digit for digit, p in clean])
    assert result.defended.target_accuracy == np.mean(
        [p.label == d for d, p in clean if target in (d, "next")]
    )
    assert result.undefended.triggered_accuracy == np.mean(
        [p.original_label == d for d, p in triggered if d != target]
    )
    assert result.fpr == np.mean([p.flagged for _, p in clean])
    assert result.tpr == np.mean([p.flagged for _, p in attacked])
    scores = [p.score for _, p in clean + attacked]
    assert result.auroc == pytest.approx(
        roc_auc_score([0] * len(clean) + [1] * len(attacked), scores), abs=2e-3
    )


def test_evaluate_refuses_what_it_cannot_measure(demo, paper_bundle):
    bundle, clean = Bundle.load(paper_bundle), demo.clean[0].parents[1]

    with pytest.raises(DataError, match="--target"):
        evaluate(bundle, clean, clean)
    with pytest.raises(DataError, match="no class '10'"):
        evaluate(bundle, clean, clean, target=10)
    with pytest.raises(DataError, match="filed under the target"):
        evaluate(bundle, clean, [(demo.triggered[0], 0)], target=0)
    with pytest.raises(DataError, match="true class"):
        evaluate(bundle, demo.clean[:5])
