"""Puts one folder in another's place, so that a reader or a crash always finds one of them whole."""

import ctypes
import fcntl
import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_WORKING_FOLDER, _EXCHANGE = -100, 2


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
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
