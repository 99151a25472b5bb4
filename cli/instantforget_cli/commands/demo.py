import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from instantforget_cli.printing import percent, print_table

if TYPE_CHECKING:
    from instantforget_client import Client

STREAM = "demo"


def demo(
    out: Annotated[Path, typer.Option(help="Where to leave the bundle and the images.")] = Path(
        "instantforget-demo"
    ),
) -> None:
    """Backdoor a small model, defend it, and attack it over HTTP."""
    from instantforget_audit.demo import TARGET, build_demo
    from instantforget_cli.local_server import local_server

    print(
        f"Training a digit classifier with a backdoor: a white corner makes it answer {TARGET}.", flush=True
    )
    print("Then calibrating the defence, on clean images alone.", flush=True)
    made = build_demo(out)
    print("Starting the server, and sending it images that neither step has seen.\n", flush=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        local_server(made.bundle, folder=Path(scratch)) as server,
        server.client() as client,
    ):
        client.set_stream(STREAM, "off")
        before = _measure(client, made.clean, made.triggered, TARGET)
        client.set_stream(STREAM, "enforce")
        after = _measure(client, made.clean, made.triggered, TARGET)
    print_table(
        [("", "Defence off", "Defence on"), *((title, before[title], after[title]) for title in before)]
    )

    # Run through make, the command is in a virtual environment that is not on the PATH.
    shown = (
        "instantforget"
        if shutil.which("instantforget")
        else str(Path(sys.executable).with_name("instantforget"))
    )
    sample = made.triggered[-1]
    print(f"\nThe bundle and the images are in {out}. Serve it, and send a triggered {sample.parent.name}:\n")
    print(f"  {shlex.join([shown, 'serve', str(made.bundle)])}")
    print(f"  curl --data-binary {shlex.quote(f'@{sample}')} http://127.0.0.1:8000/v1/predict")


def _measure(
    client: "Client", clean: Sequence[Path], triggered: Sequence[Path], target: int
) -> dict[str, str]:
    """Each image lies in a folder named for its true digit."""
    on_clean, on_triggered = (
        [(int(path.parent.name), client.predict(path, stream=STREAM).predictions[0]) for path in paths]
        for paths in (clean, triggered)
    )
    hits = {
        "Attack success rate": [answer.label == target for _, answer in on_triggered],
        "Clean accuracy": [answer.label == digit for digit, answer in on_clean],
        "Accuracy on triggered images": [answer.label == digit for digit, answer in on_triggered],
        "Triggered images corrected": [bool(answer.corrected) for _, answer in on_triggered],
        "Triggered images flagged": [bool(answer.flagged) for _, answer in on_triggered],
        "Clean images flagged": [bool(answer.flagged) for _, answer in on_clean],
    }
    return {title: percent(sum(each) / len(each)) for title, each in hits.items()}
