import logging

import pytest
import torch
from support import INLINE_RUN, flags

from pixelfleet import UsageError, cli, planning
from pixelfleet.common import presets
from pixelfleet.common.config import Experiment, Placement
from pixelfleet.common.views import Viewer
from pixelfleet.planning import make_plan
from pixelfleet.run_folder import RunFolder


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            {"preset": "drq", "task": "cartpole_swingup"},
            {"action_repeat": 8, "batch_size": 512, "learning_rate": 1e-3, "target_views": 2, "critic_views": 2},
        ),
        ({"preset": "drq", "task": "hopper_hop"}, {"action_repeat": 2, "image_size": 84, "margin": 4, "camera": 0}),
        (
            {"preset": "rad", "task": "reacher_easy"},
            {"action_repeat": 4, "image_size": 108, "margin": 4, "trim": "off"},
        ),
        (
            {"preset": "qtrim", "task": "cheetah_run"},
            {"trim": "soft", "augment": "translate", "learning_rate": 2e-4, "features": 64, "random_steps": 10_000},
        ),
        ({"preset": "rad", "augment": "crop"}, {"image_size": 84, "margin": 8, "encoder_target_rate": 0.05}),
        ({"preset": "drqv2", "task": "walker_run"}, {"n_step": 1, "batch_size": 512, "noise_steps": 500_000}),
        (
            {"preset": "drqv2", "task": "humanoid_walk"},
            {"learning_rate": 8e-5, "features": 100, "noise_steps": 2_000_000},
        ),
        ({"preset": "drqv2", "task": "quadruped_run"}, {"replay_steps": 100_000, "camera": 2, "n_step": 3}),
        ({"preset": "drqv2", "task": "cartpole_swingup"}, {"action_repeat": 2, "replay_steps": 1_000_000}),
        ({"preset": "compact", "task": "cheetah_run"}, {"value_bins": 101, "image_size": 48, "margin": 2}),
        ({"preset": "compact", "task": "gym:Pendulum-v1"}, {"value_bins": 0, "past_action_weight": 5}),
        ({"preset": "compact", "discount": 1, "stack": "1"}, {"value_bins": 0, "past_action_weight": 0}),
        ({"preset": "drq", "image_size": 168, "target_rate": 0.2}, {"margin": 8, "encoder_target_rate": 0.2}),
    ],
)
def test_presets_hold_the_papers_values(given, expected):
    assert presets.expand(given).model_dump(include=set(expected)) == expected


@pytest.mark.parametrize(
    ("augment", "rendered", "seen"), [("shift", 84, 84), ("translate", 108, 108), ("crop", 100, 84)]
)
def test_image_sizes_are_the_papers(augment, rendered, seen):
    viewer = Viewer(presets.expand({"preset": "rad", "augment": augment}))

    assert (viewer.render_size, viewer.size) == (rendered, seen)


def test_default_preset_and_precision_follow_the_device(monkeypatch):
    assert make_plan({"device": "cpu"}).experiment.preset == "compact"

    monkeypatch.setattr("pixelfleet.common.hardware.find_device", lambda _: torch.device("cuda", 0))
    for capability, precision in [((9, 0), "bfloat16"), ((7, 5), "float32")]:
        monkeypatch.setattr("torch.cuda.get_device_capability", lambda _, capability=capability: capability)
        experiment = make_plan({}).experiment
        assert (experiment.preset, experiment.precision) == ("drq", precision)


def test_without_a_redis_server_the_default_is_inline_with_one_line(monkeypatch, caplog):
    monkeypatch.setattr(planning.logger, "handlers", [caplog.handler])
    monkeypatch.setattr(planning.logger, "propagate", False)
    assert make_plan({}).placement.runtime == "ray"

    monkeypatch.setenv("PATH", "")
    with caplog.at_level(logging.WARNING):
        assert make_plan({}).placement.runtime == "inline"
    assert ["inline" in message for message in caplog.messages] == [True]


