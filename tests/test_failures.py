"""Resuming, stopping and refusing, inline. test_chaos.py does the like to real processes."""

import errno
import shutil
import signal
import subprocess
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest
import redis
import safetensors.torch
from dm_control.mujoco import Physics
from PIL import Image
from support import INLINE_RUN, assert_same_run, command, curve_of, replay_of, train, wait_until

import pixelfleet
from pixelfleet import RunError, UsageError, cli
from pixelfleet.actors import reference
from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.common import hardware, presets
from pixelfleet.common.errors import ServiceFault
from pixelfleet.crew import Member
from pixelfleet.learner.checkpoints import Checkpoints
from pixelfleet.learner.graphs import GraphedUpdate
from pixelfleet.replay_service.service import MemoryStore
from pixelfleet.run_folder import RunFolder
from pixelfleet.training import Training


def on_call(monkeypatch, owner, name, number, act):
    """Has `act` run, with the same arguments, before the method's call of this number."""
    method, calls = getattr(owner, name), []

    def wrapped(*arguments):
        calls.append(None)
        if len(calls) == number:
            act(*arguments)
        return method(*arguments)

    monkeypatch.setattr(owner, name, wrapped)


def throw(error):
    def act(*_):
        raise error

    return act


@pytest.mark.parametrize("first_budget", [2100, 3000])
def test_a_larger_budget_extends_a_run_to_the_same_bits_and_curve(first_budget, finished, tmp_path):
    assert train(tmp_path, frames=first_budget)["eval_frames"] == first_budget

    assert_same_run(pixelfleet.train(run_dir=tmp_path, frames=4500, runtime="inline", wandb="off"), finished)
    assert len([*tmp_path.glob("videos/*")]) == 4


def test_a_full_disk_stops_the_run_with_its_last_checkpoint_whole(finished, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        on_call(
            patch, Checkpoints, "save", 11, lambda *_: patch.setattr("os.fsync", throw(OSError(errno.ENOSPC, "full")))
        )
        # Evaluations then stay owed across checkpoints, as they do on Ray.
        patch.setattr(Training, "_record_evaluations", lambda *_, **__: None)
        with pytest.raises(RunError, match=r"full\. What was saved"):
            train(tmp_path, checkpoint_seconds=0)

    assert sorted(path.name for path in tmp_path.glob("checkpoints/*")) == [f"{n:09}.safetensors" for n in (9, 10)]
    assert set(replay_of(tmp_path).round) == set(range(3, 11)), "replay is kept for the older checkpoint's window"
    assert_same_run(train(tmp_path), finished)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-100])


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-5000] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [truncate, flip_a_bit, lambda path: path.write_bytes(b"")])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, finished, tmp_path, capsys):
    train(tmp_path, frames=3000, checkpoint_seconds=0)
    damage(tmp_path / "checkpoints/000000010.safetensors")

    assert_same_run(train(tmp_path), finished)
    said = capsys.readouterr().err
    assert "is damaged; going back to the one before" in said
    assert "Resuming from the checkpoint at 2,700 frames" in said


def test_with_every_checkpoint_damaged_nothing_is_touched(tmp_path):
    train(tmp_path, frames=3000, checkpoint_seconds=0)
    for path in tmp_path.glob("checkpoints/*"):
        truncate(path)
    before = modification_times(tmp_path)

    with pytest.raises(UsageError, match="every checkpoint"):
        train(tmp_path)
    assert modification_times(tmp_path) == before


