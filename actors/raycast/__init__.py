"""Draws DeepMind Control's pictures on one CPU core, without OpenGL. See docs/rendering.md."""

from pixelfleet.actors.raycast.caster import RayCaster, why_unsupported

__all__ = ["RayCaster", "why_unsupported"]
