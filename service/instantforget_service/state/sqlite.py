"""State for one machine, shared by its workers."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from instantforget_service.errors import ConfigurationError
from instantforget_service.state.store import FORMAT_VERSION, StoreDown


class Database:
    """A SQLite file that threads and processes share, and whose commits survive a crash."""

    def __init__(self, path: Path, schema: str) -> None:
        self._turn = threading.Lock()
        try:
            path.touch(mode=0o600)
            self._connection = sqlite3.connect(path, timeout=10, check_same_thread=False)
            if (version := self._connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                raise ConfigurationError(f"{path} has format version {version}, from a later release")
            self._connection.executescript(f"{schema} PRAGMA user_version = {FORMAT_VERSION};")
        except (OSError, sqlite3.Error) as error:
            raise ConfigurationError(f"cannot open {path}: {error}") from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._turn, self._connection:
                yield self._connection
        except sqlite3.Error as error:
            raise StoreDown(str(error)) from error


class SqliteStore:
    def __init__(self, folder: Path) -> None:
        self._database = Database(
            folder / "state.sqlite",
            """
            CREATE TABLE IF NOT EXISTS changes (number INTEGER PRIMARY KEY, entry TEXT NOT NULL);
            CREATE TABLE IF NOT EXISTS claims (name TEXT PRIMARY KEY, expires REAL NOT NULL);
            CREATE INDEX IF NOT EXISTS claims_by_expiry ON claims (expires);
            """,
        )

    def append(self, entry: str) -> None:
        with self._database.transaction() as database:
            database.execute("INSERT INTO changes (entry) VALUES (?)", (entry,))

    def read(self, start: int, count: int) -> list[str]:
        query = "SELECT entry FROM changes WHERE number > ? ORDER BY number LIMIT ?"
        with self._database.transaction() as database:
            return [entry for (entry,) in database.execute(query, (start, count))]

    def claim(self, names: Sequence[str], seconds: int) -> list[bool]:
        now = time.time()
        insert = "INSERT OR IGNORE INTO claims VALUES (?, ?)"
        with self._database.transaction() as database:
            database.execute("DELETE FROM claims WHERE expires < ?", (now,))
            return [database.execute(insert, (name, now + seconds)).rowcount == 1 for name in names]
