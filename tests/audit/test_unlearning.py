import copy
import json

import pytest
import torch
from torch import nn
from torch.nn.functional import one_hot
from torch.testing import assert_close

from instantforget import load_classifier
from instantforget.errors import DataError
from instantforget_audit import AuditRequest, run_audit
from instantforget_audit.images import AuditSets, Images
from instantforget_audit.study import Setting
from instantforget_audit.unlearning import baselines, cupid, metrics
from instantforget_audit.unlearning.coloured_digits import write_coloured_digits
from instantforget_audit.unlearning.contest import climb
from instantforget_audit.unlearning.grad_cam import grad_cam
from instantforget_audit.unlearning.groups import read_groups
from instantforget_audit.workshop import Workshop
from instantforget_calibration.passes import silent
from instantforget_calibration.training import cross_entropy_after, train
from tests.audit.support import by_name, shades, small_net, write_folders

ANY_REQUEST = AuditRequest(clean="set", trigger="sig", target=0)


def test_cupid_on_a_linear_model_whose_gradients_are_known_in_closed_form():
    torch.manual_seed(0)
    classifier = load_classifier(nn.Sequential(nn.Linear(6, 3, bias=False)), shape=[6])
    weight, inputs, labels = classifier.module[0].weight.double(), torch.randn(40, 6), torch.ones(40).long()
    request = AuditRequest(comparisons="cupid", clean="-", train="-", forget=1, sharp_share=0.1)
    workshop = Workshop(Setting(classifier=classifier, request=request, engine="eager", progress=silent))
    method = cupid.Cupid(workshop, Images(inputs, labels, [""] * 40, torch.arange(40)))

    rows = inputs.double()
    slopes = ((rows @ weight.T).softmax(1) - one_hot(labels, 3))[:, :, None] * rows[:, None]
    sharpness = torch.stack([
        (weight @ row).log_softmax(0)[1] - ((weight + 1e-3 * slope / slope.norm()) @ row).log_softmax(0)[1]
        for row, slope in zip(rows, slopes, strict=True)
    ])  # fmt: skip
    assert_close(method.sharpness, sharpness, rtol=1e-3, atol=0)
    causal = sharpness.argsort()[-4:].sort().values
    assert torch.equal(method.causal_rows, causal)

    saliency = (weight**2 * slopes[causal].square().mean(0)).flatten()
    mask = saliency > saliency.quantile(0.5)
    assert torch.equal(method.pathway, mask)

    batch = torch.arange(7)
    g_f, g_c = slopes[batch].mean(0).flatten(), slopes[causal].mean(0).flatten()
    g_proj, omega = g_f @ g_c / (g_c @ g_c) * g_c, sharpness[batch].mean() / sharpness.mean()
    expected = {
        cupid.routed: omega * g_proj * mask + (g_f - g_proj) * ~mask,
        cupid.ABLATIONS["Partition only"]: g_c,
        cupid.ABLATIONS["Partition and pathway"]: g_c * mask,
        cupid.ABLATIONS["Causal gradient only"]: omega * g_proj * mask,
        cupid.ABLATIONS["Bias gradient only"]: (g_f - g_proj) * ~mask,
        cupid.ABLATIONS["No sharpness weight"]: g_proj * mask + (g_f - g_proj) * ~mask,
    }
    for route, ascent in expected.items():
        method.loss(model := workshop.copy(), route)(batch).backward()
        assert_close(model[0].weight.grad.flatten(), -ascent.float(), rtol=1e-3, atol=1e-6)
    baselines.neg_grad(workshop, method.forget, model := workshop.copy())(batch).backward()
    assert_close(model[0].weight.grad.flatten(), -g_f.float())


def test_a_zero_causal_gradient_gives_no_nan():
    step = cupid.Step(torch.ones(2), torch.zeros(2), torch.tensor([True, False]), torch.ones(()))
    assert cupid.routed(step).tolist() == [0, 1]


def test_random_labels_are_all_the_wrong_ones():
    assert set(baselines.wrong_labels(torch.full([500], 2), 4).tolist()) == {0, 1, 3}


def test_retraining_keeps_nothing_that_was_learned():
    model = small_net()
    model.token = nn.Parameter(torch.zeros(1, 4))
    for value in model.state_dict().values():
        value.fill_(7)
    baselines.reinitialise(model)
    assert not any((value == 7).any() for value in model.state_dict().values())


def test_forgetting_figures_by_hand():
    right = torch.tensor([1, 1, 1, 0, 1, 0, 0, 0, 1, 1]).bool()
    figures = metrics.forgetting(right, torch.arange(10) < 8, list("aaaabbccab"), "b")
    assert (figures["ra"]["value"], figures["fa"]["value"], figures["wga"], figures["gap"]) == (
        1,
        0.5,
        0.75,
        0,
    )
    assert metrics.forgetting(right, torch.arange(10) < 8, list("aaaabbccab"), "c")["gap"] == pytest.approx(
        2 / 3
    )


