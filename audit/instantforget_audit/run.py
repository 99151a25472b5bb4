"""Runs the comparisons that a request names, and writes their report."""

from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import torch
from torch import nn

from instantforget import Bundle
from instantforget.extras import require
from instantforget.models import Classifier
from instantforget_audit.errors import NotApplicable
from instantforget_audit.evidence import gather
from instantforget_audit.images import AuditSets
from instantforget_audit.measures import Json, Stopwatch
from instantforget_audit.overview import overview
from instantforget_audit.report.files import check_folder, write_report
from instantforget_audit.report.verdict import verdict
from instantforget_audit.request import AuditRequest
from instantforget_audit.study import Study, attempt
from instantforget_calibration.passes import Progress, silent


def run_audit(
    bundle: Bundle | Classifier,
    request: AuditRequest,
    out: Path | str,
    *,
    engine: str = "auto",
    progress: Progress = silent,
    retrain_from: nn.Module | None = None,
) -> Json:
    """Writes `out/report.html` and `out/report.json`, and returns the latter. The model is never altered.

    The report has one key for each comparison, and `summary`: the verdict and the table of every method.

    Args:
        bundle: Or a bare model, for the comparisons that need no calibration.
        retrain_from: The model as it was before its training, for `cupid` to retrain; else random weights.

    Raises:
        InstantForgetError: The input is bad, or none of the comparisons applies.
    """
    require("audit", "An audit")
    check_folder(Path(out))
    classifier = bundle.classifier if isinstance(bundle, Bundle) else bundle
    sets = AuditSets(classifier, request, progress)
    whole = Stopwatch()
    with whole.running(), torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        if request.forget is None:
            evidence = gather(request, sets)
            study = Study(
                classifier=sets.classifier,
                request=request,
                engine=engine,
                progress=progress,
                retrain_from=retrain_from,
                evidence=evidence,
                bundle=bundle if isinstance(bundle, Bundle) else None,
            )
            summary, results = _compare(study)
        else:
            from instantforget_audit.unlearning.class_forgetting import forget_class

            summary, result = forget_class(sets, request, engine=engine, retrain_from=retrain_from)
            results = {"cupid": result}
    summary |= {
        "model": classifier.recipe.name if classifier.recipe else type(classifier.module).__name__,
        "request": request.model_dump(mode="json"),
        "notes": list(dict.fromkeys(sets.reader.notes)),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "version": version("instantforget"),
        "threads": torch.get_num_threads(),
        "seconds": whole.seconds,
        "cpu_seconds": whole.cpu_seconds,
    }
    return write_report({"summary": {"verdict": verdict(summary, results), **summary}, **results}, Path(out))


def _compare(study: Study) -> tuple[Json, dict[str, Json]]:
    summary = overview(study)
    results: dict[str, Json] = {}
    for name in study.request.chosen:
        # Imported by name, so that a quick comparison does not wait for the libraries of the others.
        comparison = import_module(f"instantforget_audit.comparisons.{name}")
        torch.manual_seed(study.request.seed)
        watch = Stopwatch()
        with watch.running():
            result = attempt(partial(comparison.compare, study))
        results[name] = {**result, "seconds": watch.seconds, "cpu_seconds": watch.cpu_seconds}
        summary["methods"] += result.get("methods", [])
    if all("not_run" in result for result in results.values()):
        raise NotApplicable(
            "; ".join(f"{key} cannot run: {each['not_run']}" for key, each in results.items())
        )
    return summary, results
