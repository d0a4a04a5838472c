"""Whole runs, inline."""

import json
import os
import pty
import re
import select
import subprocess
import tomllib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from PIL import Image
from support import (
    INLINE_RUN,
    TINY_RUN,
    assert_same_run,
    command,
    curve_of,
    metrics_of,
    replay_of,
    run_command,
    train,
)

import pixelfleet
from pixelfleet import UsageError, cli
from pixelfleet.common.policy import digest


def test_run_folder_is_the_record(finished):
    folder = Path(finished["run_dir"])
    summary, config = (
        json.loads((folder / "summary.json").read_text()),
        tomllib.loads((folder / "config.toml").read_text()),
    )

    assert (summary["status"], summary["frames"], summary["updates"]) == ("finished", 4500, 90 - 12)
    assert summary["policy_sha256"] == digest((folder / "policy.safetensors").read_bytes())
    assert (config["format"], config["preset"], config["renderer"]) == (1, "compact", "raycast")
    assert [frames for frames, _ in curve_of(folder)] == [0, 1500, 3000, 4500]
    assert curve_of(folder)[-1][1] == summary["eval_return"] == pytest.approx(np.mean(summary["eval_returns"]))
    assert Image.open(folder / "videos/000004500.gif").n_frames > 10
    assert replay_of(folder).frames.sum() == 4500


def test_metrics_count_frames_and_agree_with_the_replay(finished):
    folder, rows = finished["run_dir"], replay_of(finished["run_dir"])

    assert [frames for frames, _ in curve_of(folder, "train/critic_loss")] == [*range(1200, 4500, 600), 4500]
    frames, mean_return = curve_of(folder, "train/return")[0]
    assert (frames, mean_return) == (2400, pytest.approx(rows.reward[rows.episode == 0].sum() / 2, rel=1e-5))
    assert curve_of(folder, "policy_lag/rounds")[-1][1] == 1
    assert curve_of(folder, "policy_lag/updates")[-1][1] == 6
    for critic in ("q/critic1", "q/critic2"):
        assert sum(sum(row["counts"]) for row in metrics_of(folder, critic)) == finished["updates"] * 8
    edges = metrics_of(folder, "q/critic1")[-1]["edges"]
    assert edges[0] < curve_of(folder, "q/trim_low")[-1][1] < curve_of(folder, "q/trim_high")[-1][1] < edges[-1]


def test_a_run_reports_its_true_frames(tmp_path):
    # An episode is 300 + 300 + 300 + 100 frames, and a round is three steps of two environments.
    summary = train(tmp_path, action_repeat=300, frames=4000, eval_every=10**6)

    assert summary["frames"] == 2 * (1000 + 1000 + 300)
    assert [frames for frames, _ in curve_of(tmp_path)] == [0, 4600]


def test_saved_policy_acts(finished):
    policy = pixelfleet.load_policy(finished["run_dir"])
    images = replay_of(finished["run_dir"]).image

    actions = policy.act(np.stack([images[:3], images[-3:]]))

    assert actions.shape == (2, 1)
    assert actions[0] != actions[1]
    assert policy.act(images[:3]) == pytest.approx(actions[0], abs=0.01)
    with pytest.raises(UsageError, match=r"uint8 \(3, 20, 20, 3\)"):
        policy.act(images[:3] / 255)


def test_evaluate_scores_the_saved_policy_on_the_same_states_with_either_renderer(finished, tmp_path, capsys):
    def returns(policy, *flags):
        assert cli.main(["evaluate", str(policy), "--eval-episodes", "3", *flags]) == 0
        return [float(word) for word in capsys.readouterr().out.partition("by episode:")[2].split()]

    # A blind policy's returns depend on the first states alone.
    seeing, blind = Path(finished["run_dir"], "policy.safetensors"), tmp_path / "policy.safetensors"
    weights = safetensors.torch.load_file(seeing)
    weights["encoder.convs.0.weight"].zero_()
    safetensors.torch.save_file(weights, blind, safetensors.safe_open(seeing, "pt").metadata())

    assert len({*returns(blind)}) == 3
    assert returns(blind, "--renderer", "mujoco") == returns(blind) != returns(blind, "--seed", "2")
    assert returns(finished["run_dir"], "--renderer", "mujoco") != returns(finished["run_dir"])


def test_the_seed_decides_the_result(finished, tmp_path):
    assert_same_run(train(tmp_path / "same", log_every=77, checkpoint_seconds=0), finished)
    assert train(tmp_path / "other", seed=2)["policy_sha256"] != finished["policy_sha256"]


@pytest.mark.parametrize("preset", ["drq", "rad", "qtrim", "drqv2"])
def test_each_paper_preset_trains_on_cheetah(preset, tmp_path):
    settings = {"preset": preset, "task": "cheetah_run", "action_repeat": 100, "frames": 3000, "eval_episodes": 1}

    summary = pixelfleet.train(**TINY_RUN | settings, runtime="inline", run_dir=tmp_path)

    assert (summary["status"], summary["updates"]) == ("finished", 30 - 12)
    assert bool(curve_of(tmp_path, "q/trim_low")) == (preset == "qtrim")
    assert bool(curve_of(tmp_path, "train/temperature")) == (preset != "drqv2")


def test_output_is_plain_lines_without_a_terminal_and_needs_no_ray_redis_or_wandb(tmp_path):
    for module in ("ray", "redis", "wandb"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('imported')")

    run = run_command(INLINE_RUN | {"run_dir": "run"}, cwd=tmp_path)

    assert run.returncode == 0, run.stderr
    assert "\x1b" not in run.stderr
    assert "with preset compact" in run.stderr
    assert "4,500/4,500 frames" in run.stderr


def test_a_terminal_gets_a_progress_bar(tmp_path):
    reader, terminal = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "CI"} | {"TERM": "xterm"}
    with subprocess.Popen(command(INLINE_RUN | {"run_dir": tmp_path}), stderr=terminal, env=environment):
        shown = b""
        while b"Finished" not in shown:
            assert select.select([reader], [], [], 120)[0], shown
            shown += os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)

    assert all(part in shown.decode() for part in ("━", "4,500/4,500 frames", "updates/s", "return", "left"))


def test_a_resumed_run_shows_its_last_return_until_the_next_evaluation(tmp_path, capsys):
    before = train(tmp_path, frames=1500)

    train(tmp_path, frames=1800)

    assert re.search(rf"1,800/1,800 frames .* return {before['eval_return']:.0f} ", capsys.readouterr().err)
