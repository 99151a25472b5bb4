"""The state folder, and the admin token kept in it."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

DEFAULT_STATE = ".instantforget"
TOKEN_FILE = "admin-token"


def private_folder(folder: Path) -> Path:
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700, parents=True)
        # It often lands inside a checkout.
        (folder / ".gitignore").write_text("*\n")
    return folder


def stored_token(folder: Path) -> str:
    return (folder / TOKEN_FILE).read_text().strip()


def ensure_token(folder: Path) -> str:
    """The folder's admin token, made on first use and readable by its owner only."""
    with tempfile.NamedTemporaryFile("w", dir=private_folder(folder)) as draft:
        print(secrets.token_urlsafe(32), file=draft, flush=True)
        os.fsync(draft.fileno())
        # A link never replaces, so workers that start together agree on one token.
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, folder / TOKEN_FILE)
    return stored_token(folder)