def test_a_stop_in_the_middle_of_a_round_saves_its_start(finished, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        on_call(patch, GraphedUpdate, "__call__", 40, lambda *_: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path)

    summary = RunFolder(tmp_path).summary()
    assert (summary["status"], summary["updates"]) == ("stopped", 36)
    with pytest.raises(UsageError, match="at 2,400 frames already"):
        train(tmp_path, frames=2000)
    assert_same_run(train(tmp_path), finished)


def test_sigterm_saves_and_status_follows_the_run(tmp_path, capsys):
    def status():
        assert cli.main(["status", str(tmp_path)]) == 0
        return capsys.readouterr().out

    with subprocess.Popen(command(INLINE_RUN | {"run_dir": tmp_path, "frames": 10**8}), stderr=subprocess.PIPE) as run:
        wait_until((tmp_path / "videos/000003000.gif").exists)
        running = status()
        run.send_signal(signal.SIGTERM)
        said = run.communicate(timeout=60)[1].decode()

    assert all(part in running for part in (": running", "of 100,000,000 frames", "Bottleneck: "))
    assert run.returncode == 130
    assert f"Saved at {RunFolder(tmp_path).checkpoints.newest().progress.frames:,} frames" in said
    assert "stopped; to go on: pixelfleet train --run-dir" in status()
    RunFolder(tmp_path).update_summary(status="running")
    assert "killed; to go on" in status()


@pytest.mark.parametrize(("waiting", "bottleneck"), [(0.8, "acting"), (0.02, "the learner")])
def test_status_names_the_bottleneck(waiting, bottleneck, finished, tmp_path, capsys):
    folder = RunFolder(Path(shutil.copytree(finished["run_dir"], tmp_path / "copy")))
    folder.update_summary(recent=finished["recent"] | {"waiting/learner": waiting})

    assert cli.main(["status", str(folder.path)]) == 0
    assert f"Bottleneck: {bottleneck}" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["put", "get"])
def test_a_fault_in_the_replay_service_costs_nothing(method, finished, tmp_path, monkeypatch):
    on_call(monkeypatch, MemoryStore, method, 30, throw(ServiceFault("it fell over")))

    assert_same_run(train(tmp_path), finished)


def test_a_fault_that_repeats_ends_the_run_with_its_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(MemoryStore, "get", throw(ServiceFault("it fell over")))

    with pytest.raises(RunError, match=r"it fell over \(3 times in a row\)"):
        train(tmp_path)
    assert RunFolder(tmp_path).summary()["status"] == "failed"


def test_a_part_that_never_answers_is_replaced_and_then_named():
    asked = []
    member = Member("actor 3", "round", lambda: lambda number: asked.append(number) or Future(), 0.01, lambda: 0)
    member.ask(7)
    member.ask(8)

    with pytest.raises(RunError, match=r"actor 3 failed at round 7: the learner waited 0\.01 s"):
        member.wait_for(7)
    assert asked == [7, 8] * 3


def test_failures_are_counted_anew_whenever_a_machine_is_lost():
    lost = iter([0, 1, 1, 2, 2, 2])
    member = Member("actor 3", "round", lambda: lambda _: Future(), 0.01, lambda: next(lost))
    member.ask(7)

    with pytest.raises(RunError, match="3 times in a row"):
        member.wait_for(7)

    assert member.restarts == 5


def test_a_physics_error_costs_one_episode_and_is_counted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its log here.
    on_call(monkeypatch, Physics, "step", 125, lambda physics, *_: physics.data.qvel.fill(np.nan))

    summary = train(tmp_path / "run", replay_steps=1000)

    rows = replay_of(summary["run_dir"])
    [failed] = np.flatnonzero(rows.physics_error)
    assert (summary["status"], summary["physics_errors"]) == ("finished", 1)
    assert sum(count for _, count in curve_of(summary["run_dir"], "train/physics_errors")) == 1
    assert (rows.step[failed], rows.frames[failed], rows.last[failed], rows.discount[failed]) == (3, 25, True, 1)
    assert rows.step[rows.last & (rows.env == 0)].tolist() == [3, 20, 20]
    assert np.isfinite(rows.reward).all()


def test_diverged_weights_are_never_saved(tmp_path):
    with pytest.raises(RunError, match="not finite"):
        train(tmp_path, learning_rate=1e30, checkpoint_seconds=0)

    for path in [tmp_path / "policy.safetensors", *tmp_path.glob("checkpoints/*")]:
        assert all(tensor.isfinite().all() for tensor in safetensors.torch.load_file(path).values())


