import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from typer import Option

from instantforget_cli.options import Engine
from instantforget_cli.printing import progress_bars
from instantforget_cli.summary import print_summary

Number = TypeVar("Number", int, float)
SPEC_HELP = "torchvision:NAME, timm:NAME, hf:ORG/NAME, builtin:NAME, file.py:Name or module:Name."


def calibrate(
    model: Annotated[str, Option(metavar="SPEC", help=SPEC_HELP)],
    data: Annotated[str, Option(metavar="PATH", help="Clean images: a folder, a list, Parquet or .npz.")],
    out: Annotated[Path, Option(metavar="BUNDLE", help="The folder to write.")],
    weights: Annotated[Path | None, Option(help="The checkpoint. Nothing in it is ever run.")] = None,
    weights_key: Annotated[str | None, Option(help="Which model, in a checkpoint with several.")] = None,
    model_arg: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="For the constructor.")] = None,
    head: Annotated[str | None, Option(help="The final layer's dotted name.")] = None,
    class_names: Annotated[
        str | None,
        Option(metavar="A,B,...|FILE", help="All classes in the model's order; a file has one a line."),
    ] = None,
    size: Annotated[str | None, Option(metavar="N|H,W", help="The model's input size.")] = None,
    resize: Annotated[str | None, Option(metavar="N|H,W", help="Scale to this, then crop to --size.")] = None,
    interpolation: Annotated[str | None, Option(help="bilinear, bicubic, nearest, ...")] = None,
    mean: Annotated[
        str | None, Option(metavar="R,G,B", help="As in training, for pixels from 0 to 1.")
    ] = None,
    std: Annotated[str | None, Option(metavar="R,G,B", help="As in training.")] = None,
    shape: Annotated[str | None, Option(metavar="N,M", help="One input's shape, if it is no image.")] = None,
    ignore_labels: Annotated[bool, Option("--ignore-labels", help="Use the model's predictions.")] = False,
    method: Annotated[str, Option(help="layered or paper.")] = "paper",
    target: Annotated[
        str | None, Option(metavar="CLASS", help="The attacker's class, if it is known.")
    ] = None,
    fpr: Annotated[float | None, Option(metavar="Q", help="The share of clean inputs to flag.")] = None,
    beta: Annotated[float, Option(metavar="B", help="How far the paper's reset moves an input.")] = 1.0,
    seed: Annotated[int, Option(min=0, help="For the split.")] = 0,
    engine: Engine = "eager",
) -> None:
    """Fit the defence on clean images, and write a bundle."""
    import instantforget_calibration
    from instantforget.bundle import check_destination
    from instantforget.models import load_classifier, parse_arguments

    check_destination(out)
    classifier = load_classifier(
        model,
        weights=weights,
        weights_key=weights_key,
        arguments=parse_arguments(model_arg or []),
        head=head,
        class_names=_class_names(class_names),
        size=_numbers(int, size, "--size"),
        resize=_numbers(int, resize, "--resize"),
        interpolation=interpolation,
        mean=_numbers(float, mean, "--mean"),
        std=_numbers(float, std, "--std"),
        shape=_numbers(int, shape, "--shape"),
    )
    with progress_bars() as progress:
        bundle = instantforget_calibration.calibrate(
            classifier,
            data,
            method=method,
            target=target,
            fpr=fpr,
            beta=beta,
            ignore_labels=ignore_labels,
            seed=seed,
            engine=engine,
            progress=progress,
        )
    bundle.save(out)
    print_summary(out, bundle.manifest)


def _numbers(kind: Callable[[str], Number], text: str | None, flag: str) -> list[Number] | None:
    if text is None:
        return None
    try:
        return [kind(part) for part in re.split(r"[,x\s]+", text.strip("[]() "))]
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not numbers with commas between", param_hint=flag) from None


def _class_names(text: str | None) -> list[str] | None:
    if text is None:
        return None
    names = text.split(",") if "," in text else Path(text).read_text(encoding="utf-8-sig").splitlines()
    return [name.strip() for name in names if name.strip()]
