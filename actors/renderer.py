"""Draws a scene with our ray caster where it can, and with MuJoCo's renderer where it cannot."""

from typing import Any

import numpy as np

from pixelfleet.actors import raycast
from pixelfleet.common.errors import UsageError, unknown

_BACKENDS = ("auto", "raycast", "mujoco")
_LARGEST_SIZE = 4096


class Renderer:
    """`backend` says afterwards which of the two draws."""

    def __init__(self, physics: Any, size: int = 84, camera: int | str = 0, backend: str = "auto") -> None:
        if backend not in _BACKENDS:
            raise unknown("renderer", backend, _BACKENDS)
        if not 1 <= size <= _LARGEST_SIZE:
            raise UsageError(f"size must be from 1 to {_LARGEST_SIZE}, not {size}")
        names = [physics.model.id2name(number, "camera") for number in range(physics.model.ncam)]
        camera = names.index(camera) if camera in names else camera
        if isinstance(camera, str) or not 0 <= camera < len(names):
            raise UsageError(f"camera {camera!r} is not there: the model has {len(names)}, counted from 0: {names}")
        self.physics, self._size, self.camera = physics, size, camera
        self._may_fall_back = backend == "auto"
        self._ray_caster: raycast.RayCaster | None = None
        if backend == "mujoco":
            self._require_opengl()
        elif obstacle := raycast.why_unsupported(physics, camera):
            self._fall_back(obstacle)
        else:
            self._ray_caster = raycast.RayCaster(physics, size, camera)

    @property
    def backend(self) -> str:
        return "raycast" if self._ray_caster else "mujoco"

    def render(self) -> np.ndarray:
        """uint8 (size, size, 3) of the current state."""
        if self._ray_caster:
            try:
                return self._ray_caster.render()
            except raycast.UnsupportedSceneError as obstacle:
                self._fall_back(str(obstacle))
        return self.physics.render(self._size, self._size, camera_id=self.camera).copy()

    def _fall_back(self, obstacle: str) -> None:
        if not self._may_fall_back:
            raise UsageError(f"the raycast renderer cannot draw this scene: {obstacle}")
        self._require_opengl()
        self._ray_caster = None

    def _require_opengl(self) -> None:
        try:
            self.physics.contexts  # noqa: B018 - reading it makes the contexts
        except RuntimeError as error:
            raise UsageError("MuJoCo's renderer needs OpenGL: install libosmesa6, and leave MUJOCO_GL unset") from error
