"""An actor: several environments, one batched policy call per step, one chunk per round."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from pixelfleet.actors.environment import Outcome, PixelEnvironment
from pixelfleet.common import seeding
from pixelfleet.common.config import Experiment
from pixelfleet.common.policy import Policy
from pixelfleet.common.schedule import Schedule
from pixelfleet.replay_service.chunk import Chunk
from pixelfleet.replay_service.episodes import Episode, checksum
from pixelfleet.replay_service.service import ReplayService

_START = Outcome(reward=0.0, discount=1.0, last=False, frames=0)


class _Lane:
    """One environment through its episodes, and the rows it has made since the last chunk."""

    def __init__(self, experiment: Experiment, index: int, episode: Episode) -> None:
        self.index, self.env = index, PixelEnvironment(experiment)
        self.rows: list[dict[str, Any]] = []
        self._seed, self._episode, self._step = experiment.seed, episode.index, 0
        if episode.actions and not self._rebuild(episode):
            self._episode, self._step = episode.index + 1, 0
        self.rows.clear()

    def _rebuild(self, episode: Episode) -> bool:
        """Whether the recorded actions led to where the episode stood."""
        total_reward = 0.0
        for action in episode.actions:
            self.observe()
            self.step(np.array(action, np.float32))
            if self._episode != episode.index:
                return False
            total_reward += float(np.float32(self.rows[-1]["reward"]))
            self.rows.clear()
        return (total_reward, checksum(self.env.observation[-1])) == (episode.total_reward, episode.image_checksum)

    def observe(self) -> np.ndarray:
        """Call once before each step; it starts an episode if one is due."""
        if self._step == 0:
            self.env.reset(seeding.derive(self._seed, "episode", self.index, self._episode))
            self._record(np.zeros(self.env.action_size, np.float32), _START)
        return self.env.observation

    def step(self, action: np.ndarray) -> None:
        outcome = self.env.step(action)
        self._step += 1
        self._record(action, outcome)
        if outcome.last:
            self._episode, self._step = self._episode + 1, 0

    def _record(self, action: np.ndarray, outcome: Outcome) -> None:
        place = {"env": self.index, "episode": self._episode, "step": self._step}
        self.rows.append({**place, **outcome._asdict(), "action": action, "image": self.env.observation[-1]})


class Actor:
    def __init__(self, experiment: Experiment, service: ReplayService, index: int, episodes: Sequence[Episode]) -> None:
        """`episodes` says where each of the run's environments stands; this actor takes up its own."""
        self._experiment, self._service, self._index = experiment, service, index
        self._schedule = Schedule(experiment)
        first = index * experiment.envs_per_actor
        self._lanes = [_Lane(experiment, env, episodes[env]) for env in range(first, first + experiment.envs_per_actor)]
        self._policy = Policy(experiment, self._lanes[0].env.action_size)

    def collect(self, round_: int) -> float:
        """Pushes the round's chunk, and gives the seconds that took. Rounds must come in order."""
        started = time.perf_counter()
        experiment = self._experiment
        version = self._schedule.version_for(round_)
        self._policy.load(self._service.weights(version))
        random = seeding.generator(experiment.seed, "explore", self._index, round_)
        for tick in range(experiment.chunk_steps):
            actions = self._choose(self._schedule.steps_before(round_) + tick * experiment.envs, random)
            for lane, action in zip(self._lanes, actions, strict=True):
                lane.step(action)
        self._service.push(self._take_chunk(round_, version))
        return time.perf_counter() - started

    def _choose(self, steps_so_far: int, random: np.random.Generator) -> np.ndarray:
        observations = np.stack([lane.observe() for lane in self._lanes])
        shape = (len(self._lanes), self._policy.action_size)
        if steps_so_far < self._experiment.random_steps:
            return random.uniform(-1, 1, shape).astype(np.float32)
        noise = random.standard_normal(shape, np.float32)
        return self._policy.explore(observations, noise, self._schedule.noise_scale(steps_so_far))

    def _take_chunk(self, round_: int, version: int) -> Chunk:
        name = {"round": round_, "actor": self._index, "policy_version": version}
        rows = [row | name for lane in self._lanes for row in lane.rows]
        for lane in self._lanes:
            lane.rows.clear()
        return Chunk(*(np.array([row[column] for row in rows]) for column in Chunk._fields))