def test_flags_beat_the_file_and_the_file_beats_the_preset(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_bytes(b'\xef\xbb\xbfpreset = "drq"\r\nseed = 4\r\nbatch_size = 32\r\nruntime = "inline"\r\n')

    plan = make_plan({"seed": "5"}, path)

    assert (plan.experiment.seed, plan.experiment.batch_size, plan.experiment.hidden) == (5, 32, 1024)
    assert plan.placement.runtime == "inline"


@pytest.mark.parametrize("frames", ["200_000", "2e5", "200k", "0.2M", '"200K"', "'2e5'", "200k  # short"])
def test_a_file_as_people_type_it_gives_the_clean_files_settings(frames, tmp_path):
    path = tmp_path / "내 설정 1.toml"
    path.write_text(
        f'task = Cheetah-Run\npreset = "DrQ"\nBatch-Size = 32\nframes = {frames}\n', "utf-8-sig", newline="\r\n"
    )
    clean = {"task": "cheetah_run", "preset": "drq", "batch_size": 32, "frames": 200_000}

    assert make_plan({}, path).experiment == make_plan(clean).experiment


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("frames = 100,000", "line 1"),
        ("actors = true", "true or false"),
        ("n-step = 1\nn_step = 2", "n_step is given twice"),
    ],
)
def test_an_ambiguous_file_is_refused_with_its_cause(text, said, tmp_path):
    (tmp_path / "settings.toml").write_text(text)

    with pytest.raises(UsageError, match=said):
        make_plan({}, tmp_path / "settings.toml")


def test_flags_as_people_type_them_train_and_resume_in_any_folder(tmp_path, capsys):
    folder = tmp_path / "실험 결과 [1]"
    typed = INLINE_RUN | {"task": "Cup-Catch", "preset": "Compact", "frames": "1.2k", "run_dir": folder}

    assert cli.main(["train", *flags(typed)]) == 0
    assert cli.main(["train", *flags(typed | {"task": "ball_in_cup_catch", "frames": "15e2"})]) == 0

    assert "Resuming from the checkpoint at 1,200 frames" in capsys.readouterr().err
    assert RunFolder(folder).summary()["frames"] == 1500


def test_a_saved_config_repeats_its_run_and_follows_a_new_task(tmp_path):
    plan = make_plan({"preset": "compact", "batch_size": 24, "threads": 3, "run_dir": tmp_path})
    plan.folder.open(plan.experiment, plan.task.reference, {})

    assert make_plan({}, tmp_path / "config.toml").experiment == plan.experiment
    moved = make_plan({"task": "cheetah_run"}, tmp_path / "config.toml").experiment
    assert moved == make_plan({"task": "cheetah_run", "preset": "compact", "batch_size": 24, "threads": 3}).experiment
    assert moved.action_repeat == 4


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("train --task cheeta_run", "did you mean 'cheetah_run'"),
        ("train --frames 1.5", "frames '1.5'"),
        ("train --frames 1,000", "frames '1,000'"),
        ("train --preset drq --envs-per-actor 100 --chunk-steps 500", "one chunk"),
        ("train --task lqr_lqr_2_1", "no time limit"),
        ("train --preset drq2", "did you mean 'drqv2'"),
        ("train --augment shfit", "did you mean 'shift'"),
        ("train --batchsize 8", "did you mean '--batch-size'"),
        ("train --batch_size=8", "did you mean '--batch-size'"),
        ("trian", "did you mean 'train'"),
        ("", "required"),
        ("train --frames", "expected one argument"),
        ("train --frames many", "frames 'many'"),
        ("train --actors 0", "greater than or equal to 1"),
        ("train --learning-rate nan", "finite"),
        ("train --trim-low 0.6 --trim-high 0.4", "no sample"),
        ("train --preset compact --value-bins 5", "12 or more"),
        ("train --value-bins 51 --task gym:Pendulum-v1", "a task of dm_control"),
        ("train --value-bins 51 --discount 1", "a discount under 1"),
        ("train --stack 1 --past-action-weight 1", "no past action"),
        ("train --preset drq --image-size 10", "too small"),
        ("train --camera 9", "the model has 2"),
        ("train --device cuda:99", "not there"),
        ("train --device gpu", "cuda:N"),
        ("train --task dog_run --renderer raycast", "cannot draw"),
        ("train --config nowhere.toml", "nowhere.toml"),
        ("train --redis-url localhost", "must look like"),
        ("train --redis-url redis://:hunter2/x@127.0.0.1", "URL-quoted"),
        ("train --redis-url unix://:hunter2@/nowhere/redis.sock", "cannot use redis_url"),
        ("train --runtime inline --redis-url unix://:hunter2@/nowhere/redis.sock", "does not use Redis"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_run(arguments, said, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert cli.main(arguments.split()) == 2

    [line] = capsys.readouterr().err.splitlines()
    assert said in line
    assert "hunter2" not in line
    assert not list(tmp_path.glob("runs/*"))


def test_a_mistyped_keyword_gets_the_nearest_setting():
    with pytest.raises(UsageError, match="did you mean 'batch_size'"):
        make_plan({"batchsize": 8})


def test_help_describes_every_setting(capsys):
    with pytest.raises(SystemExit):
        cli.main(["train", "--help"])

    text = capsys.readouterr().out
    for name, field in (Experiment.model_fields | Placement.model_fields).items():
        assert field.description
        assert f"--{name.replace('_', '-')}" in text
