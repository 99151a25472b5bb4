"""What `calibrate` and `inspect` say about a bundle."""

import shlex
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
            ("Method", manifest.method.name),
            ("Images", _images(report)),
            ("Threshold", f"{report.tau:.5g}"),
            ("FPR", f"{percent(manifest.fpr, 2)}; with 95% confidence at most {bounds}"),
            ("Accuracy cost", _cost(report)),
            *(("Note", note) for note in report.notes),
            ("Serve it", shlex.join(["instantforget", "serve", str(path), *trust])),
        ]
    )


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
