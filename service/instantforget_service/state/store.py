from collections.abc import Sequence
from typing import Protocol

FORMAT_VERSION = 1


class StoreDown(Exception):
    pass


class Store(Protocol):
    """An append-only log, and a set of claims that expire. Each call blocks, and may raise `StoreDown`."""

    def append(self, entry: str) -> None:
        """Returns once the entry is stored."""

    def read(self, start: int, count: int) -> list[str]:
        """Up to `count` entries, counting from 0."""

    def claim(self, names: Sequence[str], seconds: int) -> list[bool]:
        """True for each name that nobody had claimed."""
