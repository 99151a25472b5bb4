"""The state folder, and the admin token kept in it."""

import contextlib
import fcntl
import secrets
from collections.abc import Iterator
from pathlib import Path

from instantforget.atomic import new_file
from instantforget_service.errors import ConfigurationError

DEFAULT_STATE = ".instantforget"
TOKEN_FILE = "admin-token"


def private_folder(folder: Path) -> Path:
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700, parents=True)
        # It often lands inside a checkout.
        (folder / ".gitignore").write_text("*\n")
    return folder


@contextlib.contextmanager
def occupying(folder: Path, *, may_share: bool) -> Iterator[None]:
    """Servers with one state folder share their streams, which must not happen by accident."""
    with (private_folder(folder) / "in-use").open("a+") as file:
        try:
            if not may_share:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigurationError(
                f"another server keeps its state in {folder.absolute()}. Give this one its own with "
                f"--state DIR, or share their streams with --state {folder}"
            ) from None
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def stored_token(folder: Path) -> str:
    return (folder / TOKEN_FILE).read_text().strip()


def ensure_token(folder: Path) -> str:
    """The folder's admin token, made on first use and readable by its owner only."""
    with new_file(private_folder(folder) / TOKEN_FILE, private=True, replace=False) as draft:
        draft.write_text(secrets.token_urlsafe(32) + "\n")
    return stored_token(folder)
