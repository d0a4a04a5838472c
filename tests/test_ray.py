"""Whole runs on real Ray and Redis."""

import json
import os
import signal
import subprocess
import sys
from urllib.parse import urlparse

import numpy as np
import psutil
import pytest
import redis
import safetensors.torch
import toy
from support import ONE_ACTOR, TINY_RUN, command, curve_of, is_alive, replay_of, run_command, wait_until

import pixelfleet
from pixelfleet.run_folder import RunFolder

ONE_ACTOR_RUN = TINY_RUN | ONE_ACTOR
TWO_CORES = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))]


@pytest.mark.parametrize(("actors", "lag", "ratio"), [(1, 0, 2), (4, 3, 0.5)])
def test_ratio_and_lag_are_exact_and_the_bits_are_inlines(actors, lag, ratio, tmp_path):
    steps = 12 * 3 * actors
    settings = TINY_RUN | {"actors": actors, "lag": lag, "updates_per_step": ratio, "frames": 50 * steps}

    run = run_command(settings | {"run_dir": tmp_path / "ray"}, prefix=TWO_CORES)

    assert run.returncode == 0, run.stderr
    summary, rows = RunFolder(tmp_path / "ray").summary(), replay_of(tmp_path / "ray")
    assert summary["launches"][0]["runtime"] == "ray"
    checkpoint = safetensors.torch.load_file(tmp_path / "ray/checkpoints/000000012.safetensors")
    assert checkpoint["adam.critic.twins.0.0.bias.step"] == summary["updates"] == (steps - 12) * ratio
    np.testing.assert_array_equal(rows.policy_version, np.maximum(0, rows.round - lag))
    np.testing.assert_array_equal(np.bincount(rows.actor[rows.step > 0]), [36] * actors)

    inline = pixelfleet.train(**settings, runtime="inline", run_dir=tmp_path / "inline")
    assert summary["policy_sha256"] == inline["policy_sha256"]
    assert curve_of(tmp_path / "ray") == curve_of(tmp_path / "inline")

    # Without updates, every actor does the same until trained weights reach it, and something else from then on.
    pixelfleet.train(**settings | {"updates_per_step": 0}, runtime="inline", run_dir=tmp_path / "frozen")
    differs = (rows.action != replay_of(tmp_path / "frozen").action)[:, 0]
    first_trained_version = 12 // (3 * actors) + 1
    for actor in range(actors):
        assert rows.round[differs & (rows.actor == actor)].min() == first_trained_version + lag


def test_a_small_task_is_learnt(tmp_path):
    budget = {"action_repeat": 1, "chunk_steps": 10, "random_steps": 200, "frames": 1200, "eval_episodes": 10}
    learning = {"task": toy.load, "batch_size": 32, "hidden": 64, "discount": 0.8}

    summary = pixelfleet.train(**TINY_RUN | budget | learning, runtime="ray", run_dir=tmp_path)

    # Of 20, the best policy gets about 18. One that is blind can serve only one side, and so gets under 10.
    assert curve_of(tmp_path)[0][1] < 10 < min(summary["eval_returns"])
    assert summary["eval_return"] > 14


def test_a_shared_redis_holds_only_the_window_keeps_its_password_and_when_full_stops_the_run(redis_url, tmp_path):
    settings = ONE_ACTOR_RUN | {"frames": 10**8, "replay_steps": 30, "wandb": "offline", "checkpoint_seconds": 0}
    client, password = redis.Redis.from_url(redis_url), urlparse(redis_url).password
    client.set("someone:else", 1)

    arguments = command(settings | {"run_dir": tmp_path, "redis_url": redis_url})
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as run:
        wait_until((tmp_path / "videos/000009000.gif").exists)
        keys = [key.decode().split(":") for key in client.keys("pixelfleet:*")]
        processes = psutil.Process(run.pid).children(recursive=True)
        arguments = [" ".join(process.cmdline()) for process in processes]
        client.config_set("maxmemory", 1)
        said = run.communicate(timeout=120)[1]

    rounds = {int(key[4]) for key in keys if key[3] == "chunk"}
    # Five rounds of window, one for its first stacks, and two that the actors are ahead by.
    assert 6 <= len(rounds) <= 8
    assert min(rounds) > 20
    assert 2 <= sum(key[3] == "weights" for key in keys) <= 6
    assert (run.returncode, RunFolder(tmp_path).summary()["status"]) == (1, "failed")
    assert said.splitlines()[-1].startswith("pixelfleet: Redis is full")
    assert RunFolder(tmp_path).checkpoints.newest().progress.frames >= 9000
    assert client.keys() == [b"someone:else"]
    assert password not in said + " ".join(arguments)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and password.encode() in path.read_bytes()]
    wait_until(lambda: not any(map(is_alive, processes)))


