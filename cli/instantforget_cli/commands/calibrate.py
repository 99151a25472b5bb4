from pathlib import Path
from typing import Annotated

from typer import Option

from instantforget_cli.model_flags import SPEC_HELP, ModelLoader, with_model_flags
from instantforget_cli.options import Engine
from instantforget_cli.printing import progress_bars
from instantforget_cli.summary import print_summary


@with_model_flags
def calibrate(
    model: Annotated[str, Option(metavar="SPEC", help=SPEC_HELP)],
    data: Annotated[str, Option(metavar="PATH", help="Clean images: a folder, a list, Parquet or .npz.")],
    out: Annotated[Path, Option(metavar="BUNDLE", help="The folder to write.")],
    load_model: ModelLoader,
    ignore_labels: Annotated[bool, Option("--ignore-labels", help="Use the model's predictions.")] = False,
    method: Annotated[str, Option(help="layered or paper.")] = "layered",
    target: Annotated[
        str | None, Option(metavar="CLASS", help="The attacker's class, if it is known.")
    ] = None,
    fpr: Annotated[float | None, Option(metavar="Q", help="The share of clean inputs to flag.")] = None,
    beta: Annotated[float, Option(metavar="B", help="How far the paper's reset moves an input.")] = 1.0,
    correction: Annotated[
        str | None, Option(help="What a flagged input gets: probe (the default), veto or reset.")
    ] = None,
    taps: Annotated[
        str | None, Option(metavar="A,B,...", help="Modules to read; chosen for you if unset.")
    ] = None,
    referee: Annotated[
        str | None,
        Option(metavar="SPEC", help="A trusted encoder for flagged inputs: hf:facebook/dinov2-small."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="For the split.")] = 0,
    engine: Engine = "auto",
) -> None:
    """Fit the defence on clean images, and write a bundle."""
    import instantforget_calibration
    from instantforget.bundle import check_destination

    check_destination(out)
    classifier = load_model(model)
    with progress_bars() as progress:
        bundle = instantforget_calibration.calibrate(
            classifier,
            data,
            method=method,
            target=target,
            fpr=fpr,
            beta=beta,
            correction=correction,
            taps=taps.split(",") if taps else None,
            referee=referee,
            ignore_labels=ignore_labels,
            seed=seed,
            engine=engine,
            progress=progress,
        )
    bundle.save(out)
    print_summary(out, bundle.manifest)
