"""Scores a policy version with its mean action, on episodes that training never sees."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from pixelfleet.actors.environment import Outcome, PixelEnvironment
from pixelfleet.common import seeding
from pixelfleet.common.config import Experiment
from pixelfleet.common.policy import Policy
from pixelfleet.replay_service.service import ReplayService

ENVS_AT_ONCE = 10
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
        self._envs = [PixelEnvironment(experiment) for _ in range(min(experiment.eval_episodes, ENVS_AT_ONCE))]
        self._policy = Policy(experiment, self._envs[0].action_size)

    def evaluate(self, version: int) -> Evaluation:
        self._policy.load(self._service.weights(version))
        numbers = range(self._experiment.eval_episodes)
        seeds = [seeding.derive(self._experiment.seed, "evaluate", number, version) for number in numbers]
        played = [self._play(seeds[first : first + len(self._envs)]) for first in numbers[:: len(self._envs)]]
        episodes = [outcomes for batch, _ in played for outcomes in batch]
        return Evaluation(
            returns=[sum(outcome.reward for outcome in outcomes) for outcomes in episodes],
            video=_gif(played[0][1]),
            physics_errors=sum(outcomes[-1].physics_error for outcomes in episodes),
        )

    def _play(self, seeds: list[int]) -> tuple[list[list[Outcome]], list[np.ndarray]]:
        """Each episode's outcomes, and the first episode's images."""
        for env, seed in zip(self._envs, seeds, strict=False):
            env.reset(seed)
        episodes: list[list[Outcome]] = [[] for _ in seeds]
        film = []
        while running := [index for index, outcomes in enumerate(episodes) if not (outcomes and outcomes[-1].last)]:
            observations = np.stack([self._envs[index].observation for index in running])
            if running[0] == 0:
                film.append(observations[0, -1].copy())
            for index, action in zip(running, self._policy.act(observations), strict=True):
                episodes[index].append(self._envs[index].step(action))
        return episodes, film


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
