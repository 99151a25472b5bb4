from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from instantforget_cli.printing import print_table

if TYPE_CHECKING:
    from instantforget_service.keys import Permission

keys = typer.Typer(no_args_is_help=True, help="Edit the file of API keys. A running server follows it.")
KeyFile = Annotated[Path, Option("--keys", envvar="INSTANTFORGET_KEYS", help="The file of keys.")]
DEFAULT_FILE = Path("keys.json")


@keys.command()
def add(
    name: str,
    stream: Annotated[
        list[str] | None, Option(help="A stream that it may use; the first is its default.")
    ] = None,
    feedback: Annotated[bool, Option("--feedback", help="It may give feedback on its streams.")] = False,
    metrics: Annotated[bool, Option("--metrics", help="It may read /metrics.")] = False,
    admin: Annotated[bool, Option("--admin", help="It may use the admin routes.")] = False,
    file: KeyFile = DEFAULT_FILE,
) -> None:
    """Make a key and print it, once. The file keeps only its hash."""
    from instantforget_service.keys import add_key

    asked: dict[Permission, bool] = {"feedback": feedback, "metrics": metrics, "admin": admin}
    print(add_key(file, name, stream or [], [permission for permission, given in asked.items() if given]))


@keys.command()
def remove(name: str, file: KeyFile = DEFAULT_FILE) -> None:
    """Revoke a key."""
    from instantforget_service.keys import remove_key

    remove_key(file, name)


@keys.command("list")
def list_keys(file: KeyFile = DEFAULT_FILE) -> None:
    """Show each key's streams and permissions."""
    from instantforget_service.keys import read_keys

    rows = [
        (key.name, ", ".join(key.streams) or None, ", ".join(key.permissions) or None)
        for key in read_keys(file)
    ]
    print_table([("Key", "Streams", "Permissions"), *rows])
