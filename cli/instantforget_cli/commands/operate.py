"""Admin commands for a running server, beside those for streams."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from instantforget_cli.options import DEFAULT_STATE_FOLDER, DEFAULT_URL, AsJson, State, Url, admin_client
from instantforget_cli.printing import percent, print_json, print_table


def reload(
    model: Annotated[str | None, typer.Argument(help="Its bundle's folder name; all by default.")] = None,
    url: Url = DEFAULT_URL,
    state: State = DEFAULT_STATE_FOLDER,
) -> None:
    """Have a running server read a recalibrated bundle, without dropping a request."""
    client = admin_client(url, state)
    before, rows = {each.name: each for each in client.models()}, []
    for name in [Path(model).name] if model else before:
        new = client.reload(name)
        old = before[name]
        fpr = percent(new.fpr, 2) + (f", was {percent(old.fpr, 2)}" if old.fpr != new.fpr else "")
        rows.append((name, new.digest[:12], new.digest != old.digest, new.engine, fpr))
    print_table([("Model", "Digest", "Changed", "Engine", "Default FPR"), *rows])


def history(
    limit: Annotated[int, typer.Option(help="How many of the latest changes.")] = 100,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    state: State = DEFAULT_STATE_FOLDER,
) -> None:
    """Show who changed a stream or reloaded a model, and when."""
    changes = admin_client(url, state).changes(limit=limit)
    if as_json:
        print_json([asdict(change) for change in changes])
        return
    rows = [
        (
            change.at[:19],
            *(change.by[fact] for fact in ("credential", "user", "address")),
            f"{change.action} {change.name}",
            " ".join(f"{key}={value}" for key, value in change.values.items()),
        )
        for change in changes
    ]
    print_table([("When (UTC)", "Credential", "User", "Address", "Change", "To"), *rows])
