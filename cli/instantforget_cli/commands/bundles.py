"""Commands that use a bundle without a server."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from instantforget_cli.options import AsJson, BundlePath, Engine, Threads, TrustCode
from instantforget_cli.printing import MEASURES, percent, print_json, print_table, progress_bars
from instantforget_cli.summary import print_summary


def inspect(
    bundle: BundlePath,
    as_json: AsJson = False,
    # Taken, so that one set of flags serves every command on a bundle.
    _: Annotated[bool, Option("--trust-code", hidden=True)] = False,
) -> None:
    """Check a bundle's checksums and describe it. None of its code is run."""
    from instantforget.bundle import read_manifest

    manifest, digest = read_manifest(bundle)
    if as_json:
        print_json({**manifest.model_dump(mode="json"), "digest": digest})
    else:
        print_summary(bundle, manifest)


def predict(
    bundle: BundlePath,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Image or .npy files, or folders.")],
    as_json: AsJson = False,
    trust_code: TrustCode = False,
    engine: Engine = "eager",
    threads: Threads = None,
) -> None:
    """Classify images with the defence on. Exits with 1 if any could not be read."""
    from instantforget import Bundle, Predictor
    from instantforget.engines.hardware import use_threads
    from instantforget_calibration.predicting import predict_files

    use_threads(threads)
    predictor = Predictor(Bundle.load(bundle, trust_code=trust_code), engine=engine, threads=threads)
    answers, unreadable = predict_files(predictor, paths)
    if as_json:
        print_json([{"path": name, **prediction.as_dict()} for name, prediction in answers])
    elif answers:
        rows = [
            (
                name,
                p.class_name,
                percent(p.confidence),
                p.flagged,
                p.corrected,
                p.reason,
                f"{p.score:.4g}",
                f"{p.p_value:.4f}",
            )
            for name, p in answers
        ]
        print_table(
            [("Path", "Class", "Confidence", "Flagged", "Corrected", "Reason", "Score", "p-value"), *rows]
        )
    for image in unreadable:
        typer.echo(f"Error: {image.name}: {image.reason}", err=True)
    raise typer.Exit(1 if unreadable else 0)


def evaluate(
    bundle: BundlePath,
    clean: Annotated[str, Option(metavar="PATH", help="Labelled clean images that calibration did not see.")],
    triggered: Annotated[
        str | None, Option(metavar="PATH", help="Triggered images, under true classes.")
    ] = None,
    target: Annotated[str | None, Option(metavar="CLASS|next", help="The attacker's class.")] = None,
    as_json: AsJson = False,
    trust_code: TrustCode = False,
    engine: Engine = "eager",
    threads: Threads = None,
) -> None:
    """Measure accuracy and attack success, with the defence off and on."""
    import instantforget_calibration
    from instantforget import Bundle
    from instantforget.engines.hardware import use_threads

    use_threads(threads)
    opened = Bundle.load(bundle, trust_code=trust_code)
    with progress_bars() as progress:
        evaluation = instantforget_calibration.evaluate(
            opened, clean, triggered, target=target, engine=engine, progress=progress
        )
    result = asdict(evaluation)
    if as_json:
        print_json(result)
        return
    rows = [
        (title, percent(result["undefended"][key]), percent(result["defended"][key]))
        for key, title in MEASURES.items()
        if result["defended"][key] is not None
    ]
    rows.append(("Clean images flagged (FPR)", "", percent(evaluation.fpr)))
    if evaluation.auroc is not None:
        rows += (
            ("Triggered images flagged (TPR)", "", percent(evaluation.tpr)),
            ("AUROC", "", f"{evaluation.auroc:.4f}"),
        )
    print_table([("", "Undefended", "Defended"), *rows])
