"""Keeps flagged and overruled inputs for review, up to a size, dropping the oldest first."""

import io
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from prometheus_client import Counter
from pydantic import BaseModel, Field

from instantforget.decision import Reason
from instantforget.images.arrays import read_npy
from instantforget_service.errors import NotFound
from instantforget_service.serving.uploads import Decoded
from instantforget_service.state.folder import private_folder
from instantforget_service.state.sqlite import Database
from instantforget_service.state.store import StoreDown

MOST_WAITING_BYTES = 256 << 20
ROW_OVERHEAD_BYTES = 1024
"""Counted for each input beside its file, so that the cap also bounds tiny ones."""

log = logging.getLogger(__name__)


class FlaggedInput(BaseModel, use_attribute_docstrings=True):
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    answer_id: str
    """With `index`, what feedback on this input needs."""
    index: int
    model: str
    stream: str
    score: float | None
    p_value: float
    original_label: int
    original_class: str
    label: int | None
    class_name: str | None
    flagged: bool = True
    """False for an input that was only overruled. Format 1 kept none of those, and no other reason."""
    reason: Reason | None = "gate"


class Quarantined(FlaggedInput):
    number: int


class Quarantine:
    def __init__(self, folder: Path, capacity_bytes: int, dropped: Counter) -> None:
        self._capacity = capacity_bytes
        self._dropped = dropped
        self._database = Database(
            private_folder(folder) / "quarantine.sqlite",
            """
            PRAGMA auto_vacuum = FULL;
            CREATE TABLE IF NOT EXISTS inputs (
                number INTEGER PRIMARY KEY AUTOINCREMENT,
                starts_at_byte INTEGER NOT NULL, size INTEGER NOT NULL,
                stream TEXT NOT NULL, facts TEXT NOT NULL, file BLOB NOT NULL
            );
            CREATE INDEX IF NOT EXISTS inputs_by_age ON inputs (starts_at_byte);
            """,
        )
        self._writer = ThreadPoolExecutor(1, "quarantine")
        self._turn = threading.Lock()
        self._waiting: list[tuple[FlaggedInput, Decoded]] = []
        self._waiting_bytes = 0

    def keep(self, flagged: list[tuple[FlaggedInput, Decoded]]) -> None:
        """Takes one request's flagged inputs and returns at once: a slow disk never delays an answer."""
        uploads = {id(decoded.upload): decoded.upload for _, decoded in flagged}
        held = sum(len(upload) if isinstance(upload, bytes) else upload.nbytes for upload in uploads.values())
        held += sum(decoded.prepared.nbytes + ROW_OVERHEAD_BYTES for _, decoded in flagged)
        with self._turn:
            if self._waiting_bytes + held > MOST_WAITING_BYTES:
                self._dropped.inc(len(flagged))
                return
            if not self._waiting:
                self._writer.submit(self._write_waiting)
            self._waiting += flagged
            self._waiting_bytes += held

    def entries(self, *, after: int, limit: int, stream: str | None) -> list[Quarantined]:
        self._writer.submit(lambda: None).result()  # so that an input just answered is listed
        query = """SELECT json_set(facts, '$.number', number) FROM inputs
                   WHERE number > ? AND stream = coalesce(?, stream) ORDER BY number LIMIT ?"""
        with self._database.transaction() as database:
            rows = database.execute(query, (after, stream, limit)).fetchall()
        return [Quarantined.model_validate_json(facts) for (facts,) in rows]

    def file(self, number: int) -> bytes:
        with self._database.transaction() as database:
            row = database.execute("SELECT file FROM inputs WHERE number = ?", (number,)).fetchone()
        if row is None:
            raise NotFound(f"the quarantine holds no input {number}")
        return bytes(row[0])

    def close(self) -> None:
        self._writer.shutdown()

    def _write_waiting(self) -> None:
        with self._turn:
            waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        try:
            with self._database.transaction() as database:
                database.execute("BEGIN IMMEDIATE")
                newest = "SELECT starts_at_byte + size FROM inputs ORDER BY number DESC LIMIT 1"
                (end,) = database.execute(newest).fetchone() or (0,)
                for facts, decoded in waiting:
                    file, record = _as_file(decoded), facts.model_dump_json()
                    if (size := len(file) + len(record) + ROW_OVERHEAD_BYTES) > self._capacity:
                        self._dropped.inc()
                        continue
                    row = end, size, facts.stream, record, file
                    database.execute("INSERT INTO inputs VALUES (NULL, ?, ?, ?, ?, ?)", row)
                    end += size
                database.execute("DELETE FROM inputs WHERE starts_at_byte < ?", (end - self._capacity,))
        except StoreDown as error:
            self._dropped.inc(len(waiting))
            log.error("Cannot write to the quarantine: %s", error)


def _as_file(decoded: Decoded) -> bytes:
    """The input as it was sent, so that it scores the same when it is read again."""
    upload = decoded.upload
    if isinstance(upload, bytes) and decoded.row is None:
        return upload
    array = read_npy(upload) if isinstance(upload, bytes) else upload
    file = io.BytesIO()
    np.save(file, array if decoded.row is None else array[decoded.row])
    return file.getvalue()
