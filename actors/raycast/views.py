"""Points of view (the camera, its mirror image, each light) and the shapes that a part of each can see."""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pixelfleet.actors.raycast.jit import compiled, inlined
from pixelfleet.actors.raycast.lanes import WIDTH, Lanes, Vec, bitset, floor, lane_numbers, largest, load, smallest, xyz
from pixelfleet.actors.raycast.maths import HUGE, cross, dot, put, reflect, unit, vec
from pixelfleet.actors.raycast.scene import DIRECTIONAL, MAX_LIGHTS, Record, struct
from pixelfleet.actors.raycast.shapes import axis, half_extents, to_world

# Screen coordinates run from -1 to 1, rightwards and upwards.
VIEW = struct(
    **dict.fromkeys(["eye", "right", "up", "forward"], "3f4"),
    # The window: at unit depth, or at every depth if the rays are parallel.
    **dict.fromkeys(["centre_x", "centre_y", "half_width", "half_height"], "f4"),
    near="f4",
    far="f4",
    parallel="?",
    mirrored="?",
    tint="f4",  # scales the colour of every shape
)
CAMERA_VIEW, MIRROR_VIEW, FIRST_LIGHT_VIEW = range(3)
VIEWS = FIRST_LIGHT_VIEW + MAX_LIGHTS
AREA = struct(left="f4", right="f4", bottom="f4", top="f4")  # of a screen

# A view's outlines are four rows that hold, for each shape, a rectangle around it on the screen.
LEFT, RIGHT, BOTTOM, TOP = range(4)


@compiled
def _orient(view: Record, eye: Vec, forward: Vec, up: Vec) -> None:
    forward = unit(forward)
    right = unit(cross(forward, up))
    put(view.eye, eye)
    put(view.forward, forward)
    put(view.right, right)
    put(view.up, cross(right, forward))


@compiled
def aim_camera(view: Record, eyes: np.ndarray) -> None:
    left, right = eyes[0], eyes[1]
    _orient(view, (vec(left.pos) + vec(right.pos)) * 0.5, vec(left.forward), vec(left.up))
    view.near, view.far = left.frustum_near, left.frustum_far
    scale = 0.5 / view.near
    view.centre_x = (left.frustum_center + right.frustum_center) * scale
    view.centre_y = (left.frustum_top + left.frustum_bottom) * scale
    view.half_height = (left.frustum_top - left.frustum_bottom) * scale
    view.half_width = left.frustum_width / view.near if left.frustum_width else view.half_height
    view.tint = 1.0


@compiled
def aim_through_mirror(view: Record, eyes: np.ndarray, mirror: Record) -> None:
    aim_camera(view, eyes)
    normal, centre = axis(mirror, 2), vec(mirror.pos)
    put(view.eye, centre + reflect(vec(view.eye) - centre, normal))
    for direction in (view.right, view.up, view.forward):
        put(direction, reflect(vec(direction), normal))
    view.mirrored, view.tint = True, mirror.reflectance


@compiled
def aim_light(view: Record, light: Record, camera: Record, quality: Record) -> None:
    """The view of MuJoCo's shadow map, outside which nothing is in shadow."""
    forward = vec(light.dir)
    up = cross(forward, xyz(-1.0, 0.0, 0.0))
    if largest(dot(up, up)) <= 0.01:
        up = cross(forward, xyz(0.0, 1.0, 0.0))
    _orient(view, vec(light.pos), forward, up)
    view.near, view.far = camera.near, camera.far
    view.parallel = light.type == DIRECTIONAL
    half_angle = math.radians(min(light.cutoff * quality.shadow_scale, 80.0))
    view.half_width = view.half_height = quality.shadow_extent if view.parallel else math.tan(half_angle)


@inlined
def ray_through(view: Record, x: Lanes, y: Lanes) -> Vec:
    """The direction from the eye to a point of the screen, scaled so that distances along it are depths."""
    sideways = vec(view.right) * (x * view.half_width + view.centre_x)
    return vec(view.forward) + sideways + vec(view.up) * (y * view.half_height + view.centre_y)


