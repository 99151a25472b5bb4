"""What `calibrate` and `inspect` say about a bundle."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from instantforget_cli.printing import percent, print_table

if TYPE_CHECKING:
    from instantforget.bundle import CalibrationReport, Manifest


def print_summary(path: Path, manifest: "Manifest") -> None:
    report, recipe = manifest.report, manifest.model
    bounds = f"{percent(report.fpr_bound_exact, 2)} (exact), {percent(report.fpr_bound_dkw, 2)} (DKW)"
    trust = ["--trust-code"] if recipe and recipe.runs_user_code else []
    print_table(
        [
            ("Bundle", path),
            ("Model", f"{recipe.spec if recipe else 'a Python object'}, {manifest.num_classes:,} classes"),
            ("Input", manifest.preprocessing.describe()),
            *_method(manifest),
            ("Images", _images(report)),
            ("Threshold", f"{report.tau:.5g}"),
            ("FPR", f"{percent(manifest.fpr, 2)}; with 95% confidence at most {bounds}"),
            ("Accuracy cost", _cost(report)),
            *_rehearsals(report),
            *(("Note", note) for note in report.notes),
            ("Serve it", shlex.join(["instantforget", "serve", str(path), *trust])),
        ]
    )


def _method(manifest: "Manifest") -> Iterator[tuple[str, str]]:
    method = manifest.method
    if method.name == "paper":
        yield "Method", method.name
    else:
        yield "Method", f"{method.name}, with the {method.correction} correction"
        yield (
            "Taps",
            ", ".join(str(view.site) for view in method.views if view.statistic not in ("peak", "grid")),
        )
    if manifest.referee and manifest.referee.model:
        yield "Referee", manifest.referee.model.spec


def _rehearsals(report: "CalibrationReport") -> Iterator[tuple[str, str]]:
    for title, harmless in ("Flagged under drift", True), ("Flagged under tampering", False):
        if tried := [rehearsal for rehearsal in report.rehearsals if rehearsal.harmless == harmless]:
            rates = ", ".join(f"{each.change} {percent(each.flagged / each.images)}" for each in tried)
            yield title, f"{rates} (of {tried[0].images} held-out images)"


def _images(report: "CalibrationReport") -> str:
    counts = {
        **report.images,
        "duplicates left out": report.duplicates,
        "unreadable left out": report.unreadable,
    }
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def _cost(report: "CalibrationReport") -> str:
    points = f"{100 * report.accuracy_cost:.2f} points"
    if report.accuracy is None:
        return f"at most {points} (there are no labels; this many answers change)"
    defended = report.accuracy - report.accuracy_cost
    return f"{points} ({percent(report.accuracy)} to {percent(defended)} on held-out images)"
