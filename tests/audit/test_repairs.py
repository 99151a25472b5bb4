import numpy as np
import pytest
import torch
from torch import nn
from torch.func import grad, jacrev
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torchvision.models import resnet18

from instantforget import load_classifier
from instantforget_audit import AuditRequest
from instantforget_audit.evidence import gather
from instantforget_audit.images import AuditSets
from instantforget_audit.layers import stages
from instantforget_audit.repairs import fine_pruning, ibau, nad, npd
from instantforget_audit.study import Study
from instantforget_audit.triggers import TRIGGERS
from instantforget_audit.workshop import Workshop
from instantforget_calibration.passes import silent
from tests.audit.support import backdoored, shades, small_net, write_folders


def test_pruning_takes_the_least_active_and_stops_before_a_tenth_of_the_accuracy():
    # Each image is told by one feature alone, so each pruned feature costs a twentieth.
    activity = torch.arange(20.0).flip(0)
    weight, bias = torch.stack([torch.zeros(20), torch.ones(20)]), torch.tensor([0.5, 0])
    kept = fine_pruning.kept_features(activity, torch.eye(20), torch.ones(20), weight, bias)
    assert kept.tolist() == [1] * 18 + [0] * 2


def test_nad_matches_normalised_squared_attention():
    torch.manual_seed(0)
    student, teacher = ([torch.randn(2, 3, side, side).double() for side in (4, 3, 2)] for _ in range(2))

    def attention(maps):
        energy = (maps.numpy() ** 2).sum(1)
        return energy / np.sqrt((energy**2).sum((1, 2), keepdims=True))

    layers = zip((500, 1000, 1000), student, teacher, strict=True)
    expected = sum(beta * ((attention(own) - attention(other)) ** 2).mean() for beta, own, other in layers)
    assert float(nad.attention_loss(student, teacher)) == pytest.approx(expected)


def test_a_resnet_is_read_and_polarized_where_the_papers_do_it():
    classifier = load_classifier(resnet18(num_classes=3), size=64, mean=0, std=1)
    assert [str(view.site) for view in stages(classifier)][-4:] == ["layer1", "layer2", "layer3", "layer4"]
    assert npd.insertion_point(classifier) == "layer4.1.conv1"


def test_ibau_steps_along_the_hypergradient_built_from_whole_jacobians():
    torch.manual_seed(0)
    weight, delta, batch = (3 * torch.randn(*shape).double() for shape in ((3, 4), (4,), (5, 4)))
    labels = torch.tensor([0, 1, 2, 0, 1])

    def model(weight):
        return lambda inputs: (inputs / 4).tanh() @ weight.T

    def outer(weight, delta):
        return cross_entropy(model(weight)(batch + torch.outer(torch.eye(5)[0], delta)), labels)

    def step(weight, delta):
        def inner(delta):
            return -cross_entropy(model(weight)(batch + delta), labels) + 0.001 * delta.norm() ** 2

        return delta - 0.1 * grad(inner)(delta)

    direct, pull = grad(outer, (0, 1))(weight, delta)
    by_weight, by_delta = jacrev(step, (0, 1))(weight, delta)
    adjoint = sum(by_delta.T.matrix_power(power) for power in range(5)) @ pull
    expected = direct + torch.einsum("d,dij->ij", adjoint, by_weight)
    assert (expected - direct).norm() > 1e-4

    ibau.implicit_loss(model(weight.requires_grad_()), batch, labels, delta.requires_grad_()).backward()
    assert_close(weight.grad, expected)


def test_npd_loss_by_hand():
    clean, pushed = torch.tensor([[0.2, 0.7, 0.06, 0.04]]), torch.tensor([[0.1, 0.2, 0.4, 0.3]])
    # The true class is 0. The clean answer and the attack's aim are 1; the likeliest wrong class is now 2.
    expected = -np.log(0.2) - np.log(1 - 0.2) - np.log(1 - 0.4)
    assert float(npd.adversarial_loss(pushed.log(), clean.log(), torch.tensor([0]))) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(("width", "lead", "norm"), [(4, 50, 0.4), (4, 0.1, 0.2), (10_000, 1e6, 3)])
def test_npd_attack_moves_towards_the_best_wrong_class_within_its_budget(width, lead, norm):
    def model(inputs):
        return torch.stack([lead + 0 * inputs[:, 0], inputs.sum(1), -5 - inputs.sum(1)], 1)

    pushed, _ = npd.attack(model, torch.zeros(2, width), torch.tensor([0, 0]))
    assert (pushed > 0).all()
    assert pushed.norm(dim=1).tolist() == pytest.approx([norm, norm], 1e-3)


def test_the_polarizer_starts_as_the_identity_and_is_in_the_path():
    model, batch = small_net(), torch.randn(16, 3, 16, 16)
    before = model(batch)
    polarizer = npd.insert_polarizer(model, "3", batch)
    assert_close(model(batch), before)
    nn.init.zeros_(polarizer[0].weight)
    assert not torch.allclose(model(batch), before)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    classifier = backdoored(small_net(), *shades(120, 0), TRIGGERS["badnets"])
    clean = write_folders(tmp_path_factory.mktemp("clean"), *shades(240, 1))
    request = AuditRequest(comparisons="repair", clean=clean, trigger="badnets", target=0, repair_epochs=2)
    evidence = gather(request, AuditSets(classifier, request, silent))
    return Study(
        classifier=classifier,
        request=request,
        engine="eager",
        progress=silent,
        evidence=evidence,
        bundle=None,
    )


def changed_by(repair, study):
    model, details = repair(study, Workshop(study), study.evidence.fit.clean)
    before = study.classifier.module.state_dict()
    return (
        model,
        details,
        {name for name, value in model.state_dict().items() if not value.equal(before[name])},
    )


def test_pruned_columns_stay_zero_through_fine_tuning(study):
    model, details, changed = changed_by(fine_pruning.repair, study)
    assert (model[-1].weight == 0).all(0).sum() == round(12 * details["pruned"]) > 0
    assert "0.weight" in changed


def test_nad_is_more_than_fine_tuning(study, monkeypatch):
    weights = []
    for betas in nad.BETAS, nad.BETAS, (0, 0, 0):
        monkeypatch.setattr(nad, "BETAS", betas)
        torch.manual_seed(0)
        weights.append(changed_by(nad.repair, study)[0][0].weight)
    assert weights[0].equal(weights[1])
    assert not weights[0].allclose(weights[2])


def test_ibau_trains_the_weights_but_not_the_batch_statistics(study):
    assert changed_by(ibau.repair, study)[2] == dict(study.classifier.module.named_parameters()).keys()


def test_npd_trains_its_own_layer_alone(study):
    model, _, changed = changed_by(npd.repair, study)
    batch = torch.randn(4, 3, 16, 16)
    assert not changed
    assert not model(batch).allclose(study.classifier.module(batch), atol=1e-3)
