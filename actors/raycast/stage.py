"""Per-picture preparation: the drawing order, the mirror, and where each shape falls in each view."""

from typing import NamedTuple

import numpy as np

from pixelfleet.actors.raycast.jit import compiled, inlined
from pixelfleet.actors.raycast.lanes import WIDTH, Vec, largest
from pixelfleet.actors.raycast.maths import HUGE, length, vec
from pixelfleet.actors.raycast.scene import DECORATION, PLANE, Record, Scene
from pixelfleet.actors.raycast.shapes import bounding_radius, is_behind
from pixelfleet.actors.raycast.views import (
    CAMERA_VIEW,
    FIRST_LIGHT_VIEW,
    MIRROR_VIEW,
    VIEW,
    VIEWS,
    aim_camera,
    aim_light,
    aim_through_mirror,
    clear_outline,
    outline,
)

NO_MIRROR = -2
_OPAQUE_ALPHA = 0.995


class Stage(NamedTuple):
    """One picture's shapes and views. Nothing in it carries over to the next picture."""

    geoms: np.ndarray
    lights: np.ndarray
    quality: np.ndarray
    views: np.ndarray
    outlines: np.ndarray  # by view, side and place in `order`
    order: np.ndarray  # of geoms: the opaque ones, then the transparent ones from near to far
    casters: np.ndarray  # room for a list of geoms
    mirror: int  # the geom that reflects
    views_in_use: int  # a bit for each; a light has a view if it casts shadows


class StageMemory(NamedTuple):
    views: np.ndarray
    outlines: np.ndarray
    order: np.ndarray
    casters: np.ndarray


def stage_memory(geoms: int) -> StageMemory:
    slots = -(-geoms // WIDTH) * WIDTH
    outlines = np.zeros((VIEWS, 4, slots), np.float32)
    return StageMemory(np.zeros(VIEWS, VIEW), outlines, np.zeros(slots, np.int64), np.zeros(slots, np.int64))


@inlined
def _classify(geom: Record, eye: Vec) -> None:
    """Fills in the two fields that MuJoCo leaves to its renderer."""
    geom.transparent = geom.rgba[3] < _OPAQUE_ALPHA or (geom.type == PLANE and is_behind(geom, eye))
    if not geom.transparent:
        geom.camdist = -HUGE
    elif geom.type == PLANE:
        geom.camdist = HUGE
    else:
        geom.camdist = largest(length(vec(geom.pos) - eye) - bounding_radius(geom))


@compiled
def _sort(geoms: np.ndarray, eye: Vec, order: np.ndarray) -> None:
    for index in range(len(geoms)):
        _classify(geoms[index], eye)
        slot = index
        while slot > 0 and geoms[order[slot - 1]].camdist > geoms[index].camdist:
            order[slot] = order[slot - 1]
            slot -= 1
        order[slot] = index


@inlined
def _first_mirror(geoms: np.ndarray) -> int:
    for index in range(len(geoms)):
        if geoms[index].type == PLANE and geoms[index].reflectance > 0 and not geoms[index].transparent:
            return index
    return NO_MIRROR


@inlined
def _appears(stage: Stage, index: int, view: int) -> bool:
    geom = stage.geoms[index]
    if view == MIRROR_VIEW:
        # A plane shows only the side that faces the real camera, even in the mirror.
        real, mirrored = vec(stage.views[CAMERA_VIEW].eye), vec(stage.views[MIRROR_VIEW].eye)
        return index != stage.mirror and (geom.type != PLANE or is_behind(geom, real) == is_behind(geom, mirrored))
    return view == CAMERA_VIEW or (geom.castshadow != 0 and geom.category != DECORATION)


@compiled
def _outline_all(stage: Stage, view: int) -> None:
    for slot in range(len(stage.order)):
        if _appears(stage, stage.order[slot], view):
            outline(stage.outlines[view], slot, stage.views[view], stage.geoms[stage.order[slot]])
        else:
            clear_outline(stage.outlines[view], slot)


@compiled
def set_stage(scene: Scene, memory: StageMemory) -> Stage:
    geoms, lights, eyes, quality = scene.geoms, scene.lights, scene.eyes, scene.quality[0]
    views, order = memory.views, memory.order[: len(geoms)]
    aim_camera(views[CAMERA_VIEW], eyes)
    _sort(geoms, vec(views[CAMERA_VIEW].eye), order)
    mirror = _first_mirror(geoms)
    in_use = 1 << CAMERA_VIEW
    if mirror != NO_MIRROR:
        aim_through_mirror(views[MIRROR_VIEW], eyes, geoms[mirror])
        in_use |= 1 << MIRROR_VIEW
    for light in range(len(lights)):
        if lights[light].castshadow and quality.shadow_size > 0:
            aim_light(views[FIRST_LIGHT_VIEW + light], lights[light], views[CAMERA_VIEW], quality)
            in_use |= 1 << (FIRST_LIGHT_VIEW + light)
    stage = Stage(geoms, lights, scene.quality, views, memory.outlines, order, memory.casters, mirror, in_use)
    for view in range(len(views)):
        if in_use >> view & 1:
            _outline_all(stage, view)
    return stage
