"""The replay service: chunks named (actor, round) and weights named by version, over any key-value store."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Protocol

from pixelfleet.common.errors import ServiceFault
from pixelfleet.replay_service import chunk
from pixelfleet.replay_service.chunk import Chunk

_CHECKSUM_BYTES = 4


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)


class Store(Protocol):
    def put(self, values: Mapping[str, bytes]) -> None: ...

    def get(self, keys: Sequence[str]) -> Sequence[bytes | None]: ...

    def delete(self, keys: Sequence[str]) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self.values: dict[str, bytes] = {}

    def put(self, values: Mapping[str, bytes]) -> None:
        self.values.update(values)

    def get(self, keys: Sequence[str]) -> Sequence[bytes | None]:
        return [self.values.get(key) for key in keys]

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            self.values.pop(key, None)


class ReplayService:
    """A name always stands for the same content, so sending anything twice is harmless."""

    def __init__(self, store: Store, actors: int) -> None:
        self._store, self._actors = store, actors
        self.bytes_per_image = 0.0
        """In the round taken last."""

    def push(self, rows: Chunk) -> None:
        self._put(self._chunk_key(rows.actor[0], rows.round[0]), chunk.encode(rows))

    def take_round(self, round_: int) -> Chunk:
        """A round's chunks, joined in actor order."""
        packed = self._fetch(self._round_keys(round_))
        rows = chunk.concatenate([chunk.decode(data) for data in packed])
        self.bytes_per_image = sum(map(len, packed)) / len(rows.image)
        return rows

    def drop_round(self, round_: int) -> None:
        self._store.delete(self._round_keys(round_))

    def publish(self, version: int, weights: bytes) -> None:
        self._put(self._weights_key(version), weights)

    def weights(self, version: int) -> bytes:
        return self._fetch([self._weights_key(version)])[0]

    def retire(self, version: int) -> None:
        self._store.delete([self._weights_key(version)])

    def _put(self, key: str, data: bytes) -> None:
        self._store.put({key: data + _checksum(data)})

    def _fetch(self, keys: Sequence[str]) -> list[bytes]:
        found = []
        for key, value in zip(keys, self._store.get(keys), strict=True):
            if value is None:
                raise ServiceFault(f"the replay service lost {key}, as if Redis had been restarted or evicted it")
            data, checksum = value[:-_CHECKSUM_BYTES], value[-_CHECKSUM_BYTES:]
            if not data or _checksum(data) != checksum:
                raise ServiceFault(f"the replay service's {key} is damaged")
            found.append(data)
        return found

    def _round_keys(self, round_: int) -> list[str]:
        return [self._chunk_key(actor, round_) for actor in range(self._actors)]

    @staticmethod
    def _chunk_key(actor: int, round_: int) -> str:
        return f"chunk:{round_}:{actor}"

    @staticmethod
    def _weights_key(version: int) -> str:
        return f"weights:{version}"
