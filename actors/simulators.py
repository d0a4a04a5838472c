"""Gymnasium and dm_env environments behind one interface, a frame at a time."""

import inspect
from collections.abc import Callable
from typing import Any

import dm_env
import gymnasium
import numpy as np

from pixelfleet.actors import image_sources, suite
from pixelfleet.actors.renderer import Renderer
from pixelfleet.common import user_code
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError

_USUAL_FRAME_SECONDS = 0.05


class Simulator:
    renderer: Renderer | None = None
    """None if the environment brings its own images."""
    observed: image_sources.ObservedImage | None = None
    frame_seconds = _USUAL_FRAME_SECONDS
    time_limit: int | None = None
    """In frames, if the environment declares one."""

    def __init__(self, env: Any, actions: Any) -> None:
        self.env, self._actions = env, actions
        if not np.issubdtype(getattr(actions, "dtype", None) or object, np.floating):
            raise UsageError(f"actions must be continuous, in one array; discrete or nested ones are not: {actions}")
        self.low, self.high = image_sources.bounds(actions)
        if not np.isfinite([self.low, self.high]).all():
            raise UsageError(f"actions need finite bounds, and these have none: {actions}")

    def reset(self, seed: int) -> None:
        raise NotImplementedError

    def step(self, control: np.ndarray) -> tuple[float, float, bool]:
        """The reward, the discount, and whether the episode has ended."""
        raise NotImplementedError

    def image(self) -> np.ndarray:
        """uint8 (height, width, 1 or 3) of the current state."""
        raise NotImplementedError

    def prepare(self, control: np.ndarray) -> np.ndarray:
        """In the environment's shape and type. Rounding must not carry it past a bound."""
        return control.clip(self.low, self.high).astype(self._actions.dtype).reshape(self._actions.shape)


class _Gymnasium(Simulator):
    def __init__(self, env: gymnasium.Env, experiment: Experiment) -> None:
        super().__init__(env, env.action_space)
        self.observed = image_sources.find(env.observation_space, experiment.camera)
        if not self.observed and env.render_mode != "rgb_array":
            raise UsageError(
                f'there is no image: the observation is {env.observation_space}, and render_mode is not "rgb_array"'
            )
        self.frame_seconds = 1 / (env.metadata.get("render_fps") or 1 / _USUAL_FRAME_SECONDS)
        self.time_limit = env.spec.max_episode_steps if env.spec else None

    def reset(self, seed: int) -> None:
        # Many environments hand it to a generator that takes only 32 bits.
        self._observation, _ = self.env.reset(seed=seed % 2**31)

    def step(self, control: np.ndarray) -> tuple[float, float, bool]:
        self._observation, reward, terminated, truncated, _ = self.env.step(control)
        return np.asarray(reward).item(), float(not terminated), bool(terminated or truncated)

    def image(self) -> np.ndarray:
        if self.observed:
            return self.observed.read(self._observation)
        return image_sources.as_image(np.asarray(self.env.render()))


class _DmEnv(Simulator):
    """Draws with our renderer if the observation has no image and there is MuJoCo physics."""

    def __init__(self, env: Any, experiment: Experiment, size: int, remake: Callable[..., Any] | None = None) -> None:
        suite.hide_numpys_warning()
        super().__init__(env, env.action_spec())
        self._experiment, self._size, self._remake = experiment, size, remake
        is_own = user_code.is_path(experiment.task)
        self.observed = image_sources.find(env.observation_spec(), experiment.camera) if is_own else None
        if hasattr(env, "control_timestep"):
            self.frame_seconds = env.control_timestep()
        if not self.observed and hasattr(env, "physics"):
            self._make_renderer()
        elif not self.observed and not hasattr(env, "render"):
            raise UsageError("there is no image in the observation, and neither MuJoCo physics nor a render method")

    def reset(self, seed: int) -> None:
        is_composer = hasattr(self.env, "random_state")
        random = self.env.random_state if is_composer else getattr(getattr(self.env, "task", None), "random", None)
        if isinstance(random, np.random.RandomState):
            random.seed(divmod(seed, 2**32))
        elif self._remake:
            self.env.close()
            self.env = self._remake(seed=seed % 2**31)
        self._observation = self.env.reset().observation
        if self.renderer and (is_composer or self.env.physics is not self.renderer.physics):
            self._make_renderer()  # Composer compiles new physics for each episode.

    def step(self, control: np.ndarray) -> tuple[float, float, bool]:
        result = self.env.step(control)
        self._observation = result.observation
        return result.reward, result.discount, result.last()

    def image(self) -> np.ndarray:
        if self.renderer:
            return self.renderer.render()
        if self.observed:
            return self.observed.read(self._observation)
        return image_sources.as_image(np.asarray(self.env.render()))

    def _make_renderer(self) -> None:
        self.renderer = Renderer(self.env.physics, self._size, self._experiment.camera, self._experiment.renderer)


def load(experiment: Experiment, size: int) -> Simulator:
    task = experiment.task
    if not user_code.is_path(task):
        return _DmEnv(suite.load_blind(task), experiment, size)
    is_registered = task.startswith("gym:")
    make = None if is_registered else user_code.load(task)
    takes_seed = make is not None and "seed" in inspect.signature(make).parameters
    env = (
        make(**{"seed": 0} if takes_seed else {}) if make else _registered(task.removeprefix("gym:"), experiment.camera)
    )
    if isinstance(env, gymnasium.Env):
        simulator: Simulator = _Gymnasium(env, experiment)
    elif isinstance(env, dm_env.Environment):
        simulator = _DmEnv(env, experiment, size, make if takes_seed else None)
    else:
        raise UsageError(f"{task} gave {type(env).__name__}, which is neither a Gymnasium nor a dm_env environment")
    if not simulator.renderer and experiment.renderer not in ("auto", "own"):
        raise UsageError(f"{task} brings its own images, so renderer {experiment.renderer} cannot draw it")
    if experiment.camera and not (simulator.renderer or is_registered or simulator.observed):
        raise UsageError(f"{task} draws through its render method, so its factory must choose the camera")
    return simulator


def _registered(name: str, camera: int | str) -> gymnasium.Env:
    user_code.look_in_working_folder()  # The name may be module:ID.
    env = gymnasium.make(name)
    if image_sources.find(env.observation_space, camera) or "rgb_array" not in env.metadata.get("render_modes", ()):
        return env
    env.close()
    # As Gymnasium's MuJoCo environments take it.
    chosen: dict[str, Any] = {"camera_name" if isinstance(camera, str) else "camera_id": camera} if camera else {}
    return gymnasium.make(name, render_mode="rgb_array", **chosen)
