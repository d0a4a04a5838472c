import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import urlparse

import numpy as np
import psutil
import pyarrow as pa
import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st
from support import damaged, is_alive, wait_until

from pixelfleet import RunError, UsageError
from pixelfleet.common.errors import ServiceFault
from pixelfleet.replay_service import chunk, redis_server, segments
from pixelfleet.replay_service.archive import Archive
from pixelfleet.replay_service.chunk import Chunk
from pixelfleet.replay_service.redis_store import open_generation
from pixelfleet.replay_service.service import MemoryStore, ReplayService


def random_chunk(round_=0, actor=0, rows=5, height=4, width=6, actions=2):
    random = np.random.default_rng([round_, actor])
    counts = {name: random.integers(1000, size=rows) for name in ("policy_version", "env", "episode", "step", "frames")}
    return Chunk(
        **counts,
        round=np.full(rows, round_),
        actor=np.full(rows, actor),
        reward=random.random(rows, np.float32),
        discount=random.random(rows, np.float32),
        last=random.random(rows) < 0.5,
        physics_error=random.random(rows) < 0.5,
        action=random.random((rows, actions), np.float32),
        image=random.integers(256, size=(rows, height, width, 3), dtype=np.uint8),
    )


@pytest.fixture(params=["memory", "redis"])
def service(request):
    if request.param == "memory":
        yield ReplayService(MemoryStore(), actors=2)
        return
    with open_generation(request.getfixturevalue("redis_url"), "run") as store:
        yield ReplayService(store, actors=2)


@given(rows=st.integers(2, 20), height=st.integers(1, 9), width=st.integers(1, 9), actions=st.integers(1, 5))
def test_a_chunk_survives_the_wire_and_slicing(**shape):
    rows = random_chunk(**shape)

    np.testing.assert_equal(chunk.decode(chunk.encode(rows)), rows)
    np.testing.assert_equal(chunk.from_table(chunk.to_table(rows).slice(1)), rows.select(slice(1, None)))


def test_a_chunk_is_plain_compressed_arrow():
    rows = random_chunk(rows=50, height=84, width=84)
    rows.image[1:] = rows.image[0]

    data = chunk.encode(rows)

    assert len(data) < 3 * rows.image[0].nbytes
    assert pa.ipc.open_stream(data).read_all()["image"][49].as_py() == rows.image[0].tobytes()


@given(data=st.data(), key=st.sampled_from(["chunk:0:0", "weights:0"]))
@settings(max_examples=300)
def test_any_damage_in_the_store_is_noticed_before_it_is_parsed(data, key):
    store = MemoryStore()
    service = ReplayService(store, actors=1)
    service.push(random_chunk())
    service.publish(0, b"some weights")
    store.values[key] = data.draw(damaged(store.values[key]))

    with pytest.raises(ServiceFault, match=f"{key} is damaged"):
        service.weights(0) if key == "weights:0" else service.take_round(0)


def test_an_oversized_chunk_is_refused_without_being_unpacked(monkeypatch):
    rows = random_chunk(rows=500, height=84, width=84)
    rows.image[:] = 0
    data = chunk.encode(rows)
    monkeypatch.setattr(chunk, "MOST_BYTES", rows.image.nbytes - 1)
    allocated = pa.default_memory_pool().total_bytes_allocated()

    with pytest.raises(RunError, match="too large"):
        chunk.decode(data)
    assert pa.default_memory_pool().total_bytes_allocated() - allocated < len(data)


def test_a_newer_format_is_refused():
    table = chunk.to_table(random_chunk())
    with pytest.raises(UsageError, match="format version 2"):
        chunk.from_table(table.replace_schema_metadata(table.schema.metadata | {b"format": b"2"}))


def test_a_round_comes_in_actor_order_whatever_was_sent_first_or_twice(service):
    for actor in (1, 0, 1):
        service.push(random_chunk(7, actor))

    np.testing.assert_equal(service.take_round(7), chunk.concatenate([random_chunk(7, 0), random_chunk(7, 1)]))
    service.drop_round(7)
    with pytest.raises(ServiceFault, match="lost chunk:7:0"):
        service.take_round(7)


