"""Scores a policy version with its mean action, on episodes that training never sees."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.common import seeding
from pixelfleet.common.config import Experiment
from pixelfleet.common.policy import Policy
from pixelfleet.replay_service.service import ReplayService

_ENVS_AT_ONCE = 10
_VIDEO_IMAGES = 125
_VIDEO_SIDE = 192


class Evaluation(NamedTuple):
    returns: list[float]
    video: bytes
    """The first episode as the agent saw it, as a GIF."""
    physics_errors: int


class Evaluator:
    def __init__(self, experiment: Experiment, service: ReplayService) -> None:
        self._experiment, self._service = experiment, service
        self._envs = [PixelEnvironment(experiment) for _ in range(min(experiment.eval_episodes, _ENVS_AT_ONCE))]
        self._policy = Policy(experiment, self._envs[0].action_size)

    def evaluate(self, version: int) -> Evaluation:
        self._policy.load(self._service.weights(version))
        self._physics_errors = 0
        episodes = range(self._experiment.eval_episodes)
        seeds = [seeding.derive(self._experiment.seed, "evaluate", episode, version) for episode in episodes]
        played = [self._play(seeds[first : first + len(self._envs)]) for first in episodes[:: len(self._envs)]]
        return Evaluation(
            [total for returns, _ in played for total in returns], _gif(played[0][1]), self._physics_errors
        )

    def _play(self, seeds: list[int]) -> tuple[list[float], list[np.ndarray]]:
        for env, seed in zip(self._envs, seeds, strict=False):
            env.reset(seed)
        returns, film = [0.0] * len(seeds), []
        running = list(range(len(seeds)))
        while running:
            observations = np.stack([self._envs[index].observation for index in running])
            if running[0] == 0:
                film.append(observations[0, -1].copy())
            for index, action in zip(running.copy(), self._policy.act(observations), strict=True):
                outcome = self._envs[index].step(action)
                returns[index] += outcome.reward
                self._physics_errors += outcome.physics_error
                if outcome.last:
                    running.remove(index)
        return returns, film


def _gif(film: list[np.ndarray]) -> bytes:
    film = film[:: max(1, len(film) // _VIDEO_IMAGES)]
    # One palette for the whole film, so that its colours do not flicker.
    palette = Image.fromarray(np.concatenate(film[::10])).quantize()
    side = len(film[0]) * max(1, _VIDEO_SIDE // len(film[0]))
    first, *rest = (
        Image.fromarray(image).quantize(palette=palette, dither=Image.Dither.NONE).resize((side, side))
        for image in film
    )
    file = io.BytesIO()
    first.save(file, "GIF", save_all=True, append_images=rest, duration=80, loop=0, optimize=False)
    return file.getvalue()
