"""A counting environment goes through real actors, the chunk format and the ring, and is read back by brute force."""

import itertools
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from support import ACTIONS, tiny

from pixelfleet.actors.actor import Actor
from pixelfleet.actors.environment import Outcome
from pixelfleet.common import presets
from pixelfleet.common.schedule import Schedule
from pixelfleet.learner.learner import Learner
from pixelfleet.learner.ring import Ring, RingSize, stage
from pixelfleet.replay_service.episodes import Episode
from pixelfleet.replay_service.service import MemoryStore, ReplayService

CPU = torch.device("cpu")
NO_ACTION = [0.0] * ACTIONS


class CountingEnvironment:
    """Every image shows a number of its own. Episodes have uneven lengths, and half of them truly terminate."""

    action_size = ACTIONS

    def __init__(self, experiment, numbers, lengths):
        self.stack, self.side, self.numbers, self.lengths = experiment.stack, experiment.image_size, numbers, lengths
        self.steps = []

    def reset(self, seed):
        self.random = np.random.default_rng(seed)
        self.left = self.random.integers(*self.lengths, endpoint=True)
        self.show([next(self.numbers)] * self.stack)

    def show(self, shown):
        self.shown = shown
        self.observation = np.zeros((self.stack, self.side, self.side, 3), np.uint8)
        self.observation[..., :2] = np.array([divmod(number, 256) for number in shown])[:, None, None]

    def step(self, action):
        before, self.left = self.shown, self.left - 1
        self.show([*before[1:], next(self.numbers)])
        terminated = self.left == 0 and self.random.random() < 0.5
        outcome = Outcome(self.random.random(), 0.0 if terminated else 1.0, bool(self.left == 0), 1)
        self.steps.append((before, action.tolist(), outcome, self.shown))
        return outcome

    def read(self, tick, n_step, gamma):
        stack = self.steps[tick][0]
        action_from = {before[-1]: action for before, action, _, _ in self.steps}
        past = [action_from[old] if old != new else NO_ACTION for old, new in itertools.pairwise(stack)]
        total, weight, actions = 0.0, 1.0, [NO_ACTION] * n_step
        for ahead in range(n_step):
            _, actions[ahead], outcome, next_stack = self.steps[tick + ahead]
            total += weight * outcome.reward
            weight *= gamma * outcome.discount
            if outcome.last:
                break
        total, weight = pytest.approx(total, rel=1e-5), pytest.approx(weight, rel=1e-5)
        return stack, actions[0], total, weight, next_stack, np.ravel(past).tolist(), np.ravel(actions[1:]).tolist()


def counting_rounds(experiment, lengths, count):
    """The environments, and the rounds that they made."""
    service, envs, numbers = ReplayService(MemoryStore(), experiment.actors), [], itertools.count()

    def make(_):
        envs.append(CountingEnvironment(experiment, numbers, lengths))
        return envs[-1]

    with mock.patch("pixelfleet.actors.actor.PixelEnvironment", make):
        actors = [Actor(experiment, service, i, [Episode()] * experiment.envs) for i in range(experiment.actors)]
    weights = Learner(experiment, ACTIONS, lengths[0], CPU).weights()
    for round_ in range(count):
        service.publish(round_, weights)
        for actor in reversed(actors):
            actor.collect(round_)
    return envs, [service.take_round(round_) for round_ in range(count)]


def read_back(images, batch):
    numbers = images[:, 0, 0, 0].long() * 256 + images[:, 0, 0, 1]
    columns = batch._replace(stack=numbers[batch.stack], next_stack=numbers[batch.next_stack])
    return list(zip(*(column.tolist() for column in columns), strict=True))


def everything_in(ring):
    return read_back(ring.images, ring.sample(torch.tensor(ring.sampleable, dtype=torch.int64)))


@given(
    actors=st.integers(1, 3),
    envs_per_actor=st.integers(1, 2),
    chunk_steps=st.integers(1, 5),
    stack=st.integers(1, 4),
    n_step=st.integers(1, 5),
    shortest=st.integers(1, 7),
    planned_extra=st.sampled_from([0, 20]),
)
@example(actors=2, envs_per_actor=1, chunk_steps=4, stack=3, n_step=3, shortest=5, planned_extra=0)
def test_stacks_returns_and_actions_equal_a_brute_force_reading(shortest, planned_extra, **settings):
    envs_in_all = settings["actors"] * settings["envs_per_actor"]
    experiment = tiny(replay_steps=12 * envs_in_all, random_steps=10**6, discount=0.9, **settings)
    envs, rounds = counting_rounds(experiment, (shortest, shortest + 3), 40 // experiment.chunk_steps)
    size = RingSize.of(experiment, shortest + planned_extra)
    ring = Ring(experiment, ACTIONS, size, CPU)

    for count, rows in enumerate(rounds, start=1):
        ring.add(rows)
        places = [divmod(step, envs_in_all) for step in ring.sampleable]
        assert everything_in(ring) == [envs[env].read(tick, experiment.n_step, 0.9) for tick, env in places]
        ticks = count * experiment.chunk_steps
        assert ring.sampleable.stop == (ticks - experiment.n_step + 1) * envs_in_all
        if not planned_extra:
            assert ring.sampleable.start <= max(0, ticks - 12) * envs_in_all, "the window is under its capacity"
    assert sum(len(rows.image) for rows in rounds) > len(ring.images), "the ring never wrapped"

    rebuilt = Ring(experiment, ACTIONS, size, CPU)
    for round_ in Schedule(experiment).held_before(len(rounds)):
        rebuilt.add(rounds[round_])
    assert rebuilt.sampleable == ring.sampleable
    assert everything_in(rebuilt) == everything_in(ring)


def test_a_batch_staged_from_host_memory_shows_the_same_steps():
    experiment = tiny(random_steps=10**6, n_step=3, replay_steps=200)
    ring = Ring(experiment, ACTIONS, RingSize.of(experiment, 4), CPU)
    ring.add(counting_rounds(experiment, (4, 9), 1)[1][0])
    batch = ring.sample(torch.tensor([3, 50, 17, 3]))

    images, staged = stage(ring.images, batch, pin_memory=False)

    assert len(images) == 4 * 2 * 3
    assert read_back(images, staged) == read_back(ring.images, batch)


@pytest.mark.parametrize(("frames", "steps"), [(100_000, 12_500), (10**7, 100_000)])
def test_ring_is_as_large_as_the_window_or_the_run(frames, steps):
    slots = RingSize.of(presets.expand({"preset": "drq", "frames": frames}), 125).image_shape[0]

    images = steps * 126 / 125  # An episode has one image more than steps.
    assert images <= slots <= 1.05 * images
