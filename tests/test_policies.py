"""What can be done with a finished run, and the examples."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import scipy.stats
from PIL import Image, ImageSequence
from support import INLINE_RUN, replay_of, tiny, train

import pixelfleet
from pixelfleet import cli
from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.actors.perturbing import PERTURBATIONS, PerturbedEnvironment

EXAMPLES = Path(__file__).parents[1] / "examples"
OWN_CODE = {"task": "reach_target:make", "augment": "crop+brightness:flicker", "encoder": "patches:Patches"}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    train(folder, **OWN_CODE, action_repeat=1, frames=120, replay_steps=200)
    return folder


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_onnx_gives_the_policys_actions_from_the_environments_own_images(own, example):
    assert cli.main(["export", str(own)]) == 0

    policy, session = pixelfleet.load_policy(own), onnxruntime.InferenceSession(own / "policy.onnx")
    images = np.random.default_rng(1).integers(0, [[[[[50]]]], [[[[150]]]], [[[[256]]]]], (3, 3, 60, 80, 1), np.uint8)
    action, control = session.run(None, {"images": images})
    assert np.ptp(action, axis=0).min() > 1e-3
    np.testing.assert_allclose(action, policy.act(images), atol=1e-5)
    np.testing.assert_allclose(control, 5 * action, atol=1e-5)
    [line] = example("use_onnx.py", own / "policy.onnx")
    assert [*map(float, line.split())] == pytest.approx(policy.control(0 * images[0]), abs=1e-4)
    assert str(EXAMPLES.parent).encode() not in (own / "policy.onnx").read_bytes()


def test_onnx_gives_the_policys_actions_on_the_suite(finished, tmp_path):
    assert cli.main(["export", finished["run_dir"], "--out", str(tmp_path / "policy.onnx")]) == 0

    images = replay_of(finished["run_dir"]).image[:30].reshape(10, 3, 20, 20, 3)
    [action] = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], {"images": images})
    np.testing.assert_allclose(action, pixelfleet.load_policy(finished["run_dir"]).act(images), atol=1e-5)


def test_the_examples_play_a_policy_and_read_a_replay(own, example):
    [total] = example("use_policy.py", own)
    episodes = example("read_replay.py", own)

    assert -40 < float(total) < 0
    assert len(episodes) == replay_of(own).last.sum() > 0
    assert example("gymnasium_api.py") == ["(4, 9, 84, 84) uint8"]


def test_the_example_script_trains_twice_in_one_process(example, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    real_train = pixelfleet.train
    monkeypatch.setattr(pixelfleet, "train", lambda **given: real_train(**INLINE_RUN | given))

    folders = [Path(line.split()[0]) for line in example("from_python.py", 180)]

    experiments = [pixelfleet.load_policy(folder).experiment for folder in folders]
    assert [(each.seed, each.augment) for each in experiments] == [(1, "__main__:dim"), (2, "__main__:dim")]


def test_a_policy_takes_the_observations_of_make_env(finished):
    policy = pixelfleet.load_policy(finished["run_dir"])
    env = pixelfleet.make_env(policy.experiment, render_mode="rgb_array")
    env.reset(seed=0)

    steps = [(env.step(np.ones(1))[0], env.render()) for _ in range(3)]

    assert policy.act(steps[-1][0]) == policy.act(np.stack([image for _, image in steps]))


def test_the_policy_file_alone_is_scored_filmed_and_perturbed_without_ray_or_redis(finished, tmp_path):
    shutil.copy(Path(finished["run_dir"], "policy.safetensors"), tmp_path)
    for module in ("ray", "redis", "wandb"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('imported')")
    flags = ["--eval-episodes", "4", "--video", "--perturb", "camera"]

    run = subprocess.run(
        [sys.executable, "-m", "pixelfleet", "evaluate", ".", *flags], cwd=tmp_path, capture_output=True, text=True
    )

    assert run.returncode == 0, run.stderr
    plain, _, perturbed, _ = run.stdout.splitlines()
    returns = [*map(float, plain.partition("by episode:")[2].split())]
    low, _, high = plain.partition("interval ")[2].partition(")")[0].split()
    expected = scipy.stats.ttest_1samp(returns, 0).confidence_interval()
    assert (float(low), float(high)) == pytest.approx(expected, abs=0.1)
    assert perturbed.startswith("With other camera")
    assert perturbed.partition("by episode:")[2] != plain.partition("by episode:")[2]
    for name in ("evaluation.gif", "evaluation-camera.gif"):
        film = Image.open(tmp_path / name)
        assert film.size == (320, 320)
        assert sum(image.info["duration"] for image in ImageSequence.Iterator(film)) == 10_000


@pytest.mark.parametrize("renderer", ["raycast", "mujoco"])
@pytest.mark.parametrize("kind", PERTURBATIONS)
def test_a_perturbation_changes_the_looks_alone_and_follows_the_seed(kind, renderer):
    experiment = tiny(task="walker_walk", renderer=renderer, image_size=32)
    plain, changed = PixelEnvironment(experiment), PerturbedEnvironment(experiment, kind)

    def play(env, seed):
        env.reset(seed)
        return env.step(np.ones(6)).reward, env.observation.astype(int)

    (reward, images), (same_reward, other_images) = play(plain, 1), play(changed, 1)
    play(changed, 2)

    assert reward == same_reward
    assert np.abs(images - other_images).mean() > 1
    np.testing.assert_array_equal(play(changed, 1)[1], other_images)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["evaluate", "--perturb", "light"], "cannot be perturbed"),
        (["evaluate", "--video", "a.mp4"], "end in .gif"),
        (["export", "--out", "policy.safetensors"], "end in .onnx"),
    ],
)
def test_what_cannot_be_done_is_refused(command, said, own, capsys):
    assert cli.main([command[0], str(own), *command[1:]]) == 2
    assert said in capsys.readouterr().err
