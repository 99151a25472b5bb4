"""Digests of the code that a result depends on, so that a change redoes that result and no other.

Each takes whole packages and names what to leave out, so a new file counts until someone says otherwise.
"""

import ast
from functools import cache
from pathlib import Path

import instantforget
import instantforget_audit
import instantforget_calibration
from instantforget_audit.lab.recipe import Recipe
from instantforget_audit.lab.store import key_of

_FOLDERS = {
    "defence": Path(instantforget.__file__).parent,
    "calibration": Path(instantforget_calibration.__file__).parent,
    "audit": Path(instantforget_audit.__file__).parent,
}
_READERS = ("defence/bundle/", "defence/engines/", "defence/images/", "defence/models/", "calibration/data/")
_TAPS = ("defence/taps.py", "calibration/layered/tap_choice.py", "calibration/layered/dataflow.py")
_GATE = ("defence/gates/layered.py", "defence/gates/measures.py", "defence/gates/evidence.py")
_LAYERED = (*_GATE, "defence/corrections/probe.py", "calibration/layered/", *_TAPS)
_PAPER_FIT = ("calibration/paper.py", "calibration/moments.py", "defence/gates/mahalanobis.py")
_TRIAL = ("audit/lab/trial.py", "audit/lab/features.py")
_MEASURED = ("defence/", "calibration/", *_TRIAL, "audit/lab/grid/measuring.py")


def of_stage(stage: str) -> str:
    match stage:
        case "undefended":
            return _digest(_TRIAL)
        case "default" | "veto":
            return _digest(_MEASURED, _READERS)
        case "paper":
            return _digest(_MEASURED, _READERS + _LAYERED)
    audits = _digest(("audit/",), ("audit/lab/", "audit/report/", "audit/unlearning/", "audit/demo.py"))
    own = (*_TRIAL, "audit/lab/grid/auditing.py", "defence/conformal.py", *_PAPER_FIT)
    return audits + _digest((*own, "audit/lab/grid/measuring.py", "calibration/layered/dataflow.py"))


def of_training(recipe: Recipe) -> str:
    """An attacker's own loss, and as much of the defence as it calls."""
    known: tuple[str, ...] = _TAPS if recipe.evasion == "mimic" else ()
    if recipe.trains_against_the_defence:
        known = ("defence/gates/", "defence/corrections/", *_LAYERED)
    return _digest(("audit/lab/attacks/evasions.py", *known)) if recipe.evasion else ""


@cache
def _digest(within: tuple[str, ...], without: tuple[str, ...] = ()) -> str:
    files = {
        f"{package}/{path.relative_to(folder).as_posix()}": path
        for package, folder in _FOLDERS.items()
        for path in folder.rglob("*.py")
    }
    kept = (name for name in sorted(files) if name.startswith(within) and not name.startswith(without))
    return key_of([_meaning(files[name]) for name in kept])


@cache
def _meaning(path: Path) -> str:
    """The code without its layout, comments and docstrings."""
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = None
    return ast.dump(tree)
