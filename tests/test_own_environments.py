import shutil
import sys

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_run, replay_of, tiny, train

import pixelfleet
from pixelfleet import UsageError
from pixelfleet.actors import checking
from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.common import bundle, resizing

SHORT = {"action_repeat": 1, "frames": 120, "eval_every": 60, "log_every": 30}


def test_short_uneven_episodes_are_recorded_as_they_happened_and_resume_to_the_same_bits(tmp_path):
    settings = SHORT | {"task": "envs:Counter", "replay_steps": 1000}
    whole = train(tmp_path / "whole", **settings)
    train(tmp_path / "parts", **settings | {"frames": 54})

    assert_same_run(train(tmp_path / "parts", **settings), whole)
    assert whole["bit_exact"]
    episodes = [*pixelfleet.load_episodes(tmp_path / "whole")]
    assert {len(episode.actions) for episode in episodes} == {1, 2, 3, 4, 5}
    for images, actions, rewards, discounts, *_ in episodes:
        length = len(actions)
        assert images.shape == (length + 1, 20, 20, 3)
        assert images[:, 7, 7, 2].tolist() == [51 * left for left in range(length, -1, -1)]
        np.testing.assert_allclose(rewards, 2.5 + actions[:, 0] / 2, rtol=1e-6)
        assert discounts.tolist() == [1] * (length - 1) + [1 - length % 2]
    assert sum(len(episode.actions) for episode in pixelfleet.load_episodes(tmp_path / "whole", partial=True)) == 120


def test_an_environment_that_cannot_be_replayed_starts_anew_and_the_run_says_so(tmp_path, capsys):
    settings = SHORT | {"task": "envs:Unseeded", "replay_steps": 1000}
    train(tmp_path, **settings | {"frames": 54})

    summary = train(tmp_path, **settings)

    assert (summary["status"], summary["bit_exact"], summary["abandoned_episodes"]) == ("finished", False, 2)
    assert "not bit-exact" in capsys.readouterr().err
    rows = replay_of(tmp_path)
    assert rows.step[(rows.round == 9) & (rows.env == 0)].tolist() == [0, 1, 2, 3]
    assert {len(episode.actions) for episode in pixelfleet.load_episodes(tmp_path)} == {5}


@pytest.mark.parametrize(
    ("settings", "shape", "renderer"),
    [
        ({"task": "envs:two_cameras"}, (10, 12, 3), "own"),
        ({"task": "envs:two_cameras", "camera": "wrist"}, (8, 8, 3), "own"),
        ({"task": "envs:Drawn"}, (16, 12, 3), "own"),
        ({"task": "toy:load"}, (20, 20, 3), "raycast"),
        ({"task": "gym:Pendulum-v1"}, (500, 500, 3), "own"),
        ({"task": "reach_site_vision"}, (20, 20, 3), "mujoco"),
    ],
)
def test_images_come_from_the_observation_the_render_method_or_the_physics(settings, shape, renderer):
    findings = checking.examine(tiny(**settings))

    assert (findings.interface.image_shape, findings.renderer) == (shape, renderer)
    assert findings.reference.shape == (20, 20, 3)


def test_a_manipulation_task_prints_no_warnings(recwarn):
    pixelfleet.make_env("reach_site", image_size=20).reset()

    assert not [each for each in recwarn if "dm_control" in each.filename]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"task": "envs:discrete"}, "actions must be continuous"),
        ({"task": "gym:CartPole-v1"}, "actions must be continuous"),
        ({"task": "envs:unbounded"}, "finite bounds"),
        ({"task": "envs:blind"}, "there is no image"),
        ({"task": "envs:Blank"}, "is blank"),
        ({"task": "envs:not_finite"}, "reward that is not finite"),
        ({"task": "envs:broken"}, r"ZeroDivisionError.*envs.py, line"),
        ({"task": "envs:missing"}, "cannot import envs:missing"),
        ({"task": "envs.py:Counter"}, "as in envs:Counter"),
        ({"task": "gym:Pendulun-v1"}, "Did you mean: `Pendulum`"),
        ({"task": "envs:two_cameras", "camera": "head"}, r"images are \['a', 'wrist'\]"),
        ({"task": "envs:Counter", "renderer": "raycast"}, "brings its own images"),
    ],
)
def test_a_faulty_environment_is_named_before_training(settings, said, tmp_path):
    with pytest.raises(UsageError, match=said):
        train(tmp_path / "run", **settings)

    assert not (tmp_path / "run").exists()


def test_a_camera_is_chosen_by_number_or_name():
    def picture(camera):
        env = PixelEnvironment(tiny(task="cheetah_run", camera=camera))
        env.reset(0)
        return env.observation

    assert np.array_equal(picture("back"), picture("1"))
    assert not np.array_equal(picture(0), picture(1))


@given(st.integers(8, 40), st.integers(8, 40), st.integers(8, 30), st.sampled_from([1, 3]))
def test_a_resized_pixel_is_the_mean_of_its_area(height, width, side, channels):
    image = np.random.default_rng(height).integers(256, size=(height, width, channels), dtype=np.uint8)

    resized = resizing.to_square_rgb(torch.from_numpy(image), side).numpy()

    rows = image.repeat(side, 0).reshape(side, height, width, channels).mean(1)
    exact = rows.repeat(side, 1).reshape(side, side, width, channels).mean(2)
    np.testing.assert_allclose(resized, np.broadcast_to(exact, (side, side, 3)), atol=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", ["cheetah_run", "envs:Counter"])
def test_make_env_passes_gymnasiums_checker(task):
    env = pixelfleet.make_env(task, render_mode="rgb_array")

    check_env(env)

    first, _ = env.reset(seed=3)
    second, *_ = env.step(env.action_space.high)
    assert first.shape == (9, 84, 84)
    np.testing.assert_array_equal(second, np.concatenate([first[3:], env.render().transpose(2, 0, 1)]))


def test_make_env_tells_a_time_limit_from_a_true_end():
    cartpole, drawn = pixelfleet.make_env("cartpole_swingup", action_repeat=1000), pixelfleet.make_env("envs:Drawn")
    cartpole.reset(), drawn.reset()

    assert cartpole.step(np.zeros(1))[2:4] == (False, True)
    assert drawn.step(np.ones(1))[1:4] == (4, True, False)


def test_a_users_package_travels_with_its_data_and_the_modules_beside_it(tmp_path, monkeypatch):
    files = {
        "lab/__init__.py": "",
        "lab/arm.py": "from lab_tools import make",
        "lab/arm.xml": "<mujoco/>",
        "lab_tools.py": "from envs import Counter as make",
        "lab/.env": "KEY=secret",
        "unrelated.py": "",
    }
    (tmp_path / "work/lab").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "work" / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path))
    experiment = tiny(task="lab.arm:make")
    checking.examine(experiment)

    code = bundle.pack([experiment], with_files=True)
    shutil.rmtree(tmp_path / "work")
    for name in ("lab", "lab.arm", "lab_tools"):
        del sys.modules[name]
    code.install()

    assert set(code.files) == files.keys() - {"lab/.env", "unrelated.py"}
    assert checking.examine(experiment).interface.image_shape == (9, 30, 1)
