import numpy as np
import pytest
import torch
from support import tiny

from pixelfleet.actors import suite
from pixelfleet.actors.actor import Actor
from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.actors.evaluator import Evaluator
from pixelfleet.common import seeding
from pixelfleet.common.policy import Policy
from pixelfleet.learner.learner import Learner
from pixelfleet.replay_service import chunk, episodes
from pixelfleet.replay_service.service import MemoryStore, ReplayService


def first_weights(experiment, seed=1):
    env = PixelEnvironment(experiment)
    learner = Learner(experiment.model_copy(update={"seed": seed}), env.action_size, 10, torch.device("cpu"))
    return learner.weights()


def collect(experiment, weights, rounds, standing=None):
    service = ReplayService(MemoryStore(), experiment.actors)
    standing = standing or [episodes.Episode()] * experiment.envs
    actors = [Actor(experiment, service, index, standing) for index in range(experiment.actors)]
    for version, data in enumerate(weights):
        service.publish(version, data)
    for round_ in rounds:
        for actor in actors:
            actor.collect(round_)
    return [service.take_round(round_) for round_ in rounds]


def test_a_step_repeats_its_action_and_a_time_limit_is_no_termination():
    env, plain = PixelEnvironment(tiny(action_repeat=300)), suite.load("cartpole_swingup")
    env.reset(7)
    plain.task.random.seed([0, 7])
    plain.reset()

    outcomes = [env.step(np.array([action])) for action in (0.5, -1, 1, 0.25)]

    assert [outcome[1:] for outcome in outcomes] == [(1, False, 300, False)] * 3 + [(1, True, 100, False)]
    for outcome, action in zip(outcomes, (0.5, -1, 1, 0.25), strict=True):
        assert outcome.reward == pytest.approx(sum(plain.step([action]).reward for _ in range(outcome.frames)))


def test_stack_starts_as_the_first_image_and_ends_with_the_newest():
    env = PixelEnvironment(tiny(action_repeat=20, image_size=48))
    env.reset(0)
    seen = [env.simulator.image()] * 3
    for _ in range(4):
        np.testing.assert_array_equal(env.observation, seen[-3:])
        env.step(np.ones(1))
        seen.append(env.simulator.image())
    assert len({image.tobytes() for image in seen}) == 5


def test_actions_reach_quadrupeds_uneven_bounds():
    env = PixelEnvironment(tiny(task="quadruped_walk"))
    env.reset(0)
    bounds = env.simulator.env.action_spec()
    assert len(set(bounds.maximum)) > 1

    for action, bound in ((-1, bounds.minimum), (1, bounds.maximum)):
        env.step(np.full(env.action_size, action))
        np.testing.assert_allclose(env.simulator.env.physics.data.ctrl, bound)


def test_mujoco_renderer_gives_the_stock_picture():
    env = PixelEnvironment(tiny(task="cheetah_run", renderer="mujoco", camera=1))
    env.reset(0)

    np.testing.assert_array_equal(env.observation[-1], env.simulator.env.physics.render(20, 20, camera_id=1))


@pytest.mark.parametrize("task", suite.TASKS)
def test_every_task_steps_and_an_episode_depends_on_its_seed_alone(task):
    env = PixelEnvironment(tiny(task=task))

    def play(seed):
        env.reset(seed)
        outcomes = [env.step(np.full(env.action_size, action)) for action in (0.5, -0.5)]
        return outcomes, env.observation.tobytes(), env.simulator.env.physics.get_state().tolist()

    first, other, again = play(1), play(2), play(1)
    assert first == again != other
    assert env.observation.std() > 5
    assert env.simulator.env._step_limit == pytest.approx(suite.EPISODE_FRAMES)


@pytest.mark.parametrize("preset", ["drq", "drqv2"])
def test_each_actor_takes_up_new_weights_after_the_lag(preset):
    experiment = tiny(preset, actors=3, chunk_steps=2, random_steps=0, lag=2, noise_start=0.1)
    old, new = first_weights(experiment), first_weights(experiment, seed=2)

    stale, updated = collect(experiment, [old, old], range(4)), collect(experiment, [old, new], range(4))

    for round_, (one, other) in enumerate(zip(stale, updated, strict=True)):
        for env in range(experiment.envs):
            assert np.array_equal(one.action[one.env == env], other.action[other.env == env]) == (round_ < 3)
    assert [set(rows.policy_version) for rows in updated] == [{0}, {0}, {0}, {1}]


def test_first_steps_are_uniform_and_differ_between_environments():
    experiment = tiny(actors=2, envs_per_actor=2, chunk_steps=100, random_steps=360, action_repeat=1)
    [one], [other] = (collect(experiment, [first_weights(experiment, seed)], [0]) for seed in (1, 2))

    np.testing.assert_array_equal((one.action == other.action)[:, 0], one.step <= 90)
    uniform = one.action[(one.step > 0) & (one.step <= 90)]
    assert len(np.unique(uniform)) == 360
    assert np.histogram(uniform, 4, (-1, 1))[0].min() > 65


@pytest.mark.parametrize("task", ["cartpole_swingup", "reacher_easy", "walker_walk"])
@pytest.mark.parametrize("done", [1, 2, 5])
def test_a_rebuilt_actor_makes_the_same_chunk(task, done):
    experiment = tiny(task=task, actors=1, envs_per_actor=2, action_repeat=100, chunk_steps=4, random_steps=0)
    weights = [first_weights(experiment)] * 6
    *before, expected = collect(experiment, weights, range(done + 1))
    standing = [episodes.Episode(), episodes.Episode()]
    returns = [total for rows in before for total in episodes.advance(standing, rows)]

    [again] = collect(experiment, weights, [done], standing)

    assert chunk.encode(again) == chunk.encode(expected)
    rows = chunk.concatenate(before)
    ended = zip(rows.env[rows.last], rows.episode[rows.last], strict=True)
    sums = [rows.reward[(rows.env == env) & (rows.episode == episode)].sum() for env, episode in ended]
    assert returns == pytest.approx(sums, rel=1e-5)


def test_evaluation_plays_whole_episodes_of_its_own_with_the_mean_action():
    experiment = tiny(action_repeat=200, eval_episodes=12)
    service, weights = ReplayService(MemoryStore(), 1), first_weights(experiment)
    service.publish(3, weights)

    returns, video, _ = Evaluator(experiment, service).evaluate(3)

    env, policy = PixelEnvironment(experiment), Policy(experiment, 1)
    policy.load(weights)
    for episode in (0, 11):
        env.reset(seeding.derive(1, "evaluate", episode, 3))
        total = sum(env.step(policy.act(env.observation)).reward for _ in range(5))
        assert returns[episode] == pytest.approx(total, rel=1e-3)
    assert len(set(returns)) == 12
    assert video.startswith(b"GIF89a")
