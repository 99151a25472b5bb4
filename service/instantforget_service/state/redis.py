"""State that replicas share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from instantforget_service.state.store import FORMAT_VERSION, StoreDown

PREFIX = f"instantforget:{FORMAT_VERSION}"
CHANGES = f"{PREFIX}:changes"


class RedisStore:
    def __init__(self, url: str) -> None:
        # No retries: the log is polled anyway, and a repeated append would be recorded twice.
        self._redis = redis.Redis.from_url(
            url,
            decode_responses=True,
            socket_timeout=1,
            socket_connect_timeout=1,
            retry=Retry(NoBackoff(), 0),
        )

    def append(self, entry: str) -> None:
        with _reporting_outage():
            self._redis.rpush(CHANGES, entry)

    def read(self, start: int, count: int) -> list[str]:
        with _reporting_outage():
            return cast(list[str], self._redis.lrange(CHANGES, start, start + count - 1))

    def claim(self, names: Sequence[str], seconds: int) -> list[bool]:
        with _reporting_outage(), self._redis.pipeline() as pipeline:
            for name in names:
                pipeline.set(f"{PREFIX}:claim:{name}", 1, nx=True, ex=seconds)
            return [bool(won) for won in pipeline.execute()]


@contextmanager
def _reporting_outage() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise StoreDown(str(error)) from error
