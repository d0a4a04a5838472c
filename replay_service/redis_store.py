"""A run's keys in Redis."""

import math
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import redis
from redis.backoff import ExponentialBackoff
from redis.retry import Retry

from pixelfleet.common.errors import RunError, ServiceFault, UsageError

_TIMEOUT_SECONDS = 60
_CONNECT_SECONDS = 3


@contextmanager
def _in_our_terms() -> Iterator[None]:
    try:
        yield
    except redis.OutOfMemoryError:
        raise RunError("Redis is full; raise its maxmemory, and repeat the command") from None
    except (redis.AuthenticationError, redis.ResponseError) as error:
        raise RunError(f"Redis refused: {error}") from None
    except redis.RedisError as error:
        raise ServiceFault(f"Redis failed: {error}") from None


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
        with _in_our_terms():
            self._client.mset({self._prefix + key: value for key, value in values.items()})

    def get(self, keys: Sequence[str]) -> Sequence[bytes | None]:
        with _in_our_terms():
            return cast(list[bytes | None], self._client.mget([self._prefix + key for key in keys]))

    def delete(self, keys: Sequence[str]) -> None:
        with _in_our_terms():
            self._client.unlink(*(self._prefix + key for key in keys))

    def clear(self, prefix: str) -> None:
        with _in_our_terms():
            cursor = None
            while cursor != 0:
                cursor, keys = self._client.scan(cursor or 0, match=f"{prefix}*", count=1000)
                if keys:
                    self._client.unlink(*keys)

    def free_bytes(self) -> float:
        memory = self._limited_memory()
        return memory["maxmemory"] - memory["used_memory"] if memory else math.inf

    def require_no_eviction(self) -> None:
        # The volatile policies take only keys that expire, and ours never do.
        if (policy := self._limited_memory().get("maxmemory_policy", "")).startswith("allkeys"):
            raise UsageError(f"this Redis would evict the run's keys; change maxmemory-policy {policy} to noeviction")

    def _limited_memory(self) -> dict[str, Any]:
        """Empty if the server has no limit, or keeps it to itself."""
        with suppress(redis.RedisError):
            memory = self._client.info("memory")
            if memory.get("maxmemory"):
                return memory
        return {}

    def close(self) -> None:
        self._client.close()


@contextmanager
def open_generation(url: str, run_key: str, wait_seconds: float = 0) -> Iterator[RedisStore]:
    """Keys that no earlier launch of this run has used. The run's keys are removed before and after."""
    run_prefix = f"pixelfleet:{run_key}:"
    try:
        store = RedisStore(url, f"{run_prefix}{secrets.token_hex(4)}:")
    except ValueError:
        # The library's message may quote a piece of the password.
        raise UsageError("redis_url must look like redis://:PASSWORD@HOST:PORT, with the password URL-quoted") from None
    deadline = time.monotonic() + wait_seconds
    while True:
        try:
            store.clear(run_prefix)
            break
        except (RunError, ServiceFault) as error:
            if not wait_seconds:
                raise UsageError(f"cannot use redis_url. {error}") from None
            if isinstance(error, RunError) or time.monotonic() > deadline:
                raise RunError(f"the learner waited up to {wait_seconds:g} s for Redis to return. {error}") from None
            time.sleep(0.2)
    try:
        store.require_no_eviction()
        yield store
    finally:
        with suppress(RunError, ServiceFault):
            store.clear(run_prefix)
        store.close()
