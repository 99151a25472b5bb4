"""The shared state is a log of changes. Each process replays it, so the history is the state."""

import logging
import threading
from collections import deque
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from instantforget_service.state.store import Store, StoreDown
from instantforget_service.streams import Stream

POLL_SECONDS = 0.1
HISTORY_IN_MEMORY = 10_000
PAGE = 1000

log = logging.getLogger(__name__)


class Actor(BaseModel, frozen=True, use_attribute_docstrings=True):
    credential: str
    """The key's name, or `admin token`."""
    user: str | None
    """Who the caller said they were, in `X-Actor`."""
    address: str | None


class Change(BaseModel, frozen=True):
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    by: Actor
    action: Literal["set stream", "delete stream", "reload model"]
    name: str
    values: dict[str, Any] = {}


class SharedState:
    """Readers use the attributes, which are replaced whole and never block; the rest is for threads."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.streams: dict[str, Stream] = {}
        self.reloads: dict[str, Change] = {}
        self.known = False
        """Whether the store has ever answered."""
        self.up = True
        self._history: deque[Change] = deque(maxlen=HISTORY_IN_MEMORY)
        self._count = 0
        self._last_entry = ""
        self._turn = threading.Lock()

    def record(self, change: Change) -> None:
        self.store.append(change.model_dump_json())
        log.info(change.action, extra={"facts": change.model_dump(include={"by", "name", "values"})})
        self.refresh()

    def history(self) -> list[Change]:
        with self._turn:
            return list(self._history)

    def refresh(self) -> None:
        """Catches up with the store. While it is down, the last known state stands."""
        with self._turn:
            try:
                self._catch_up()
            except (StoreDown, ValueError) as error:
                if self.up:
                    log.warning("Cannot read the shared state; keeping the last known modes: %s", error)
                self.up = False
            else:
                self.up = self.known = True

    def _catch_up(self) -> None:
        restarted = self._count and self.store.read(self._count - 1, 1) != [self._last_entry]
        start = 0 if restarted else self._count
        entries: list[str] = []
        while page := self.store.read(start + len(entries), PAGE):
            entries += page
        if not entries and not restarted:
            return
        changes = [Change.model_validate_json(entry) for entry in entries]
        streams = dict(self.streams)
        if restarted:  # What lowers the guard is forgotten; what raises it is not.
            cautious = {
                name: Stream(abstain=old.abstain, withhold=old.withhold) for name, old in streams.items()
            }
            streams = {name: stream for name, stream in cautious.items() if stream != Stream()}
        reloads = dict(self.reloads)
        for change in changes:
            if change.action == "set stream":
                streams[change.name] = Stream(
                    **streams.get(change.name, Stream()).model_dump() | change.values
                )
            elif change.action == "delete stream":
                streams.pop(change.name, None)
            else:
                reloads[change.name] = change
        if restarted:
            log.warning("The shared state was emptied or replaced; streams that it lost are enforced")
            self._history.clear()
        self._history += changes
        self.streams, self.reloads = streams, reloads
        self._count, self._last_entry = start + len(entries), entries[-1] if entries else ""
