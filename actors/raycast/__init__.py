"""Draws DeepMind Control's pictures on one CPU core, without OpenGL. See docs/rendering.md."""

from pixelfleet.actors.raycast.caster import RayCaster, why_unsupported
from pixelfleet.actors.raycast.scene import UnsupportedSceneError

__all__ = ["RayCaster", "UnsupportedSceneError", "why_unsupported"]
