"""OpenGL's fixed-function lighting, in MuJoCo's passes, with shadows."""

import numpy as np

from pixelfleet.actors.raycast.facets import Facet, Vertex, corner_weights
from pixelfleet.actors.raycast.jit import inlined
from pixelfleet.actors.raycast.lanes import (
    Lanes,
    Mask,
    Vec,
    bitset,
    lanes,
    largest,
    maximum,
    minimum,
    smallest,
    where,
    xyz,
)
from pixelfleet.actors.raycast.maths import HUGE, clip, cos_sin, dot, power, unit, vec
from pixelfleet.actors.raycast.scene import SPOT, Record
from pixelfleet.actors.raycast.shapes import enter
from pixelfleet.actors.raycast.stage import Stage
from pixelfleet.actors.raycast.views import FIRST_LIGHT_VIEW, find_overlaps, project

_SHADOW_BIAS = 1.5  # in texels of the shadow map


@inlined
def _incoming(light: Record, point: Vec) -> tuple[Vec, Lanes]:
    """The direction of a light, and the share of it that reaches a point."""
    backwards = -unit(vec(light.dir))
    if light.type != SPOT:
        return backwards, lanes(1.0)
    offset = vec(light.pos) - point
    direction = unit(offset)
    distance, cosine = dot(offset, direction), dot(direction, backwards)
    edge, _ = cos_sin(lanes(light.cutoff) * (1 / 360))
    fading = light.attenuation[0] + distance * (light.attenuation[1] + distance * light.attenuation[2])
    return direction, where(cosine >= edge, power(cosine, light.exponent) / fading, 0.0)


@inlined
def _blinn_phong(light: Record, view: Record, geom: Record, vertex: Vertex) -> Vec:
    direction, strength = _incoming(light, vertex.point)
    facing, halfway = dot(vertex.normal, direction), unit(direction + unit(vec(view.eye) - vertex.point))
    matte = vec(geom.rgba) * view.tint * (vec(light.ambient) + vec(light.diffuse) * maximum(facing, 0.0))
    gloss = power(dot(vertex.normal, halfway), lanes(geom.shininess) * 128.0) * geom.specular
    return (matte + vec(light.specular) * where(facing > 0.0, gloss, 0.0)) * strength


@inlined
def _light_pass(
    lights: np.ndarray, chosen: int, glow: Vec, view: Record, geom: Record, facet: Facet, blend: Vec
) -> Vec:
    """The colour under the lights whose bits are set in `chosen`: found at the corners, then blended."""
    a = b = c = glow
    for index in range(len(lights)):
        if chosen >> index & 1:
            a += _blinn_phong(lights[index], view, geom, facet.a)
            b += _blinn_phong(lights[index], view, geom, facet.b)
            c += _blinn_phong(lights[index], view, geom, facet.c)
    return clip(minimum(a, 1.0) * blend.x + minimum(b, 1.0) * blend.y + minimum(c, 1.0) * blend.z, 0.0, 1.0)


@inlined
def _unshadowed(stage: Stage, searched: Record, light: int, receiver: int, point: Vec, wanted: Mask) -> Lanes:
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
    count = find_overlaps(stage.outlines[FIRST_LIGHT_VIEW + light], stage.order, area, searched, stage.casters)
    for caster in stage.casters[:count]:
        if caster != receiver:  # every shape is convex
            distance = enter(stage.geoms[caster], point, to_light)
            reached = where(mapped & (distance > start) & (distance < end), 0.0, reached)
    return reached


@inlined
def illuminate(
    stage: Stage, areas: np.ndarray, view: Record, index: int, facet: Facet, point: Vec, wanted: Mask
) -> Vec:
    """The light that leaves a shape for the eye, before texturing.

    Each light that casts shadows adds a pass of its own, except on transparent shapes and mirror images.
    `areas` keeps note of where in each view shadows were looked for.
    """
    geom, lights = stage.geoms[index], stage.lights
    apart = 0 if geom.transparent or view.mirrored else stage.views_in_use >> FIRST_LIGHT_VIEW
    blend, glow = corner_weights(facet, point), vec(geom.rgba) * view.tint * geom.emission
    total = _light_pass(lights, ~apart, glow, view, geom, facet, blend)
    for light in range(len(lights)):
        if apart >> light & 1:
            added = _light_pass(lights, 1 << light, xyz(0.0, 0.0, 0.0), view, geom, facet, blend)
            lit = wanted & (added.x + added.y + added.z > 0.0)
            total += added * _unshadowed(stage, areas[FIRST_LIGHT_VIEW + light], light, index, point, lit)
    return total
