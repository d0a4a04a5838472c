"""The geometry of MuJoCo's primitives: where a ray meets one, and which way its surface faces there."""

from pixelfleet.actors.raycast.jit import inlined
from pixelfleet.actors.raycast.lanes import Lanes, Vec, largest, maximum, minimum, sqrt, where, xyz
from pixelfleet.actors.raycast.maths import HUGE, TINY, clip, dot, length, unit, vec
from pixelfleet.actors.raycast.scene import BOX, CAPSULE, CYLINDER, PLANE, Record


@inlined
def axis(geom: Record, index: int) -> Vec:
    return xyz(geom.mat[index], geom.mat[3 + index], geom.mat[6 + index])


@inlined
def to_local(geom: Record, direction: Vec) -> Vec:
    return xyz(dot(direction, axis(geom, 0)), dot(direction, axis(geom, 1)), dot(direction, axis(geom, 2)))


@inlined
def to_world(geom: Record, direction: Vec) -> Vec:
    return axis(geom, 0) * direction.x + axis(geom, 1) * direction.y + axis(geom, 2) * direction.z


@inlined
def local_point(geom: Record, point: Vec) -> Vec:
    return to_local(geom, point - vec(geom.pos))


@inlined
def is_behind(plane: Record, point: Vec) -> bool:
    return largest(local_point(plane, point).z) < 0


@inlined
def half_extents(geom: Record) -> Vec:
    """Of the box that just holds the shape."""
    size = vec(geom.size)
    if geom.type == PLANE:
        return xyz(size.x, size.y, 0.0)
    if geom.type == CAPSULE:
        return xyz(size.x, size.y, size.z + size.x)
    return size


@inlined
def bounding_radius(geom: Record) -> Lanes:
    extents = half_extents(geom)
    if geom.type == BOX:
        return length(extents)
    if geom.type == CYLINDER:
        return length(xyz(extents.x, 0.0, extents.z))
    return maximum(maximum(extents.x, extents.y), extents.z)


@inlined
def _through_ball(origin: Vec, direction: Vec, radius: Lanes) -> tuple[Lanes, Lanes]:
    """Where a ray enters and leaves a ball; NaN if it misses.

    Working from the closest approach keeps thin, distant shapes exact where the quadratic formula cancels.
    """
    scale = 1.0 / (dot(direction, direction) + TINY)
    middle = -dot(origin, direction) * scale
    closest = origin + direction * middle
    half = sqrt((radius * radius - dot(closest, closest)) * scale)
    return middle - half, middle + half


@inlined
def _through_tube(origin: Vec, direction: Vec, radius: Lanes) -> tuple[Lanes, Lanes]:
    return _through_ball(xyz(origin.x, origin.y, 0.0), xyz(direction.x, direction.y, 0.0), radius)


@inlined
def _through_slab(origin: Lanes, direction: Lanes, half_width: Lanes) -> tuple[Lanes, Lanes]:
    scale = 1.0 / (direction + TINY)
    low, high = (-half_width - origin) * scale, (half_width - origin) * scale
    return minimum(low, high), maximum(low, high)


@inlined
def _enter_plane(origin: Vec, direction: Vec, size: Vec) -> Lanes:
    distance = -origin.z / direction.z
    offset = abs(origin + direction * distance)
    return where((offset.x <= size.x) & (offset.y <= size.y), distance, HUGE)


@inlined
def _enter_capsule(origin: Vec, direction: Vec, size: Vec) -> Lanes:
    # A capsule is a sliding ball. The ray meets the ball nearest to where it enters the endless tube.
    tube, _ = _through_tube(origin, direction, size.x)
    centre = xyz(0.0, 0.0, clip(origin.z + direction.z * tube, -size.z, size.z))
    ball, _ = _through_ball(origin - centre, direction, size.x)
    return minimum(where(abs(centre.z) < size.z, tube, ball), HUGE)


@inlined
def _enter_cylinder(origin: Vec, direction: Vec, size: Vec) -> Lanes:
    tube_in, tube_out = _through_tube(origin, direction, size.x)
    slab_in, slab_out = _through_slab(origin.z, direction.z, size.z)
    return where((tube_in <= slab_out) & (slab_in <= tube_out), maximum(tube_in, slab_in), HUGE)


@inlined
def _enter_box(origin: Vec, direction: Vec, size: Vec) -> Lanes:
    entries, exits = _through_slab(origin, direction, size)
    entry = maximum(maximum(entries.x, entries.y), entries.z)
    return where(entry <= minimum(minimum(exits.x, exits.y), exits.z), entry, HUGE)


@inlined
def _enter_ellipsoid(origin: Vec, direction: Vec, size: Vec) -> Lanes:
    scale = 1.0 / size
    entry, _ = _through_ball(origin * scale, direction * scale, 1.0)
    return minimum(entry, HUGE)


@inlined
def enter(geom: Record, origin: Vec, direction: Vec) -> Lanes:
    """How many times `direction` from `origin` the line enters the shape: negative if behind, HUGE if never."""
    origin, direction, size = local_point(geom, origin), to_local(geom, direction), vec(geom.size)
    if geom.type == PLANE:
        return _enter_plane(origin, direction, size)
    if geom.type == CAPSULE:
        return _enter_capsule(origin, direction, size)
    if geom.type == CYLINDER:
        return _enter_cylinder(origin, direction, size)
    if geom.type == BOX:
        return _enter_box(origin, direction, size)
    return _enter_ellipsoid(origin, direction, size)


@inlined
def major_axis(a: Vec) -> Vec:
    """The signed coordinate axis that is closest to a direction."""
    reach = abs(a)
    sideways = where(reach.x >= reach.y, xyz(a.x, 0.0, 0.0), xyz(0.0, a.y, 0.0))
    return unit(where(reach.z >= maximum(reach.x, reach.y), xyz(0.0, 0.0, a.z), sideways))
