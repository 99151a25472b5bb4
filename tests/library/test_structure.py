"""What the docs say of the code as a whole."""

import ast
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
import torch

from instantforget import Bundle, Guard, InstantForgetError, Policy, Predictor
from instantforget.extras import MODULES
from instantforget.gates import evidence
from instantforget.stored import Stored
from instantforget_audit import AuditRequest
from instantforget_calibration import calibrate, evaluate

ROOT = Path(__file__).parents[2]
PACKAGES = "defense", "calibration", "audit", "lab", "service"
# For pydantic to reword, and for `hasattr`.
INTERNAL = {"ValueError", "AttributeError"}


def test_every_deliberate_error_is_ours():
    strangers = set()
    for file in (file for package in PACKAGES for file in (ROOT / package).glob("instantforget*/**/*.py")):
        module = ".".join(file.relative_to(ROOT).with_suffix("").parts[1:]).removesuffix(".__init__")
        for node in ast.walk(ast.parse(file.read_text())):
            name = isinstance(node, ast.Raise) and getattr(getattr(node.exc, "func", None), "id", "")
            is_class = name and name.lstrip("_")[0].isupper() and name not in INTERNAL
            if is_class and not issubclass(
                vars(import_module(module)).get(name, Exception), InstantForgetError
            ):
                strangers.add(f"{module}: {name}")

    assert not strangers


@pytest.mark.parametrize("make", [lambda: Policy(fpr=2), lambda: AuditRequest(clean="a", seed=-1)])
def test_so_is_a_bad_option(make):
    with pytest.raises(InstantForgetError, match=r"^(fpr|seed)"):
        make()


def test_every_way_in_runs_a_guard(demo, digits, server, monkeypatch):
    bundle, screen, seen = Bundle.load(demo.bundle), Guard.screen, []
    monkeypatch.setattr(Guard, "screen", lambda *given: seen.append(len(given[1])) or screen(*given))

    bundle.guard(torch.zeros(2, 3, 32, 32))
    Predictor(bundle, engine="eager").predict(demo.clean[:3])
    evaluate(bundle, digits["clean"][:4])
    server.admin.predict(demo.clean[:5])

    assert seen == [2, 3, 4, 5]


def test_a_new_kind_of_evidence_is_fitted_and_stored_and_spares_earlier_bundles(
    demo, classifier, digits, monkeypatch, tmp_path
):
    class Stir(Stored):
        surprise: evidence.Surprise

        @classmethod
        def fit(cls, clean):
            return cls(surprise=evidence.Surprise.fit(clean.excitement))

        def forward(self, measures):
            return self.surprise(measures.excitement)

    monkeypatch.setitem(evidence.KINDS, "stir", Stir)

    calibrate(classifier, digits["calibration"], referee="none").save(tmp_path / "new")

    new, earlier = (
        Bundle.load(path).guard.assessor.gate.evidence for path in (tmp_path / "new", demo.bundle)
    )
    assert set(new) - set(earlier) == {"stir"}


def without_extras(*arguments, also=(), **options):
    """Runs the command as if only the base install were there."""
    absent = sorted({*also, *(module for modules in MODULES.values() for module in modules)})
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import instantforget_cli as c; c.main()"
    )
    return subprocess.Popen([sys.executable, "-c", script, *map(str, arguments)], text=True, **options)


def test_the_base_install_calibrates_and_serves_without_the_audits_or_the_lab(demo, tmp_path):
    from instantforget_cli.local_server import free_port
    from tests.deploy.support import wait_for

    ours, port, log = ("instantforget_audit", "instantforget_lab"), free_port(), tmp_path / "log"
    sets = "--from", demo.bundle, "--data", demo.bundle.parent / "calibration", "--out", tmp_path / "bundle"
    assert without_extras("calibrate", *sets, "--referee=none", also=ours).wait() == 0

    flags = "--port", port, "--engine=eager"
    with (
        log.open("w") as output,
        without_extras("serve", "bundle", *flags, also=ours, cwd=tmp_path, stderr=output) as server,
    ):
        try:
            for route in "readyz", "metrics", "openapi.json":
                wait_for(f"http://127.0.0.1:{port}/{route}", server, log)
        finally:
            server.terminate()


@pytest.mark.parametrize(
    ("extra", "command"),
    [
        ("lab", "demo"),
        ("audit", "audit all {bundle} --clean=a --trigger=sig --target=0 --out=b"),
        ("parquet", "evaluate {bundle} --clean=set.parquet"),
    ],
)
def test_a_command_that_lacks_its_extra_prints_the_line_that_installs_it(
    extra, command, paper_bundle, tmp_path
):
    (tmp_path / "set.parquet").touch()
    arguments = command.format(bundle=paper_bundle).split()

    _, said = without_extras(*arguments, cwd=tmp_path, stderr=subprocess.PIPE).communicate()

    assert said.endswith(f"-m pip install 'instantforget[{extra}]'\n")
    assert extra in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
