"""The triangles that MuJoCo's meshes would have at given points of a shape.

Outlines come from the exact shapes, but colours must come from these triangles. OpenGL lights their corners and
blends to the pixel's centre, even where that is off the triangle, which sets the brightness of thin limbs.
"""

from typing import NamedTuple

from pixelfleet.actors.raycast.jit import inlined
from pixelfleet.actors.raycast.lanes import Lanes, Mask, Vec, floor, lanes, maximum, minimum, sqrt, where, xyz
from pixelfleet.actors.raycast.maths import angle_of, clip, cos_sin, cross, dot, unit, vec
from pixelfleet.actors.raycast.scene import BOX, CAPSULE, CYLINDER, PLANE, Record
from pixelfleet.actors.raycast.shapes import axis, local_point, major_axis, to_world

_MAX_PLANE_CELLS = 198  # MuJoCo widens the cells of a plane that would have more
_JUST_INSIDE = 0.9999


class Vertex(NamedTuple):
    point: Vec
    normal: Vec


class Facet(NamedTuple):
    """Half of a cell of the mesh: the two ends of the cell's diagonal, and one more corner."""

    a: Vertex
    b: Vertex
    c: Vertex


class _Band(NamedTuple):
    """The strip between two rings of a round shape, as it cuts the half-plane y = 0, x >= 0 of the unit shape."""

    low: Vertex
    high: Vertex
    fraction: Lanes  # how far up it the point is


@inlined
def _choose(mask: Mask, first: Vertex, second: Vertex) -> Vertex:
    return Vertex(where(mask, first.point, second.point), where(mask, first.normal, second.normal))


@inlined
def _cell(value: Lanes, step: Lanes) -> tuple[Lanes, Lanes]:
    """The multiple of `step` below a value, and the value's fraction of the way to the next."""
    steps = value * (1.0 / step)
    return floor(steps) * step, steps - floor(steps)


@inlined
def _plane_facet(geom: Record, local: Vec) -> Facet:
    size = vec(geom.size)
    step = maximum(size * (1.0 / _MAX_PLANE_CELLS), size.z) * 2.0
    start, _ = _cell(clip(local, size * -_JUST_INSIDE, size * _JUST_INSIDE), step)
    low, high = maximum(start, -size), minimum(start + step, size)
    extent, offset = high - low, local - low
    corner = vec(geom.pos) + axis(geom, 0) * low.x + axis(geom, 1) * low.y
    is_far_half = offset.x * extent.y + offset.y * extent.x > extent.x * extent.y
    return _flat_facet(corner, axis(geom, 0) * extent.x, axis(geom, 1) * extent.y, axis(geom, 2), is_far_half)


@inlined
def _box_facet(geom: Record, quality: Record, local: Vec) -> Facet:
    size, step = vec(geom.size), lanes(2.0 / quality.box_quads)
    face = major_axis(local / size)
    across = where(abs(face.x) > 0.5, xyz(0.0, 1.0, 0.0), xyz(1.0, 0.0, 0.0))
    along = where(abs(face.z) > 0.5, xyz(0.0, 1.0, 0.0), xyz(0.0, 0.0, 1.0))
    start, fraction = _cell(clip(local / size, -_JUST_INSIDE, _JUST_INSIDE) + 1.0, step)
    corner = vec(geom.pos) + to_world(geom, (face + (start - 1.0) * (across + along)) * size)
    is_far_half = dot(fraction, across + along) > 1.0
    across, along = to_world(geom, across * size * step), to_world(geom, along * size * step)
    return _flat_facet(corner, across, along, to_world(geom, face), is_far_half)


@inlined
def _flat_facet(corner: Vec, across: Vec, along: Vec, normal: Vec, is_far_half: Mask) -> Facet:
    third = where(is_far_half, corner + across + along, corner)
    return Facet(Vertex(corner + across, normal), Vertex(corner + along, normal), Vertex(third, normal))