def modification_times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_finished_run_stays_as_it_is(finished, tmp_path, capsys):
    folder = shutil.copytree(finished["run_dir"], tmp_path / "copy")
    before = modification_times(folder)

    assert train(folder)["policy_sha256"] == finished["policy_sha256"]
    assert "has finished, at 4,500 frames" in capsys.readouterr().err
    with pytest.raises(UsageError, match="batch_size is 8, not 16"):
        train(folder, batch_size=16)
    assert modification_times(folder) == before


def test_a_machine_that_draws_differently_cannot_take_a_run_up(finished, tmp_path):
    folder = shutil.copytree(finished["run_dir"], tmp_path / "copy")
    stock = PixelEnvironment(presets.expand({"image_size": 20, "renderer": "mujoco"}))
    Image.fromarray(reference.picture(stock)).save(folder / "reference.png")

    with pytest.raises(UsageError, match="this machine draws the run's reference picture differently"):
        train(folder, frames=6000)


@pytest.mark.parametrize("name", ["notes.txt", "config.toml"])
def test_a_folder_of_other_files_is_refused(name, tmp_path):
    (tmp_path / name).write_text("seed = 3")

    with pytest.raises(UsageError, match="not a run"):
        train(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["seed = 3"]


def test_two_runs_share_neither_a_folder_nor_redis_keys(finished, tmp_path):
    with RunFolder(tmp_path).held(), pytest.raises(UsageError, match="another run"):
        train(tmp_path)

    original = Path(finished["run_dir"])
    assert (
        RunFolder(original).key
        == RunFolder(original).key
        != RunFolder(shutil.copytree(original, tmp_path / "copy")).key
    )


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"preset": "drqv2", "frames": 10**10, "replay_steps": 10**9}, "--replay-steps"),
        ({"preset": "drq", "batch_size": 65_536, "critic_views": 16, "image_size": 384}, "--batch-size"),
        ({"actors": 1024, "envs_per_actor": 256, "replay_steps": 10**6, "chunk_steps": 1}, "--actors"),
    ],
)
def test_a_run_that_cannot_fit_in_memory_is_refused(settings, flag, tmp_path):
    with pytest.raises(UsageError, match=f"GB of memory.*lower {flag}"):
        pixelfleet.train(**settings, device="cpu", run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_that_cannot_fit_on_the_disk_or_in_redis_is_refused(redis_url, tmp_path, monkeypatch):
    settings = {"preset": "compact", "device": "cpu", "run_dir": tmp_path, "redis_url": redis_url}
    redis.Redis.from_url(redis_url).config_set("maxmemory", "5mb")
    with pytest.raises(UsageError, match=r"Redis's maxmemory.*lower --replay-steps"):
        pixelfleet.train(**settings)

    usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage)
    with pytest.raises(UsageError, match="GB of disk"):
        pixelfleet.train(**settings)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("group", "folder", "limit_file", "usage"),
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("4:memory:/docker/abc", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_free_memory_keeps_within_a_containers_limit(group, folder, limit_file, usage, tmp_path):
    (tmp_path / "groups").write_text(f"5:cpu:/\n{group}\n")
    (tmp_path / folder).mkdir()
    (tmp_path / folder / limit_file).write_text("5000\n")
    (tmp_path / folder / "memory.stat").write_text(f"file 3000\n{usage} 1200\n")

    assert hardware.free_memory(tmp_path, tmp_path / "groups") == 3800


def test_doctor_passes_here_and_names_what_is_missing(capsys, monkeypatch):
    assert cli.main(["doctor"]) == 0, capsys.readouterr().out

    monkeypatch.setenv("PATH", "")
    assert cli.main(["doctor"]) == 1
    [failed] = [line for line in capsys.readouterr().out.splitlines() if line.startswith("FAILED")]
    assert "redis-server" in failed