@inlined
def project(view: Record, point: Vec) -> Vec:
    """A point's place on the screen, with its depth as z."""
    offset = point - vec(view.eye)
    x, y, depth = dot(offset, vec(view.right)), dot(offset, vec(view.up)), dot(offset, vec(view.forward))
    if not view.parallel:
        x, y = x / depth, y / depth
    return xyz((x - view.centre_x) / view.half_width, (y - view.centre_y) / view.half_height, depth)


@inlined
def _box_corners(geom: Record) -> Vec:
    """One corner in each lane, picked by the three low bits of the lane's number."""
    shifted = floor(lane_numbers() * xyz(1.0, 0.5, 0.25))
    signs = (shifted - floor(shifted * 0.5) * 2.0) * 2.0 - 1.0
    return vec(geom.pos) + to_world(geom, signs * half_extents(geom))


@inlined
def clear_outline(outlines: np.ndarray, slot: int) -> None:
    outlines[LEFT, slot] = math.inf


@inlined
def copy_outline(outlines: np.ndarray, slot: int, source: np.ndarray, source_slot: int) -> None:
    for side in range(len(outlines)):
        outlines[side, slot] = source[side, source_slot]


@compiled
def outline(outlines: np.ndarray, slot: int, view: Record, geom: Record) -> None:
    corners = project(view, _box_corners(geom))
    if largest(corners.z) < view.near:
        clear_outline(outlines, slot)
    elif smallest(corners.z) < view.near and not view.parallel:  # it passes the eye, so it may reach anywhere
        outlines[LEFT, slot] = outlines[BOTTOM, slot] = -HUGE
        outlines[RIGHT, slot] = outlines[TOP, slot] = HUGE
    else:
        outlines[LEFT, slot], outlines[RIGHT, slot] = smallest(corners.x), largest(corners.x)
        outlines[BOTTOM, slot], outlines[TOP, slot] = smallest(corners.y), largest(corners.y)


@inlined
def clear_area(area: Record) -> None:
    area.left = area.bottom = math.inf
    area.right = area.top = -math.inf


@inlined
def widen(area: Record, left: float, right: float, bottom: float, top: float) -> None:
    area.left, area.right = min(area.left, left), max(area.right, right)
    area.bottom, area.top = min(area.bottom, bottom), max(area.top, top)


@inlined
def _touching(
    outlines: np.ndarray, count: int, first: int, left: float, right: float, bottom: float, top: float
) -> int:
    """A bit for each of 16 outlines, starting at `first`, that is among the `count` in use and touches an area."""
    block = first // WIDTH
    across = (load(outlines[LEFT], block) <= right) & (load(outlines[RIGHT], block) >= left)
    upright = (load(outlines[BOTTOM], block) <= top) & (load(outlines[TOP], block) >= bottom)
    return bitset(across & upright & (lane_numbers() < count - first))


@inlined
def touches_any(outlines: np.ndarray, count: int, area: Record) -> bool:
    for first in range(0, count, WIDTH):
        if _touching(outlines, count, first, area.left, area.right, area.bottom, area.top):
            return True
    return False


@inlined
def find_overlaps(
    outlines: np.ndarray, order: np.ndarray, sides: tuple[float, ...], searched: Record, found: np.ndarray
) -> int:
    """Lists in `found` the shapes of `order` whose outlines touch an area of the screen, and counts them.

    `searched` grows to take in that area, given as its left, right, bottom and top.
    """
    left, right, bottom, top = sides
    widen(searched, left, right, bottom, top)
    count = 0
    for first in range(0, len(order), WIDTH):
        touching = _touching(outlines, len(order), first, left, right, bottom, top)
        while touching:
            found[count] = order[first + trailing_zeros(touching)]
            count += 1
            touching &= touching - 1
    return count
