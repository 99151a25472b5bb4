"""Arguments that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from instantforget_service.state.folder import DEFAULT_STATE, stored_token

if TYPE_CHECKING:
    from instantforget_client import Client

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_STATE_FOLDER = Path(DEFAULT_STATE)

BundlePath = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder that calibrate wrote.")]
TrustCode = Annotated[
    bool,
    typer.Option("--trust-code", envvar="INSTANTFORGET_TRUST_CODE", help="Run the model code in the bundle."),
]
ENGINE_HELP = "auto, openvino, openvino-float32, cuda or eager."
Engine = Annotated[str, typer.Option(envvar="INSTANTFORGET_ENGINE", help=ENGINE_HELP)]
Threads = Annotated[
    int | None,
    typer.Option(
        min=1, envvar="INSTANTFORGET_THREADS", help="Cores to use; all that the quota allows if unset."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Url = Annotated[str, typer.Option(envvar="INSTANTFORGET_URL", help="The running server.")]
State = Annotated[
    Path,
    typer.Option(
        envvar="INSTANTFORGET_STATE",
        help="The server's state folder, for its admin token. INSTANTFORGET_ADMIN_TOKEN overrides it.",
    ),
]


def admin_client(url: str, state: Path) -> "Client":
    from instantforget_client import Client, ClientError

    try:
        token = os.environ.get("INSTANTFORGET_ADMIN_TOKEN", "").strip() or stored_token(state)
    except FileNotFoundError:
        raise ClientError(
            "no admin token: set INSTANTFORGET_ADMIN_TOKEN, or point --state at the server's state folder"
        ) from None
    user = os.environ.get("USER") or f"uid {os.getuid()}"
    return Client(url, token=token, headers={"X-Actor": user.encode()})