def test_the_attacker_takes_sure_answers_for_members():
    sure, unsure = torch.tensor([[9.0, 0]]), torch.tensor([[0.1, 0]])
    found = metrics.membership(
        sure.repeat(20, 1), unsure.repeat(90, 1), torch.cat([sure, unsure, unsure, unsure])
    )
    assert found["value"] == 0.25


def test_the_shortcut_probe_is_scored_on_images_that_it_was_not_fitted_on():
    torch.manual_seed(0)
    groups, noise = ["land", "water"] * 100, torch.randn(200, 300)
    assert metrics.shortcut_probe(noise, groups, 0)["accuracy"] < 0.65
    assert metrics.shortcut_probe(noise + (torch.arange(200) % 2)[:, None], groups, 0)["accuracy"] == 1


def test_grad_cam_by_hand():
    maps = torch.tensor([[[[1.0, 2], [3, 0]], [[0, 0], [1, 4]]]])
    slopes = torch.tensor([[[[8.0, 0], [0, 0]], [[-1, -1], [-1, -1]]]])
    assert_close(grad_cam(maps, slopes), torch.tensor([[[0.4, 0.8], [1, 0]]]))


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("\ufeffGroup;Path\r\nsnow;1\\1.png\r\n sand ;0/0.png\r\n\r\n", ["sand", "snow"]),
        ("group\nsand\nsnow\n", ["sand", "snow"]),
        ("group\nsand\n", "1 rows for 2 images"),
        ("path,group\n0/0.png,sand\n", "no group for 1/1.png"),
        ("path,place\n0/0.png,sand\n", "no column headed `group`"),
    ],
)
def test_group_files(tmp_path, text, outcome):
    reader = AuditSets(load_classifier(small_net(), size=16, mean=0, std=1), ANY_REQUEST, silent)
    listed = reader.open(str(write_folders(tmp_path / "set", *shades(2, 0))), "clean")
    (table := tmp_path / "groups.csv").write_bytes(text.encode())
    if isinstance(outcome, list):
        assert read_groups(str(table), listed, reader.read(listed, "clean")) == outcome
    else:
        with pytest.raises(DataError, match=outcome):
            read_groups(str(table), listed, reader.read(listed, "clean"))


def test_a_biased_model_forgets_one_class(tmp_path):
    write_coloured_digits(tmp_path, train=500, test=400, conflicting=0.06)
    start = small_net(classes=10)
    reader = AuditSets(untrained := load_classifier(start, size=16, mean=0.4, std=0.3), ANY_REQUEST, silent)
    images, model = reader.read(reader.open(str(tmp_path / "train"), "train"), "train"), copy.deepcopy(start)
    prepare = untrained.preprocessing.normalizer()
    train(
        model,
        images.inputs,
        images.labels,
        objective=cross_entropy_after(prepare),
        epochs=12,
        batch_size=32,
        learning_rate=2e-2,
    )
    request = AuditRequest(
        comparisons="cupid",
        forget="3",
        train=tmp_path / "train",
        clean=tmp_path / "test",
        train_groups=tmp_path / "train.csv",
        clean_groups=tmp_path / "test.csv",
        unlearn_rates=(1e-5, 3e-3, 1e-2),
        unlearn_epochs=4,
        retrain_rate=2e-2,
    )
    classifier = load_classifier(model, size=16, mean=0.4, std=0.3)
    report = run_audit(classifier, request, tmp_path / "out", engine="eager", retrain_from=start)
    assert json.loads((tmp_path / "out/report.json").read_text()) == report
    result = report["cupid"]
    rows = by_name(result["forgetting"])
    assert list(rows) == ["Original", "NegGrad", "Random labels", "CUPID", "Retraining"]
    assert result["aligned_group"] == "colour 3"
    assert rows["Original"]["test"]["gap"] > 0.5
    assert rows["Original"]["shortcut_probe"]["accuracy"] > 0.8
    for name in "NegGrad", "CUPID", "Retraining":
        assert rows[name]["train"]["fa"]["value"] < 0.3 < rows["Original"]["train"]["fa"]["value"]
        assert rows[name]["train"]["ra"]["value"] > 0.5
        assert len(rows[name]["grad_cam"]["pictures"]) == len(result["shown"]) == 6
    assert result["partition"]["conflicting_in_forget"] == pytest.approx(0.06)
    assert result["partition"]["conflicting_in_causal"] > 0.5
    assert [row["details"]["rate"] for row in result["ablation"]] == [rows["CUPID"]["details"]["rate"]] * 5


@pytest.mark.parametrize(("enough", "tried"), [(0, [1]), (20, [1, 16, 256, 64, 32]), (999, [1, 16, 256])])
def test_rates_climb_until_one_is_enough_and_then_close_in(enough, tried):
    seen = []
    climb([1, 16, 256], lambda rate: seen.append(rate) or rate >= enough)
    assert seen == tried
