import logging
import sys
from typing import Annotated

import typer

from instantforget_cli.commands import (
    audit,
    bundles,
    calibrate,
    demo,
    keys,
    lab,
    operate,
    quarantine,
    serve,
    streams,
)

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(demo.demo)
app.command()(calibrate.calibrate)
app.command()(bundles.inspect)
app.command()(bundles.predict)
app.command()(bundles.evaluate)
app.command()(audit.audit)
app.add_typer(lab.app, name="lab")
app.command()(serve.serve)
app.add_typer(streams.app, name="streams")
app.command()(operate.reload)
app.command()(operate.history)
app.add_typer(quarantine.app, name="quarantine")
app.add_typer(keys.app, name="keys")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("instantforget"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Serve an image classifier that you did not train, with its backdoors switched off."""


def main() -> None:
    logging.basicConfig(format="%(message)s")
    try:
        app(prog_name="instantforget")
    except Exception as error:
        if not _is_expected(error):
            raise
        sys.exit(f"Error: {error}")


def _is_expected(error: Exception) -> bool:
    """Whether the message alone tells the user what to do."""
    from instantforget_client import ClientError
    from instantforget_service.errors import ConfigurationError

    if isinstance(error, OSError | ClientError | ConfigurationError):
        return True
    from safetensors import SafetensorError  # It reports a full disk so.

    from instantforget import InstantForgetError

    return isinstance(error, InstantForgetError | SafetensorError)
