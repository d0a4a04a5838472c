"""Scores a policy with its mean action, on episodes that training never sees."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.actors.film import Film
from pixelfleet.common import seeding
from pixelfleet.common.config import Experiment
from pixelfleet.common.policy import Policy
from pixelfleet.replay_service.service import ReplayService

_ENVS_AT_ONCE = 10
_VIDEO_IMAGES = 150
_VIDEO_SIDE = 192


class Evaluation(NamedTuple):
    returns: list[float]
    video: bytes
    """The first episode as the agent saw it, as a GIF."""
    physics_errors: int


def envs_at_once(experiment: Experiment) -> int:
    return min(experiment.eval_episodes, _ENVS_AT_ONCE)


class Evaluator:
    def __init__(self, experiment: Experiment, service: ReplayService) -> None:
        self._experiment, self._service = experiment, service
        self._envs = [PixelEnvironment(experiment) for _ in range(envs_at_once(experiment))]
        self._policy = Policy(experiment, self._envs[0].action_size)

    def evaluate(self, version: int) -> Evaluation:
        self._policy.load(self._service.weights(version))
        film = Film(self._envs[0].simulator.frame_seconds * self._experiment.action_repeat, _VIDEO_IMAGES)

        def watch(env: PixelEnvironment) -> None:
            if film.is_due():
                film.add(env.observation[-1])

        returns, physics_errors = play(self._policy, self._envs, episode_seeds(self._experiment, version), watch)
        return Evaluation(returns, film.gif(_VIDEO_SIDE), physics_errors)


def episode_seeds(experiment: Experiment, version: int) -> list[int]:
    return [seeding.derive(experiment.seed, "evaluate", number, version) for number in range(experiment.eval_episodes)]


def play(
    policy: Policy, envs: Sequence[PixelEnvironment], seeds: Sequence[int], watch: Callable[[PixelEnvironment], None]
) -> tuple[list[float], int]:
    """Each episode's return, and the number of physics errors. `watch` is called before each step of the first."""
    returns, physics_errors = [0.0] * len(seeds), 0
    for first in range(0, len(seeds), len(envs)):
        running = dict(zip(range(first, len(seeds)), envs, strict=False))
        for episode, env in running.items():
            env.reset(seeds[episode])
        while running:
            if 0 in running:
                watch(running[0])
            actions = policy.act(np.stack([env.observation for env in running.values()]))
            for (episode, env), action in zip([*running.items()], actions, strict=True):
                outcome = env.step(action)
                returns[episode] += outcome.reward
                physics_errors += outcome.physics_error
                if outcome.last:
                    del running[episode]
    return returns, physics_errors
