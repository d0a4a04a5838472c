"""Users' environments, sound and faulty."""

import dm_env
import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Counter(gymnasium.Env):
    """Episodes of 1 to 5 frames, whose image shows the frames left. Those of an odd length truly end."""

    def __init__(self, observation_space=None, action_space=None, reward=None):
        self.observation_space = observation_space or Box(0, 255, (9, 30), np.uint8)
        self.action_space = action_space or Box(np.float32([2, -100]), np.float32([3, 0.1]))
        self._reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length = self.left = int(self.np_random.integers(1, 6))
        return self._observe(self.observation_space), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.left -= 1
        ended, is_odd = self.left == 0, self.length % 2 == 1
        return (
            self._observe(self.observation_space),
            self._reward or action[0],
            ended and is_odd,
            ended and not is_odd,
            {},
        )

    def _observe(self, space):
        if isinstance(space, Dict):
            return {key: self._observe(part) for key, part in space.items()}
        return (space.high * (self.left / 5)).astype(space.dtype)


class Unseeded(Counter):
    episodes = 0

    def reset(self, *, seed=None, options=None):
        Unseeded.episodes += 1
        self.length = self.left = 5
        return self._observe(self.observation_space), {}

    def _observe(self, space):
        return np.full(space.shape, self.episodes % 200 + self.left, np.uint8)


class Blank(Counter):
    def _observe(self, space):
        return np.zeros(space.shape, np.uint8)


class Drawn(dm_env.Environment):
    def __init__(self, seed):
        self._shade = seed % 200

    def reset(self):
        return dm_env.restart(0.0)

    def step(self, action):
        return dm_env.termination(action[0], 0.0)

    def render(self):
        return np.full((16, 12, 4), self._shade, np.uint8)

    def observation_spec(self):
        return dm_env.specs.Array((), float)

    def action_spec(self):
        return dm_env.specs.BoundedArray((1,), float, 0, 4)


def two_cameras():
    return Counter(Dict(a=Box(0, 1, (3, 10, 12)), speed=Box(0, 1, (2,)), wrist=Box(0, 255, (8, 8, 3), np.uint8)))


def discrete():
    return Counter(action_space=Discrete(3))


def unbounded():
    return Counter(action_space=Box(-np.inf, np.inf, (2,)))


def blind():
    return Counter(Box(0, 1, (4,)))


def not_finite():
    return Counter(reward=np.nan)


def broken():
    return 1 / 0
