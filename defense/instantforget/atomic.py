"""Writes a file or a folder so that a reader, or a crash, finds the old one or the new one, whole."""

import ctypes
import fcntl
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_WORKING_FOLDER, _EXCHANGE = -100, 2


@contextmanager
def new_file(path: Path, *, private: bool = False, replace: bool = True) -> Iterator[Path]:
    """Yields a hidden file to write, which then becomes `path` and keeps the mode of what was there.

    Args:
        private: Only its owner may read a first one.
        replace: If false, a file that is already there stays, so that racing writers agree on one.
    """
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    draft.touch(0o600 if private else 0o666, exist_ok=False)
    try:
        # Read now, because some writers put a file of their own in its place.
        mode = (path if path.exists() else draft).stat().st_mode
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)
        if replace:
            draft.replace(path)
        else:
            with suppress(FileExistsError):
                path.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with new_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which then becomes `path`. It clears away what a killed writer left."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, aside = (path.with_name(f".{path.name}.{suffix}") for suffix in ("new", "old"))
    parent = os.open(path.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(parent, fcntl.LOCK_EX)
        _tidy(path, aside)
        draft.mkdir()
        if path.exists():
            shutil.copymode(path, draft)
        yield draft
        if not (path.exists() and _exchange(draft, path)):
            if path.exists():
                path.rename(aside)
            draft.rename(path)
        os.fsync(parent)
    finally:
        try:
            _tidy(path, aside)
        finally:
            os.close(parent)


def _tidy(path: Path, aside: Path) -> None:
    if aside.exists() and not path.exists():
        aside.rename(path)
    # Drafts of earlier releases have a random part in their names.
    for middle in "", "[0-9a-f]" * 8 + ".":
        for suffix in "new", "old":
            for leftover in path.parent.glob(f".{glob.escape(path.name)}.{middle}{suffix}"):
                shutil.rmtree(leftover, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """In one step. Only Linux can, and not on every file system."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(
        rename and rename(_WORKING_FOLDER, bytes(first), _WORKING_FOLDER, bytes(second), _EXCHANGE) == 0
    )
