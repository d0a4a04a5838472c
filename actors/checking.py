"""Tries a task before training on it."""

import math
import zlib
from typing import NamedTuple

import numpy as np

from pixelfleet.actors import reference
from pixelfleet.actors.environment import Outcome, PixelEnvironment
from pixelfleet.common import seeding, user_code
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import RunError, UsageError
from pixelfleet.common.policy import Interface

_EPISODES, _STEPS_PER_EPISODE = 3, 40
# Rewards of a step in the suite, which `compact` was made for.
_USUAL_REWARDS = (0.5, 8)


class Findings(NamedTuple):
    interface: Interface
    episode_steps: int
    renderer: str
    reference: np.ndarray | None
    """None if an episode cannot be played again from its seed and actions."""
    reward_scale: float = 1.0
    """A power of two that brings the rewards seen to the usual size."""


def examine(experiment: Experiment) -> Findings:
    task = experiment.task
    if not user_code.is_path(task):
        return _describe(PixelEnvironment(experiment))
    with user_code.blamed(f"{task} fails"):
        try:
            env, twin = PixelEnvironment(experiment), PixelEnvironment(experiment)
            if (limit := env.simulator.time_limit or 0) > experiment.max_episode_frames:
                raise UsageError(f"episodes of {task} last up to {limit:,} frames; raise --max-episode-frames to that")
            played = [_play(env, episode) for episode in range(_EPISODES)]
            # In another order, as an episode must not depend on those before it.
            again = [_play(twin, episode) for episode in reversed(range(_EPISODES))][::-1]
        except RunError as error:
            raise UsageError(str(error)) from None
        findings = _describe(env)
    steps = [step for episode in played for step in episode]
    if len({checksum for _, checksum in steps}) == 1 and np.ptp(env.observation, (0, 1, 2)).max() == 0:
        raise UsageError(f"every image of {task} is blank")
    largest = max(abs(outcome.reward) for outcome, _ in steps)
    is_usual = largest == 0 or _USUAL_REWARDS[0] <= largest <= _USUAL_REWARDS[1]
    return findings._replace(
        reference=findings.reference if played == again else None,
        reward_scale=1.0 if is_usual else 2.0 ** min(10, -math.floor(math.log2(largest))),
    )


def _describe(env: PixelEnvironment) -> Findings:
    picture, simulator = reference.picture(env), env.simulator
    interface = Interface(
        image_shape=simulator.image().shape, action_low=simulator.low.tolist(), action_high=simulator.high.tolist()
    )
    return Findings(interface, env.episode_steps, env.backend, picture)


def _play(env: PixelEnvironment, episode: int) -> list[tuple[Outcome, int]]:
    """Each step's outcome, and a checksum of its observation."""
    env.reset(seeding.derive(0, "examine", episode))
    steps: list[tuple[Outcome, int]] = []
    for action in seeding.generator(0, "examine", episode).uniform(-1, 1, (_STEPS_PER_EPISODE, env.action_size)):
        steps.append((env.step(action), zlib.crc32(env.observation.tobytes())))
        if steps[-1][0].last:
            break
    return steps
