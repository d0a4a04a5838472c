"""Changes how a scene looks, and nothing of its physics. Each episode's change derives from its seed."""

from collections.abc import Callable, Iterator
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.common import seeding
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError

Changes = Iterator[tuple[np.ndarray, np.ndarray]]
"""Arrays of the model, and their new values."""


def _colors(model: Any, data: Any, random: np.random.Generator) -> Changes:
    # A geom with a material shows that only while its own colour is the default.
    for rgba, changes in ((model.mat_rgba, True), (model.geom_rgba, model.geom_matid[:, None] < 0)):
        yield rgba[:, :3], (rgba[:, :3] + changes * random.uniform(-0.3, 0.3, (len(rgba), 3))).clip(0, 1)


def _camera(model: Any, data: Any, random: np.random.Generator) -> Changes:
    distance = np.linalg.norm(data.cam_xpos - data.subtree_com[0], axis=1, keepdims=True)
    move, turn = distance * random.uniform(-0.1, 0.1, 3), _turn(random, degrees=5)
    # A fixed camera reads the first of each kind, and a tracking one the others.
    for position in (model.cam_pos, model.cam_pos0, model.cam_poscom0):
        yield position, position + move
    yield model.cam_quat, (Rotation.from_quat(model.cam_quat, scalar_first=True) * turn).as_quat(scalar_first=True)
    yield model.cam_mat0, (model.cam_mat0.reshape(-1, 3, 3) @ turn.as_matrix()).reshape(-1, 9)


def _light(model: Any, data: Any, random: np.random.Generator) -> Changes:
    turn, gain = _turn(random, degrees=30), random.uniform(0.5, 1.5) * random.uniform(0.8, 1.2, 3)
    for direction in (model.light_dir, model.light_dir0):
        yield direction, direction @ turn.as_matrix().T
    for color in (model.light_diffuse, model.light_ambient, model.vis.headlight.diffuse, model.vis.headlight.ambient):
        yield color, color * gain


def _turn(random: np.random.Generator, degrees: float) -> Rotation:
    return Rotation.from_rotvec(random.uniform(-degrees, degrees, 3), degrees=True)


PERTURBATIONS: dict[str, Callable[[Any, Any, np.random.Generator], Changes]] = {
    "colors": _colors,
    "camera": _camera,
    "light": _light,
}


class PerturbedEnvironment(PixelEnvironment):
    def __init__(self, experiment: Experiment, kind: str) -> None:
        super().__init__(experiment)
        if not self.simulator.renderer:
            raise UsageError(f"{experiment.task} brings its own images, so its scene cannot be perturbed")
        self._perturb = PERTURBATIONS[kind]
        self._originals: list[tuple[np.ndarray, np.ndarray]] = []

    def _start(self, seed: int) -> None:
        while self._originals:
            np.copyto(*self._originals.pop())
        super()._start(seed)
        model, data = self.simulator.env.physics.model.ptr, self.simulator.env.physics.data.ptr
        for array, values in self._perturb(model, data, seeding.generator(seed, "perturb")):
            self._originals.append((array, array.copy()))
            array[:] = values
        mujoco.mj_camlight(model, data)
