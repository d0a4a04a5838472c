"""Our pixel environment for other libraries."""

from typing import Any

import gymnasium
import numpy as np

from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.common import presets
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError


class GymEnvironment(gymnasium.Env):
    """Observations are uint8 (3 * stack, size, size), oldest image first. Actions are in [-1, 1]."""

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012 - Gymnasium reads it from the class

    def __init__(self, experiment: Experiment, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UsageError(f'render_mode must be "rgb_array" or None, not {render_mode!r}')
        self._env, self.render_mode = PixelEnvironment(experiment), render_mode
        stack, side, *_ = self._env.observation.shape
        self.observation_space = gymnasium.spaces.Box(0, 255, (3 * stack, side, side), np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, (self._env.action_size,), np.float32)
        self.metadata = self.metadata | {
            "render_fps": 1 / (self._env.simulator.frame_seconds * experiment.action_repeat)
        }
        self._stack: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._env.reset(int(self.np_random.integers(2**63)))
        self._stack = np.concatenate(self._env.observation.transpose(0, 3, 1, 2).copy())
        return self._stack.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        if self._stack is None:
            raise gymnasium.error.ResetNeeded("call reset before the first step, and after an episode's end")
        outcome = self._env.step(action)
        self._stack[:-3], self._stack[-3:] = self._stack[3:], self._env.observation[-1].transpose(2, 0, 1)
        observation, terminated = self._stack.copy(), outcome.last and outcome.discount == 0
        if outcome.last:
            self._stack = None
        facts = {"frames": outcome.frames, "physics_error": outcome.physics_error}
        return observation, outcome.reward, terminated, outcome.last and not terminated, facts

    def render(self) -> Any:
        return self._env.observation[-1].copy() if self.render_mode else None


def make_env(task: str | Experiment, render_mode: str | None = None, **settings: Any) -> gymnasium.Env:
    """Takes the settings of `train`, by default DrQ's. `make_env(policy.experiment)` suits a loaded policy."""
    named = task.model_dump() if isinstance(task, Experiment) else {"task": task}
    experiment = presets.expand(named | settings)
    env = GymEnvironment(experiment, render_mode)
    # With this, `gymnasium.make(env.spec)` makes another.
    arguments = {"experiment": experiment, "render_mode": render_mode}
    env.spec = gymnasium.envs.registration.EnvSpec("pixelfleet/Pixels", f"{__name__}:GymEnvironment", kwargs=arguments)
    return env
