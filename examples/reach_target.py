"""An environment of your own: steer a dot to a target. From this folder:

pixelfleet train --task reach_target:make --frames 10k
"""

import gymnasium
import numpy as np

HEIGHT, WIDTH = 60, 80


class ReachTarget(gymnasium.Env):
    """Each step costs the distance that is left, and reaching the target ends the episode."""

    observation_space = gymnasium.spaces.Box(0, 255, (HEIGHT, WIDTH), np.uint8)
    action_space = gymnasium.spaces.Box(-5, 5, (2,))

    def reset(self, *, seed=None, options=None):
        # Drawing only from `np_random` lets a crashed run rebuild an episode from its seed.
        super().reset(seed=seed)
        self.dot, self.target = self.np_random.uniform(0, (HEIGHT, WIDTH), (2, 2))
        return self._draw(), {}

    def step(self, action):
        self.dot = np.clip(self.dot + action, 0, (HEIGHT, WIDTH))
        distance = np.linalg.norm(self.dot - self.target)
        return self._draw(), -distance / WIDTH, bool(distance < 6), False, {}

    def _draw(self):
        rows, columns = np.ogrid[:HEIGHT, :WIDTH]
        image = np.full((HEIGHT, WIDTH), 100, np.uint8)
        for (row, column), shade in ((self.target, 0), (self.dot, 255)):
            image[np.hypot(rows - row, columns - column) < 6] = shade
        return image


def make():
    return gymnasium.wrappers.TimeLimit(ReachTarget(), max_episode_steps=40)