@inlined
def _ball_band(quality: Record, radius: Lanes, height: Lanes, centre: Lanes) -> _Band:
    step = lanes(0.25 / (quality.stacks // 2))
    start, fraction = _cell(angle_of(radius, height - centre) * _JUST_INSIDE, step)
    (low_x, low_z), (high_x, high_z) = cos_sin(start), cos_sin(start + step)
    low = Vertex(xyz(low_x, 0.0, low_z + centre), xyz(low_x, 0.0, low_z))
    return _Band(low, Vertex(xyz(high_x, 0.0, high_z + centre), xyz(high_x, 0.0, high_z)), fraction)


@inlined
def _tube_band(quality: Record, height: Lanes, half_length: Lanes) -> _Band:
    step, normal = half_length * (2.0 / quality.stacks), xyz(1.0, 0.0, 0.0)
    start, fraction = _cell(height * _JUST_INSIDE + half_length, step)
    low = xyz(1.0, 0.0, start - half_length)
    return _Band(Vertex(low, normal), Vertex(low + xyz(0.0, 0.0, step), normal), fraction)


@inlined
def _disc_band(quality: Record, radius: Lanes, height: Lanes) -> _Band:
    step, normal = lanes(1.0 / (quality.stacks // 2)), xyz(0.0, 0.0, where(height > 0.0, 1.0, -1.0))
    start, fraction = _cell(radius * _JUST_INSIDE, step)
    return _Band(Vertex(xyz(start, 0.0, height), normal), Vertex(xyz(start + step, 0.0, height), normal), fraction)


@inlined
def _band(geom: Record, quality: Record, radius: Lanes, height: Lanes) -> _Band:
    if geom.type != CAPSULE and geom.type != CYLINDER:
        return _ball_band(quality, radius, height, lanes(0.0))
    half_length = lanes(geom.size[2] / geom.size[0])
    if geom.type == CAPSULE:
        on_end = abs(height) >= half_length
        end = _ball_band(quality, radius, height, clip(height, -half_length, half_length))
    else:
        on_end = half_length - abs(height) < 1.0 - radius
        end = _disc_band(quality, radius, height)
    side = _tube_band(quality, height, half_length)
    fraction = where(on_end, end.fraction, side.fraction)
    return _Band(_choose(on_end, end.low, side.low), _choose(on_end, end.high, side.high), fraction)


@inlined
def _revolve(geom: Record, scale: Vec, vertex: Vertex, cos: Lanes, sin: Lanes) -> Vertex:
    point = xyz(vertex.point.x * cos, vertex.point.x * sin, vertex.point.z) * scale
    normal = xyz(vertex.normal.x * cos, vertex.normal.x * sin, vertex.normal.z)
    if geom.type != CAPSULE and geom.type != CYLINDER:
        normal = unit(normal * (1.0 / scale))
    return Vertex(vec(geom.pos) + to_world(geom, point), to_world(geom, normal))


@inlined
def _round_facet(geom: Record, quality: Record, local: Vec) -> Facet:
    size = vec(geom.size)
    scale = xyz(size.x, size.x, size.x) if geom.type == CAPSULE or geom.type == CYLINDER else size
    point, step = local * (1.0 / scale), lanes(1.0 / quality.slices)
    band = _band(geom, quality, sqrt(point.x * point.x + point.y * point.y), point.z)
    start, fraction = _cell(angle_of(point.x, point.y), step)
    (cos_before, sin_before), (cos_after, sin_after) = cos_sin(start), cos_sin(start + step)
    # Next to a pole, one half of the cell has no area.
    is_far_half = (band.low.point.x < 1e-3) | ((band.high.point.x > 1e-3) & (fraction + band.fraction > 1.0))
    cos, sin = where(is_far_half, cos_after, cos_before), where(is_far_half, sin_after, sin_before)
    return Facet(
        _revolve(geom, scale, band.low, cos_after, sin_after),
        _revolve(geom, scale, band.high, cos_before, sin_before),
        _revolve(geom, scale, _choose(is_far_half, band.high, band.low), cos, sin),
    )


@inlined
def facet_at(geom: Record, quality: Record, point: Vec) -> Facet:
    local = local_point(geom, point)
    if geom.type == PLANE:
        return _plane_facet(geom, local)
    if geom.type == BOX:
        return _box_facet(geom, quality, local)
    return _round_facet(geom, quality, local)


@inlined
def facet_normal(facet: Facet) -> Vec:
    """Of either sign, and as long as twice the facet's area."""
    return cross(facet.a.point - facet.c.point, facet.b.point - facet.c.point)


@inlined
def corner_weights(facet: Facet, point: Vec) -> Vec:
    """The barycentric coordinates of a point in the facet's plane."""
    normal, offset = facet_normal(facet), point - facet.c.point
    normal *= 1.0 / dot(normal, normal)
    a = dot(cross(offset, facet.b.point - facet.c.point), normal)
    b = dot(cross(facet.a.point - facet.c.point, offset), normal)
    return xyz(a, b, 1.0 - a - b)