def test_weights_are_kept_by_version(service):
    service.publish(1, b"one")
    service.publish(2, b"two")
    assert service.weights(1) == b"one"

    service.retire(1)

    assert service.weights(2) == b"two"
    with pytest.raises(ServiceFault, match="lost weights:1"):
        service.weights(1)


def test_runs_share_a_server_and_remove_only_their_own_keys(redis_url):
    client = redis.Redis.from_url(redis_url)
    client.mset({"someone:else": 1, "pixelfleet:a:crashed:chunk:0:0": 1})

    with open_generation(redis_url, "ab") as other:
        other.put({"key": b"other"})
        with open_generation(redis_url, "a") as store:
            store.put({"key": b"own"})
            assert (store.get(["key"]), client.dbsize()) == ([b"own"], 3)
        assert other.get(["key"]) == [b"other"]
    assert client.keys() == [b"someone:else"]


@pytest.mark.parametrize(
    ("limit", "policy", "refused"),
    [("1gb", "allkeys-lru", True), ("1gb", "volatile-lru", False), (0, "allkeys-lfu", False)],
)
def test_a_redis_that_could_evict_the_runs_keys_is_refused(limit, policy, refused, redis_url):
    redis.Redis.from_url(redis_url).config_set("maxmemory", limit, "maxmemory-policy", policy)

    with (
        pytest.raises(UsageError, match="noeviction") if refused else nullcontext(),
        open_generation(redis_url, "a") as store,
    ):
        store.put({"key": b"value"})
        assert store.get(["key"]) == [b"value"]


def test_own_server_is_closed_to_others_and_ends_with_the_run():
    with redis_server.own_server() as url:
        client, parts = redis.Redis.from_url(url), urlparse(url)
        process = psutil.Process(client.info()["process_id"])
        assert client.config_get("maxmemory-policy", "save") == {"maxmemory-policy": "noeviction", "save": ""}
        assert not process.net_connections("inet")
        assert parts.password not in " ".join(process.cmdline())
        assert Path(parts.path).parent.stat().st_mode & 0o077 == 0
        for refused in (f"unix://{parts.path}", f"unix://:wrong@{parts.path}"):
            with pytest.raises(UsageError, match=r"(?i)auth|password"), open_generation(refused, "run"):
                pass
    assert not process.is_running()


def test_own_server_is_not_ready_while_its_socket_is_only_a_file(tmp_path, monkeypatch):
    slow = tmp_path / "redis-server"
    slow.write_text(f"#!/bin/sh\ntouch redis.sock\nsleep 0.3\nexec {redis_server.find_executable()} -\n")
    slow.chmod(0o700)
    monkeypatch.setattr(redis_server, "find_executable", lambda: str(slow))

    with redis_server.own_server() as url:
        assert redis.Redis.from_url(url).ping()


def test_own_server_dies_with_a_killed_run():
    script = """
import redis
from pixelfleet.replay_service import redis_server
with redis_server.own_server() as url:
    client = redis.Redis.from_url(url)
    print(client.info()["process_id"], client.config_get("dir")["dir"], flush=True)
    input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        pid, folder = run.stdout.readline().decode().split()
        server = psutil.Process(int(pid))
        run.kill()
    wait_until(lambda: not is_alive(server) and not Path(folder).exists())


def test_archive_gives_back_any_rounds_and_cuts_at_a_flush(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "_SEGMENT_BYTES", 1500)
    archive = Archive(tmp_path)
    for round_ in range(12):
        archive.add(random_chunk(round_))
        if round_ in (6, 11):
            archive.flush()

    np.testing.assert_equal([*archive.rounds(range(2, 11))], [random_chunk(round_) for round_ in range(2, 11)])
    archive.keep_only(range(4, 7))
    assert [rows.round[0] for rows in archive.rounds(range(3, 7))] == [3, 4, 5, 6]
    for wanted, missing in ((range(2, 7), 2), (range(3, 8), 7)):
        with pytest.raises(RunError, match=f"lacks round {missing}"):
            [*archive.rounds(wanted)]


def test_a_changed_byte_in_the_archive_is_noticed(tmp_path):
    archive, rows = Archive(tmp_path), random_chunk()
    archive.add(rows)
    archive.flush()
    [path] = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().replace(rows.image[2].tobytes()[:8], b"damaged!"))

    with pytest.raises(RunError, match="damaged"):
        [*archive.rounds(range(1))]
