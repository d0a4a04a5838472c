"""OpenGL's fixed-function lighting, in MuJoCo's passes, with shadows."""

import math

import numpy as np

from pixelfleet.actors.raycast.jit import compiled, inlined
from pixelfleet.actors.raycast.lanes import (
    Lanes,
    Mask,
    Vec,
    bitset,
    floor,
    lanes,
    largest,
    maximum,
    minimum,
    smallest,
    where,
    xyz,
)
from pixelfleet.actors.raycast.maths import HUGE, clip, dot, length, power, unit, vec
from pixelfleet.actors.raycast.scene import BOX, PLANE, SPOT, Record
from pixelfleet.actors.raycast.shapes import enter, local_point, to_local, to_world
from pixelfleet.actors.raycast.stage import Stage
from pixelfleet.actors.raycast.views import FIRST_LIGHT_VIEW, find_overlaps, project

_MAX_PLANE_CELLS = 198  # MuJoCo widens the cells of a plane that would have more
_SHADOW_BIAS = 1.5  # in texels of the shadow map


@inlined
def _incoming(light: Record, point: Vec) -> tuple[Vec, Lanes]:
    """The direction of a light, and the share of it that reaches a point."""
    backwards = -unit(vec(light.dir))
    if light.type != SPOT:
        return backwards, lanes(1.0)
    offset = vec(light.pos) - point
    distance = length(offset)
    direction = offset * (1.0 / distance)
    cosine = dot(direction, backwards)
    fading = light.attenuation[0] + distance * (light.attenuation[1] + distance * light.attenuation[2])
    return direction, where(cosine >= _cosine(light.cutoff), power(cosine, light.exponent) / fading, 0.0)


@inlined
def _cosine(degrees: float) -> float:
    """A Taylor series, good up to a right angle: a call to libm would spill every vector register."""
    square = (degrees * (math.pi / 180)) ** 2
    return 1 + square * (-1 / 2 + square * (1 / 24 + square * (-1 / 720 + square * (1 / 40320))))


@inlined
def _blinn_phong(light: Record, geom: Record, colour: Vec, point: Vec, normal: Vec, to_eye: Vec) -> Vec:
    direction, strength = _incoming(light, point)
    facing = dot(normal, direction)
    matte = colour * (vec(light.ambient) + vec(light.diffuse) * maximum(facing, 0.0))
    gloss = power(dot(normal, unit(direction + to_eye)), geom.shininess * np.float32(128)) * geom.specular
    return (matte + vec(light.specular) * where(facing > 0.0, gloss, 0.0)) * strength


@inlined
def _light_vertex(
    lights: np.ndarray, chosen: int, glow: float, view: Record, geom: Record, point: Vec, normal: Vec
) -> Vec:
    colour, to_eye = vec(geom.rgba) * view.tint, unit(vec(view.eye) - point)
    total = colour * glow
    for index in range(len(lights)):
        if chosen >> index & 1:
            total += _blinn_phong(lights[index], geom, colour, point, normal, to_eye)
    return minimum(total, 1.0)


@inlined
def _grid_cell(geom: Record, box_quads: int, local: Vec) -> tuple[Vec, Vec]:
    """Opposite corners of the cell around a point, in the grid that MuJoCo lays over a plane or a box."""
    size = vec(geom.size)
    if geom.type == BOX:
        start, step = -size, size * (2.0 / box_quads)
    else:
        start, step = xyz(0.0, 0.0, 0.0), maximum(size * (1.0 / _MAX_PLANE_CELLS), size.z) * 2.0
    inside = clip(local, size * -0.9999, size * 0.9999)
    low = start + floor((inside - start) / step) * step
    return maximum(low, -size), minimum(low + step, size)


