"""Draws a scene with our ray caster where it can, and with MuJoCo's renderer where it cannot."""

from typing import Any

import numpy as np

from pixelfleet.actors import raycast
from pixelfleet.common.errors import UsageError, unknown

_BACKENDS = ("auto", "raycast", "mujoco")


class Renderer:
    """`backend` says afterwards which of the two draws."""

    def __init__(self, physics: Any, size: int = 84, camera: int = 0, backend: str = "auto") -> None:
        if backend not in _BACKENDS:
            raise unknown("renderer", backend, _BACKENDS)
        if not 0 <= camera < physics.model.ncam:
            raise UsageError(f"camera {camera} is not there: the model has {physics.model.ncam}, counted from 0")
        obstacle = None if backend == "mujoco" else raycast.why_unsupported(physics, camera)
        if obstacle and backend == "raycast":
            raise UsageError(f"the raycast renderer cannot draw this scene: {obstacle}")
        self.backend = "mujoco" if obstacle or backend == "mujoco" else "raycast"
        self._physics, self._size, self._camera = physics, size, camera
        self._ray_caster = raycast.RayCaster(physics, size, camera) if self.backend == "raycast" else None
        if self.backend == "mujoco":
            _require_opengl(physics)

    def render(self) -> np.ndarray:
        """uint8 (size, size, 3) of the current state."""
        if self._ray_caster:
            return self._ray_caster.render()
        return self._physics.render(self._size, self._size, camera_id=self._camera).copy()


def _require_opengl(physics: Any) -> None:
    try:
        physics.contexts  # noqa: B018 - reading it makes the contexts
    except RuntimeError as error:
        raise UsageError("MuJoCo's renderer needs OpenGL: install libosmesa6, and leave MUJOCO_GL unset") from error
