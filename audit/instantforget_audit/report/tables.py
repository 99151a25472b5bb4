"""The tables that both the page and the command line show."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from instantforget_audit.measures import Json
from instantforget_audit.report.blocks import (
    MISSING,
    Cell,
    Table,
    duration,
    method_table,
    number,
    share,
    words,
)

Columns = dict[str, Callable[[Json], Cell]]
FAMILY_ORDER = ("baseline", "bundle", "ours", "detector", "erasure", "repair", "unlearning")

FIGURES: Columns = {
    "ASR": lambda row: share(row["asr"], bar=True),
    "Clean accuracy": lambda row: share(row["clean_accuracy"]),
    "Target class": lambda row: share(row["target_accuracy"]),
    "On triggered": lambda row: share(row["triggered_accuracy"]),
}
SETUP: Columns = {"Setup": lambda row: Cell(duration(row["setup"]["seconds"]) if row["setup"] else MISSING)}
COSTS: Columns = {
    "Needs": lambda row: words(row["access"]),
    "Weights": lambda row: words("changed" if row["changes_weights"] else "frozen"),
    **SETUP,
    "Passes": lambda row: Cell(str(row["passes"])),
}


def forgetting_columns(part: str) -> Columns:
    return {
        "FA": lambda row: share(row[part]["fa"], bar=True),
        "RA": lambda row: share(row[part]["ra"]),
        "Gap": lambda row: share(row[part]["gap"]),
        "WGA": lambda row: share(row[part]["wga"]),
    }


def by_family(methods: list[Json]) -> list[Json]:
    return sorted(methods, key=lambda row: FAMILY_ORDER.index(row["family"]))


def headline_table(report: Json) -> Table:
    if "forget" not in report["summary"]:
        methods = by_family(report["summary"]["methods"])
        harms = {
            "Clean accuracy": partial(_beside, methods[0], "clean_accuracy"),
            "Target class": partial(_beside, methods[0], "target_accuracy"),
        }
        return method_table(
            "Every method, on the test images",
            methods,
            FIGURES | harms | COSTS,
            "ASR is the share of triggered images given the attacker's class; lower is better. The "
            "other three are accuracies: on clean images, on those of the target class, and on triggered "
            "images. A refusal counts as wrong. Small figures are 95% Wilson intervals, and red marks an "
            "accuracy whose interval lies below the undefended model's. Setup is the time to fit or train in "
            "this audit, and passes are runs of the model for each image served.",
        )
    columns = forgetting_columns("test") | {
        "MIA": lambda row: share(row["mia"]),
        "Shortcut probe": lambda row: share(row["shortcut_probe"] and row["shortcut_probe"]["accuracy"]),
    }
    return method_table(
        "Every method, on the test images",
        report["cupid"]["forgetting"],
        columns | SETUP,
        "FA is accuracy on the forgotten class, and RA on the others. Within the forgotten class, the gap is "
        "between images with its usual shortcut and the rest, and WGA is the best-remembered group's "
        "accuracy. MIA is the share of the forget set that an attacker takes for training data; retraining's "
        "is the one to match. The probe is the balanced accuracy of reading the group off the features. "
        "Small figures are 95% Wilson intervals.",
    )


def _beside(undefended: Json, key: str, row: Json) -> Cell:
    return replace(share(row[key]), is_harm=bool(row[key]) and row[key]["high"] < undefended[key]["low"])


def detector_table(result: Json) -> Table:
    def at(place: int, key: str) -> Callable[[Json], Cell]:
        return lambda row: share(row["operating_points"][place].get(key))

    columns: Columns = {
        "AUROC": lambda row: number(row["auroc"], ".3f"),
        "TPR at 1%": at(0, "tpr"),
        "Realized FPR, 1%": at(0, "realized_fpr"),
        "TPR at 10%": at(1, "tpr"),
        "Realized FPR, 10%": at(1, "realized_fpr"),
        "Per image": lambda row: number(row["ms_per_image"], ".2f", " ms"),
    }
    return method_table(
        "Detection",
        result["methods"],
        columns,
        f"The model alone takes {result['model_alone']['ms_per_image']:.2f} ms an image. A threshold at 1% "
        "needs 99 clean images in the tune part. SCALE-UP has only six scores, so it may flag nothing.",
    )


def text_tables(report: Json) -> list[list[list[str]]]:
    """For a terminal, where there is room for the first column's interval only."""
    tables = [headline_table(report)]
    if "methods" in report.get("detectors", {}):
        tables.append(detector_table(report["detectors"]))
    return [
        [list(table.headings)]
        + [
            [f"{cell.text} ({cell.aside})" if cell.bar is not None else cell.text for cell in row.cells]
            for row in table.rows
            if not row.not_run
        ]
        for table in tables
    ]


def not_run(report: Json) -> list[str]:
    reasons = {key: result.get("not_run") for key, result in report.items()}
    reasons |= {row.cells[0].text: row.not_run for row in headline_table(report).rows}
    return [f"Not run, {name}: {reason}." for name, reason in reasons.items() if reason]
