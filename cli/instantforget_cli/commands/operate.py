"""Admin commands for a running server, beside those for streams."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from instantforget_cli.options import DEFAULT_STATE_FOLDER, DEFAULT_URL, AsJson, State, Url, admin_client
from instantforget_cli.printing import print_json, print_table


def reload(
    model: Annotated[str | None, typer.Argument(help="Its bundle's folder name; all by default.")] = None,
    url: Url = DEFAULT_URL,
    state: State = DEFAULT_STATE_FOLDER,
) -> None:
    """Have a running server read a recalibrated bundle, without dropping a request."""
    client = admin_client(url, state)
    before = {each.name: each.digest for each in client.models()}
    reloaded = [client.reload(name) for name in ([Path(model).name] if model else before)]
    rows = [(each.name, each.digest[:12], each.digest != before[each.name], each.engine) for each in reloaded]
    print_table([("Model", "Digest", "Changed", "Engine"), *rows])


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
