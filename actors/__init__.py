"""Environments, the renderer, rollouts and evaluation."""

from pixelfleet.actors import opengl

# Here, since it must come before any module of this package imports MuJoCo.
opengl.choose_backend()
