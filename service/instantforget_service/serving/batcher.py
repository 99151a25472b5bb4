"""Dynamic batching: a free engine takes whatever is waiting, and never waits for more."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Row = TypeVar("Row")
Result = TypeVar("Result")


@dataclass(slots=True)
class _Job(Generic[Row, Result]):
    rows: Sequence[Row]
    future: asyncio.Future[list[Result]]


class Batcher(Generic[Row, Result]):
    """Runs `process` in `lanes` threads on rows from many callers. Its owner bounds how many wait."""

    def __init__(self, process: Callable[[list[Row]], list[Result]], *, max_batch: int, lanes: int) -> None:
        self._process = process
        self._max_batch = max_batch
        self._jobs: deque[_Job[Row, Result]] = deque()
        self._arrival = threading.Condition()
        self._closed = self._waking = False
        for _ in range(lanes):
            threading.Thread(target=self._work, name="batcher", daemon=True).start()

    async def submit(self, rows: Sequence[Row]) -> list[Result]:
        # A large request rejoins the queue after each batch, so it cannot shut out the small ones.
        results: list[Result] = []
        for start in range(0, len(rows), self._max_batch):
            job: _Job[Row, Result] = _Job(rows[start : start + self._max_batch], asyncio.Future())
            self._jobs.append(job)
            if not self._waking:
                # After this turn of the event loop, so that requests which came together stay together.
                self._waking = True
                job.future.get_loop().call_soon(self._wake)
            results += await job.future
        return results

    def _wake(self) -> None:
        self._waking = False
        with self._arrival:
            self._arrival.notify()

    def close(self) -> None:
        """The threads end once the queue is empty."""
        with self._arrival:
            self._closed = True
            self._arrival.notify_all()

    def _work(self) -> None:
        while jobs := self._next_batch():
            outcome: list[Result] | Exception
            try:
                outcome = self._process([row for job in jobs for row in job.rows])
            except Exception as error:  # handed to this batch's callers; the lane lives on
                outcome = error
            jobs[0].future.get_loop().call_soon_threadsafe(_deliver, jobs, outcome)

    def _next_batch(self) -> list[_Job[Row, Result]]:
        with self._arrival:
            self._arrival.wait_for(lambda: self._jobs or self._closed)
            jobs, room = [], self._max_batch
            while self._jobs and len(self._jobs[0].rows) <= room:
                jobs.append(self._jobs.popleft())
                room -= len(jobs[-1].rows)
            if self._jobs:
                self._arrival.notify()
            return jobs


def _deliver(jobs: list[_Job[Row, Result]], outcome: list[Result] | Exception) -> None:
    start = 0
    for job in jobs:
        rows = slice(start, start := start + len(job.rows))
        if job.future.cancelled():
            continue
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome[rows])
