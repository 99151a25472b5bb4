"""The file of API keys. It holds only their hashes, so it can live beside other configuration."""

import fcntl
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from instantforget.atomic import write_text
from instantforget_service.errors import ConfigurationError
from instantforget_service.names import NAME_PATTERN, NAME_RULE, is_name

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Permission = Literal["feedback", "metrics", "admin"]


class Key(BaseModel, frozen=True, extra="forbid"):
    name: Name
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    streams: tuple[Name, ...] = ()
    """The only streams it may use; the first is its default."""
    permissions: tuple[Permission, ...] = ()


KEY_FILE = TypeAdapter(list[Key])


def fingerprint(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def read_keys(path: Path) -> list[Key]:
    try:
        return KEY_FILE.validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"cannot read the keys in {path}: {error}") from error


def add_key(path: Path, name: str, streams: list[str], permissions: list[Permission]) -> str:
    """Returns the new secret, which is stored nowhere."""
    if bad := [each for each in (name, *streams) if not is_name(each)]:
        raise ConfigurationError(f"{bad[0]!r} is not a name: use {NAME_RULE}")
    if not streams and not permissions:
        raise ConfigurationError("a key needs a --stream to use, or a permission")
    secret = f"if_{secrets.token_urlsafe(32)}"
    with _editing(path) as keys:
        if any(key.name == name for key in keys):
            raise ConfigurationError(f"{path} already has a key named {name}")
        keys.append(
            Key(name=name, sha256=fingerprint(secret), streams=tuple(streams), permissions=tuple(permissions))
        )
    return secret


def remove_key(path: Path, name: str) -> None:
    with _editing(path) as keys:
        if all(key.name != name for key in keys):
            raise ConfigurationError(f"{path} has no key named {name}")
        keys[:] = [key for key in keys if key.name != name]


@contextmanager
def _editing(path: Path) -> Iterator[list[Key]]:
    """One editor at a time; a server that reads meanwhile sees the old file or the new."""
    path = path.resolve()
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        keys = read_keys(path) if path.exists() else []
        yield keys
        write_text(path, KEY_FILE.dump_json(keys, indent=2).decode() + "\n")
    finally:
        os.close(folder)
