"""The ray caster as Python sees it."""

import numpy as np
from dm_control.mujoco import Physics

from pixelfleet.actors.raycast.mipmaps import load_textures
from pixelfleet.actors.raycast.raster import blank_canvas, draw
from pixelfleet.actors.raycast.scene import SceneReader, UnsupportedSceneError
from pixelfleet.actors.raycast.support import first_obstacle


class RayCaster:
    """Draws what `physics.render(size, size, camera_id=camera)` would, on one thread and without OpenGL.

    Like MuJoCo's renderer, it reads textures and quality settings once, and all else afresh for each picture.
    """

    def __init__(self, physics: Physics, size: int, camera: int) -> None:
        if size < 1:
            raise ValueError(f"A picture cannot be {size} pixels wide.")
        self._physics, self._size, self._camera = physics, size, camera
        self._load_model()

    def render(self) -> np.ndarray:
        """A new (size, size, 3) uint8 picture. Raises UnsupportedSceneError rather than draw a wrong one."""
        if self._physics.model.ptr is not self._reader.model:  # the physics was reloaded
            self._load_model()
        if obstacle := draw(self._reader.read(self._physics.data.ptr), self._textures, self._canvas):
            raise UnsupportedSceneError(obstacle)
        return self._canvas.image.copy()

    def _load_model(self) -> None:
        model = self._physics.model.ptr
        self._reader = SceneReader(model, self._camera)
        self._textures = load_textures(model)
        self._canvas = blank_canvas(self._size, self._reader.capacity)


def why_unsupported(physics: Physics, camera: int) -> str | None:
    """Names what keeps `RayCaster` from drawing the scene faithfully, or returns None."""
    try:
        reader = SceneReader(physics.model.ptr, camera)
        return first_obstacle(reader.read(physics.data.ptr), load_textures(physics.model.ptr)) or None
    except UnsupportedSceneError as error:
        return str(error)
