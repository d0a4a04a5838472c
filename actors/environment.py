"""A suite task as the agent meets it: repeated actions in [-1, 1], and stacks of images."""

import math
from typing import NamedTuple

import numpy as np
from dm_control.rl.control import PhysicsError

from pixelfleet.actors import suite
from pixelfleet.actors.renderer import Renderer
from pixelfleet.common.config import Experiment
from pixelfleet.common.views import Viewer


class Outcome(NamedTuple):
    """A time limit is `last` with discount 1, so targets bootstrap through it. Termination has discount 0."""

    reward: float
    discount: float
    last: bool
    frames: int
    physics_error: bool = False


class PixelEnvironment:
    def __init__(self, experiment: Experiment) -> None:
        self._env = suite.load(experiment.task)
        # The agent sees images only, so the state that dm_control would compute at every frame is never read.
        self._env.task.get_observation = lambda physics: None
        self._action_repeat = experiment.action_repeat
        self.physics = self._env.physics
        size = Viewer(experiment).render_size
        self.renderer = Renderer(self.physics, size, experiment.camera, experiment.renderer)
        bounds = self._env.action_spec()
        self._centre, self._reach = (bounds.maximum + bounds.minimum) / 2, (bounds.maximum - bounds.minimum) / 2
        self.action_size: int = bounds.shape[0]
        self.episode_steps = math.ceil(suite.EPISODE_FRAMES / experiment.action_repeat)
        self.observation = np.zeros((experiment.stack, size, size, 3), np.uint8)

    def reset(self, seed: int) -> None:
        """Starts an episode that depends on the seed alone. Its first image fills the stack."""
        self._env.task.random.seed(divmod(seed, 2**32))
        self._env.reset()
        self.observation = np.stack([self.renderer.render()] * len(self.observation))

    def step(self, action: np.ndarray) -> Outcome:
        control = self._centre + self._reach * action
        reward, discount, frames, last = 0.0, 1.0, 0, False
        # Stepping past the end would silently start the next episode.
        while frames < self._action_repeat and not last:
            try:
                result = self._env.step(control)
            except PhysicsError:
                # The state is lost, so the episode is cut off on its last good image, as by a time limit.
                self.observation = np.concatenate([self.observation[1:], self.observation[-1:]])
                return Outcome(float(reward), 1.0, True, frames + 1, physics_error=True)
            reward += result.reward
            discount *= result.discount
            frames, last = frames + 1, result.last()
        self.observation = np.concatenate([self.observation[1:], self.renderer.render()[None]])
        return Outcome(float(reward), float(discount), last, frames)
