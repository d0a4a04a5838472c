"""Shadows, by rays to the light, but only where MuJoCo's shadow map reaches."""

import numpy as np

from pixelfleet.actors.raycast.facets import Facet
from pixelfleet.actors.raycast.jit import inlined
from pixelfleet.actors.raycast.lanes import Lanes, Mask, Vec, bitset, lanes, largest, maximum, smallest, where
from pixelfleet.actors.raycast.maths import HUGE, dot, vec
from pixelfleet.actors.raycast.scene import PLANE, Record
from pixelfleet.actors.raycast.shapes import enter
from pixelfleet.actors.raycast.stage import Stage
from pixelfleet.actors.raycast.views import find_overlaps, project

_BIAS = 1.5  # in texels of the shadow map: a surface nearer than this casts no shadow


@inlined
def _faces_away(facet: Facet, to_light: Vec) -> Mask:
    facing = maximum(dot(facet.a.normal, to_light), dot(facet.b.normal, to_light))
    return maximum(facing, dot(facet.c.normal, to_light)) < 0.0


@inlined
def _blocks_at(caster: Record, point: Vec, to_light: Vec) -> Lanes:
    """Where a shape stands in the way, on a scale from the point at 0 to the light at 1."""
    # A point inside a transparent shape can be seen, and only a ray from the light would enter that shape.
    start, sign = (1.0, -1.0) if caster.transparent else (0.0, 1.0)
    return start + sign * enter(caster, point + to_light * start, to_light * sign)


@inlined
def unshadowed(
    stage: Stage, areas: np.ndarray, light_view: int, receiver: int, facet: Facet, point: Vec, wanted: Mask
) -> Lanes:
    """1 where a light reaches a point of the receiver and 0 where it does not, for the wanted lanes."""
    view, reached = stage.views[light_view], lanes(1.0)
    place = project(view, point)
    mapped = wanted & (abs(place.x) < 1.0) & (abs(place.y) < 1.0) & (place.z > view.near)
    if not bitset(mapped):
        return reached
    low, high = where(mapped, place, HUGE), where(mapped, place, -HUGE)
    sides = smallest(low.x), largest(high.x), smallest(low.y), largest(high.y)
    count = find_overlaps(stage.outlines[light_view], stage.order, sides, areas[light_view], stage.casters)
    to_light = vec(view.forward) * -place.z if view.parallel else vec(view.eye) - point
    texel = lanes(2.0 * view.half_width / stage.quality[0].shadow_size)
    nearest, farthest = _BIAS * (texel / place.z if view.parallel else texel), 1.0 - view.near / place.z
    for caster in stage.casters[:count]:
        if caster != receiver:
            distance = _blocks_at(stage.geoms[caster], point, to_light)
            reached = where(mapped & (distance > nearest) & (distance < farthest), 0.0, reached)
        elif stage.geoms[caster].type != PLANE:  # a convex solid shadows just its own far side
            reached = where(mapped & _faces_away(facet, to_light), 0.0, reached)
    return reached
