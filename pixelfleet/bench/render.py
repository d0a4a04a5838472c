"""Compares the ray caster with MuJoCo's renderer, for speed and for likeness."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pixelfleet.actors import suite
from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.actors.raycast import why_unsupported
from pixelfleet.actors.renderer import Renderer
from pixelfleet.common.errors import UsageError
from pixelfleet.common.policy import Policy
from pixelfleet.common.saved_policy import load_policy
from pixelfleet.common.tasks import default_camera

FAR_OFF = 32  # levels of 255
_IMAGES_PER_EPISODE = 5
_STEPS_PER_IMAGE = 10


class Errors(NamedTuple):
    """How a picture differs from MuJoCo's. Differences are absolute, in levels of 255."""

    mean_error: float
    far_off_percent: float  # of pixels, by more than FAR_OFF in some channel
    body_error: float  # the mean over everything but planes and sky; 0 if nothing else is in sight


def errors(image: np.ndarray, reference: np.ndarray, bodies: np.ndarray) -> Errors:
    """For one picture or a stack of them, with `bodies` from `body_pixels`."""
    difference = np.abs(image.astype(int) - reference)
    far_off = difference.max(axis=-1) > FAR_OFF
    on_bodies = difference[bodies].mean() if bodies.any() else 0.0
    return Errors(float(difference.mean()), float(100 * far_off.mean()), float(on_bodies))


def body_pixels(physics: Any, size: int, camera: int) -> np.ndarray:
    """Where MuJoCo's segmentation sees anything but planes and sky."""
    import mujoco  # Only now, after the actors package has picked its OpenGL backend.

    index, kind = np.moveaxis(physics.render(size, size, camera_id=camera, segmentation=True), -1, 0)
    planes = np.flatnonzero(physics.model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)
    return (index >= 0) & ~((kind == int(mujoco.mjtObj.mjOBJ_GEOM)) & np.isin(index, planes))


def random_states(env: Any, count: int) -> Iterator[None]:
    """Moves the environment through `count` states of short, seeded, random episodes."""
    spec, rng = env.action_spec(), np.random.default_rng(0)
    for index in range(count):
        if index % _IMAGES_PER_EPISODE == 0:
            env.reset()
        action = rng.uniform(spec.minimum, spec.maximum, spec.shape)
        for _ in range(_STEPS_PER_IMAGE):
            env.step(action)
        yield


def trained_states(env: PixelEnvironment, policy: Policy, count: int) -> Iterator[None]:
    """Moves the environment through `count` states, evenly spread over one of the policy's episodes."""
    env.reset(0)
    for _ in range(count):
        for _ in range(max(1, env.episode_steps // count)):
            env.step(policy.act(env.observation))
        yield


def run(
    tasks: Sequence[str] = suite.BENCHMARKING, runs: Sequence[str] = (), size: int = 84, images: int = 20
) -> dict[str, Any]:
    """A row for each task along random rollouts or, if `runs` names run folders, along their policies'."""
    for task in tasks:
        suite.check_task(task)
    rows: list[dict[str, Any]] = []
    for policy in map(load_policy, runs):
        task, pixels = policy.experiment.task, PixelEnvironment(policy.experiment)
        if task not in suite.TASKS or not (renderer := pixels.simulator.renderer):
            raise UsageError(f"this benchmark is for the suite's tasks, and {task} is none")
        rows.append(
            {"task": task, **_measure(renderer.physics, size, renderer.camera, trained_states(pixels, policy, images))}
        )
    for task in () if runs else tasks:
        env = suite.load(task)
        env.reset()
        rows.append({"task": task, **_measure(env.physics, size, default_camera(task), random_states(env, images))})
    speedups = [row["speedup"] for row in rows if "speedup" in row]
    return {"rows": rows} | (
        {"speedup": statistics.geometric_mean(speedups), "lowest": min(speedups)} if speedups else {}
    )


def _measure(physics: Any, size: int, camera: int, states: Iterator[None]) -> dict[str, float | str]:
    try:
        if reason := why_unsupported(physics, camera):
            return {"unsupported": reason}
        ours, stock = (_Timed(Renderer(physics, size, camera, backend).render) for backend in ("raycast", "mujoco"))
        bodies = []
        for _ in states:
            ours.draw()
            stock.draw()
            bodies.append(body_pixels(physics, size, camera))
    finally:
        physics.free()
    likeness = errors(np.stack(ours.images), np.stack(stock.images), np.stack(bodies))
    return {"ours_ms": ours.ms, "mujoco_ms": stock.ms, "speedup": stock.ms / ours.ms, **likeness._asdict()}


class _Timed:
    """Keeps a renderer's pictures and the CPU time of all threads, which is what one core would need."""

    def __init__(self, render: Callable[[], np.ndarray]) -> None:
        render()  # the first picture compiles code or shaders
        self._render = render
        self._seconds: list[float] = []
        self.images: list[np.ndarray] = []

    def draw(self) -> None:
        start = time.process_time()
        image = self._render()
        self._seconds.append(time.process_time() - start)
        self.images.append(image)

    @property
    def ms(self) -> float:
        return 1000 * float(np.mean(self._seconds))
