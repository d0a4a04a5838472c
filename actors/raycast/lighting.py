"""OpenGL's fixed-function lighting, in MuJoCo's passes."""

import numpy as np

from pixelfleet.actors.raycast.facets import Facet, corner_weights
from pixelfleet.actors.raycast.jit import inlined
from pixelfleet.actors.raycast.lanes import (
    Mask,
    Vec,
    lanes,
    maximum,
    minimum,
    rsqrt,
    xyz,
)
from pixelfleet.actors.raycast.maths import HUGE, TINY, clip, cos_sin, dot, power, unit, vec
from pixelfleet.actors.raycast.scene import SPOT, Record
from pixelfleet.actors.raycast.shadows import unshadowed
from pixelfleet.actors.raycast.stage import Stage
from pixelfleet.actors.raycast.views import FIRST_LIGHT_VIEW

# A direction for each corner of a facet. A number for each goes in a Vec, so that the CPU overlaps the three.
type _Corners = tuple[Vec, Vec, Vec]


@inlined
def _dots(first: _Corners, second: _Corners) -> Vec:
    return xyz(dot(first[0], second[0]), dot(first[1], second[1]), dot(first[2], second[2]))


@inlined
def _towards(target: Vec, facet: Facet) -> tuple[_Corners, Vec]:
    """The direction and the distance from each corner to a point."""
    offsets = target - facet.a.point, target - facet.b.point, target - facet.c.point
    squares = _dots(offsets, offsets)
    scales = rsqrt(squares + TINY)
    return (offsets[0] * scales.x, offsets[1] * scales.y, offsets[2] * scales.z), squares * scales


@inlined
def _is_positive(values: Vec) -> Vec:
    return clip(values * HUGE, 0.0, 1.0)


@inlined
def _incoming(light: Record, facet: Facet) -> tuple[_Corners, Vec]:
    """The direction of a light from each corner, and the share of the light that arrives."""
    backwards = -unit(vec(light.dir))
    if light.type != SPOT:
        return (backwards, backwards, backwards), xyz(1.0, 1.0, 1.0)
    directions, distance = _towards(vec(light.pos), facet)
    cosine, (edge, _) = _dots(directions, (backwards, backwards, backwards)), cos_sin(lanes(light.cutoff) * (1 / 360))
    fading = light.attenuation[0] + distance * (light.attenuation[1] + distance * light.attenuation[2])
    return directions, _is_positive(cosine - edge) / fading * power(cosine, lanes(light.exponent))


@inlined
def _blinn_phong(light: Record, geom: Record, facet: Facet, to_eye: _Corners) -> tuple[Vec, Vec, Vec]:
    """How much of a light's ambient, diffuse and specular colours each corner gives back."""
    to_light, strength = _incoming(light, facet)
    normals = facet.a.normal, facet.b.normal, facet.c.normal
    facing = _dots(normals, to_light)
    # The cosine between the normal and the direction halfway between the light and the eye.
    highlight = (facing + _dots(normals, to_eye)) * rsqrt(maximum(2.0 + 2.0 * _dots(to_light, to_eye), 1e-6))
    gloss = _is_positive(facing) * geom.specular * power(highlight, lanes(geom.shininess) * 128.0)
    return strength, strength * maximum(facing, 0.0), strength * gloss


@inlined
def _light_pass(
    lights: np.ndarray, chosen: int, glow: float, view: Record, geom: Record, facet: Facet, blend: Vec
) -> Vec:
    """The colour under the lights whose bits are set in `chosen`: found at the corners, then blended."""
    colour, (to_eye, _) = vec(geom.rgba) * view.tint, _towards(vec(view.eye), facet)
    a = b = c = colour * glow
    for index in range(len(lights)):
        if chosen >> index & 1:
            light = lights[index]
            ambient, diffuse, specular = colour * vec(light.ambient), colour * vec(light.diffuse), vec(light.specular)
            strength, matte, gloss = _blinn_phong(light, geom, facet, to_eye)
            a += ambient * strength.x + diffuse * matte.x + specular * gloss.x
            b += ambient * strength.y + diffuse * matte.y + specular * gloss.y
            c += ambient * strength.z + diffuse * matte.z + specular * gloss.z
    return clip(minimum(a, 1.0) * blend.x + minimum(b, 1.0) * blend.y + minimum(c, 1.0) * blend.z, 0.0, 1.0)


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
    blend = corner_weights(facet, point)
    total = _light_pass(lights, ~apart, geom.emission, view, geom, facet, blend)
    for light in range(len(lights)):
        if apart >> light & 1:
            added = _light_pass(lights, 1 << light, np.float32(0), view, geom, facet, blend)
            lit = wanted & (added.x + added.y + added.z > 0.0)
            total += added * unshadowed(stage, areas, FIRST_LIGHT_VIEW + light, index, facet, point, lit)
    return total