def test_ctrl_c_saves_and_leaves_no_process(tmp_path):
    arguments = command(ONE_ACTOR_RUN | {"frames": 10**8, "run_dir": tmp_path})
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        wait_until((tmp_path / "videos/000003000.gif").exists)
        processes = psutil.Process(run.pid).children(recursive=True)
        assert "redis-server" in {process.name() for process in processes}
        os.killpg(run.pid, signal.SIGINT)
        said = run.communicate(timeout=120)[1]

    assert (run.returncode, RunFolder(tmp_path).summary()["status"]) == (130, "stopped"), said
    wait_until(lambda: not any(map(is_alive, processes)))


def test_an_actor_that_draws_differently_is_refused_until_the_run_ends(tmp_path, monkeypatch):
    # Only this process, the learner's, is given the other picture.
    monkeypatch.setattr("pixelfleet.actors.reference.picture", lambda env: np.zeros((20, 20, 3), np.uint8))

    with pytest.raises(pixelfleet.RunError, match=r"actor 0 failed at round 0.*draws the run's reference.*3 times"):
        pixelfleet.train(**ONE_ACTOR_RUN, run_dir=tmp_path)


WATCHED_RUNS = """
import json, subprocess, sys, threading, time
import psutil, ray, pixelfleet

def unroutable():
    names, values = (line.split() for line in open("/proc/net/snmp").readlines()[:2])
    return int(values[names.index("OutNoRoutes")])

def watch():
    while True:
        addresses.update(connection.laddr.ip for connection in psutil.net_connections() if connection.laddr)
        time.sleep(0.2)

subprocess.run("ip link set lo up", shell=True, check=True)
addresses = set()
threading.Thread(target=watch, daemon=True).start()
settings = json.loads(sys.argv[1])
pixelfleet.train(**settings | {"frames": 1500})
summary = pixelfleet.train(**settings)
print(json.dumps({"addresses": [*addresses], "unroutable": unroutable(), "sha": summary["policy_sha256"]}))
"""


def test_runs_from_python_use_loopback_alone_and_resume_to_the_same_bits(tmp_path):
    # In a network of its own with no route out, the kernel counts each attempt to reach another host.
    sealed = ["unshare", "--map-root-user", "--net"]
    if subprocess.run(["sh", "-c", '"$@" ip link set lo up', "sh", *sealed], capture_output=True).returncode:
        pytest.skip("needs network namespaces and iproute2")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "WANDB_ERROR"))}
    settings = ONE_ACTOR_RUN | {"run_dir": str(tmp_path / "run"), "wandb": "auto"}

    run = subprocess.run(
        [*sealed, sys.executable, "-c", WATCHED_RUNS, json.dumps(settings)],
        env=environment | {"HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )

    assert run.returncode == 0, run.stderr
    seen = json.loads(run.stdout)
    assert seen["unroutable"] == 0
    assert {address.removeprefix("::ffff:") for address in seen["addresses"]} - {"::1"} == {"127.0.0.1"}
    assert (
        seen["sha"] == pixelfleet.train(**ONE_ACTOR_RUN, runtime="inline", run_dir=tmp_path / "inline")["policy_sha256"]
    )
