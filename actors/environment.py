"""A task as the agent meets it: repeated actions in [-1, 1], and stacks of square images."""

import math
from typing import NamedTuple

import numpy as np
import torch
from dm_control.rl.control import PhysicsError

from pixelfleet.actors import simulators, suite
from pixelfleet.common import resizing
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import RunError
from pixelfleet.common.views import Viewer

# Rewards are stored in float32.
_LARGEST_REWARD = 1e38


class Outcome(NamedTuple):
    """A time limit is `last` with discount 1, so targets bootstrap through it. Termination has discount 0."""

    reward: float
    discount: float
    last: bool
    frames: int
    physics_error: bool = False


class PixelEnvironment:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._size = experiment, Viewer(experiment).render_size
        self.simulator = simulator = simulators.load(experiment, self._size)
        self._centre, self._reach = (simulator.high + simulator.low) / 2, (simulator.high - simulator.low) / 2
        self.action_size = len(self._centre)
        fewest_frames = (
            min(suite.EPISODE_FRAMES, experiment.max_episode_frames) if experiment.task in suite.TASKS else 1
        )
        self.episode_steps = math.ceil(fewest_frames / experiment.action_repeat)
        """The fewest that an episode can have, but for a physics error."""
        self.observation = np.zeros((experiment.stack, self._size, self._size, 3), np.uint8)
        self._frames_left = 0

    @property
    def backend(self) -> str:
        return self.simulator.renderer.backend if self.simulator.renderer else "own"

    def reset(self, seed: int) -> None:
        """Starts an episode that depends on the seed alone. Its first image fills the stack."""
        self._start(seed)
        self._frames_left = self._experiment.max_episode_frames
        self.observation = np.stack([self._image()] * len(self.observation))

    def step(self, action: np.ndarray) -> Outcome:
        control = self.simulator.prepare(self._centre + self._reach * action)
        reward, discount, frames, last = 0.0, 1.0, 0, False
        # Stepping past the end would silently start the next episode.
        while frames < self._experiment.action_repeat and not last:
            try:
                frame_reward, frame_discount, last = self.simulator.step(control)
            except PhysicsError:
                # The state is lost, so the episode is cut off on its last good image, as by a time limit.
                self.observation = np.concatenate([self.observation[1:], self.observation[-1:]])
                return Outcome(float(reward), 1.0, True, frames + 1, physics_error=True)
            reward += frame_reward
            discount *= frame_discount
            frames, self._frames_left = frames + 1, self._frames_left - 1
            last = last or self._frames_left == 0
        if not abs(reward) < _LARGEST_REWARD:
            raise RunError(f"{self._experiment.task} gave a reward that is not finite: {reward}")
        self.observation = np.concatenate([self.observation[1:], self._image()[None]])
        return Outcome(float(reward), float(discount), last, frames)

    def _start(self, seed: int) -> None:
        self.simulator.reset(seed)

    def _image(self) -> np.ndarray:
        image = self.simulator.image()
        if image.shape == self.observation.shape[1:]:
            return image
        return resizing.to_square_rgb(torch.from_numpy(image.copy()), self._size).numpy()
