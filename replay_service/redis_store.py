"""A run's keys in Redis."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import redis
from redis.backoff import ExponentialBackoff
from redis.retry import Retry

from pixelfleet.common.errors import RunError, UsageError

_TIMEOUT_SECONDS = 60
_CONNECT_SECONDS = 3


@contextmanager
def _as_run_error() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise RunError(f"Redis failed: {error}") from None


class RedisStore:
    def __init__(self, url: str, prefix: str) -> None:
        self._url, self._prefix = url, prefix
        # Every command here may safely be sent twice.
        retry = Retry(ExponentialBackoff(cap=1, base=0.05), retries=2)
        self._client: Any = redis.Redis.from_url(
            url, retry=retry, socket_timeout=_TIMEOUT_SECONDS, socket_connect_timeout=_CONNECT_SECONDS
        )

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        """Handed to a Ray actor, the store connects anew."""
        return RedisStore, (self._url, self._prefix)

    def put(self, values: Mapping[str, bytes]) -> None:
        with _as_run_error():
            self._client.mset({self._prefix + key: value for key, value in values.items()})

    def get(self, keys: Sequence[str]) -> Sequence[bytes | None]:
        with _as_run_error():
            return cast(list[bytes | None], self._client.mget([self._prefix + key for key in keys]))

    def delete(self, keys: Sequence[str]) -> None:
        with _as_run_error():
            self._client.unlink(*(self._prefix + key for key in keys))

    def clear(self, prefix: str) -> None:
        with _as_run_error():
            cursor = None
            while cursor != 0:
                cursor, keys = self._client.scan(cursor or 0, match=f"{prefix}*", count=1000)
                if keys:
                    self._client.unlink(*keys)

    def close(self) -> None:
        self._client.close()


@contextmanager
def open_generation(url: str, run_key: str) -> Iterator[RedisStore]:
    """Keys that no earlier launch of this run has used. The run's keys are removed before and after."""
    run_prefix = f"pixelfleet:{run_key}:"
    try:
        store = RedisStore(url, f"{run_prefix}{secrets.token_hex(4)}:")
    except ValueError:
        # The library's message may quote a piece of the password.
        raise UsageError("redis_url must look like redis://:PASSWORD@HOST:PORT, with the password URL-quoted") from None
    try:
        store.clear(run_prefix)
    except RunError as error:
        raise UsageError(f"cannot use redis_url. {error}") from None
    try:
        yield store
    finally:
        with suppress(RunError):
            store.clear(run_prefix)
        store.close()
