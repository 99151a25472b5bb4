import pytest

from instantforget import Bundle
from instantforget_audit import AuditRequest, run_audit


@pytest.fixture(scope="session")
def demo_request(demo):
    """Makes a request on the demo's images."""
    folder = demo.bundle.parent
    sets = {"clean": folder / "clean", "triggered": folder / "triggered", "target": 0}
    return lambda comparisons, **options: AuditRequest(comparisons=comparisons, **sets | options)


@pytest.fixture(scope="session")
def full_audit(demo, demo_request, tmp_path_factory):
    """Every comparison on the demo: the bundle afterwards, the report, its folder, and the progress told."""
    bundle, out, told = Bundle.load(demo.bundle), tmp_path_factory.mktemp("audit"), []
    request = demo_request(
        "all,repair,cupid",
        train=demo.bundle.parent / "calibration",
        strip_overlays=2,
        ted_references=200,
        repair_images=200,
        repair_epochs=2,
        unlearn_rates=(1e-3,),
        unlearn_epochs=2,
        retrain_epochs=2,
    )
    report = run_audit(bundle, request, out, engine="eager", progress=lambda *step: told.append(step))
    return bundle, report, out, told