@inlined
def _grid_triangle(geom: Record, box_quads: int, point: Vec, normal: Vec) -> tuple[tuple[Vec, ...], tuple[Lanes, ...]]:
    """The corners of the triangle that holds a point of a flat face, and the weight of each at that point."""
    local, face = local_point(geom, point), abs(to_local(geom, normal))
    low, high = _grid_cell(geom, box_quads, local)
    first = where(face.x > 0.5, xyz(0.0, 1.0, 0.0), xyz(1.0, 0.0, 0.0))
    second = where(face.z > 0.5, xyz(0.0, 1.0, 0.0), xyz(0.0, 0.0, 1.0))
    width, height = dot(high - low, first), dot(high - low, second)
    across, along = to_world(geom, first) * width, to_world(geom, second) * height
    u, v = dot(local - low, first) / width, dot(local - low, second) / height
    base = point - across * u - along * v
    u, v = clip(u, -1.0, 2.0), clip(v, -1.0, 2.0)
    corners = base + across, base + along, where(u + v > 1.0, base + across + along, base)
    return corners, (minimum(u, 1.0 - v), minimum(v, 1.0 - u), abs(u + v - 1.0))


@compiled
def _light_pass(
    lights: np.ndarray, chosen: int, glow: float, quality: Record, view: Record, geom: Record, point: Vec, normal: Vec
) -> Vec:
    """The colour under the lights whose bits are set in `chosen`.

    OpenGL lights vertices and blends between them. That shows on flat faces, whose triangles are large.
    """
    if geom.type != PLANE and geom.type != BOX:
        return _light_vertex(lights, chosen, glow, view, geom, point, normal)
    corners, weights = _grid_triangle(geom, quality.box_quads, point, normal)
    total = xyz(0.0, 0.0, 0.0)
    for corner in range(3):
        total += _light_vertex(lights, chosen, glow, view, geom, corners[corner], normal) * weights[corner]
    return clip(total, 0.0, 1.0)


@inlined
def _unshadowed(stage: Stage, light: int, receiver: int, point: Vec, wanted: Mask) -> Lanes:
    """1 where a light reaches the point and 0 where another shape is in the way, for the wanted lanes."""
    view, reached = stage.views[FIRST_LIGHT_VIEW + light], lanes(1.0)
    place = project(view, point)
    mapped = wanted & (abs(place.x) < 1.0) & (abs(place.y) < 1.0) & (place.z > view.near)
    if not bitset(mapped):
        return reached
    low, high = where(mapped, place, HUGE), where(mapped, place, -HUGE)
    area = smallest(low.x), largest(high.x), smallest(low.y), largest(high.y)
    # Along this ray the point is at 0 and the light at 1.
    to_light = vec(view.forward) * -place.z if view.parallel else vec(view.eye) - point
    texel = lanes(2.0 * view.half_width / stage.quality[0].shadow_size)
    start, end = _SHADOW_BIAS * (texel / place.z if view.parallel else texel), 1.0 - view.near / place.z
    count = find_overlaps(stage.outlines[FIRST_LIGHT_VIEW + light], stage.order, area, stage.casters)
    for caster in stage.casters[:count]:
        if caster != receiver:  # every shape is convex
            distance = enter(stage.geoms[caster], point, to_light)
            reached = where(mapped & (distance > start) & (distance < end), 0.0, reached)
    return reached


@inlined
def illuminate(stage: Stage, view: Record, index: int, point: Vec, normal: Vec, wanted: Mask) -> Vec:
    """The light that leaves a shape for the eye, before texturing.

    Each light that casts shadows adds a pass of its own, except on transparent shapes and mirror images.
    """
    geom, lights = stage.geoms[index], stage.lights
    apart = 0 if geom.transparent or view.mirrored else stage.shadow_lights
    total = _light_pass(lights, ~apart, geom.emission, stage.quality[0], view, geom, point, normal)
    for light in range(len(lights)):
        if apart >> light & 1:
            added = _light_pass(lights, 1 << light, np.float32(0), stage.quality[0], view, geom, point, normal)
            lit = wanted & (added.x + added.y + added.z > 0.0)
            total += added * _unshadowed(stage, light, index, point, lit)
    return total
