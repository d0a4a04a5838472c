"""Draws the picture in tiles of 4x4 pixels, one pixel to a lane and four samples to a pixel.

A sample starts with its whole share of the pixel. Transparent shapes take part of that share, the nearest
opaque shape or the sky takes the rest, and a mirror also passes its part on to the mirrored view.
"""

import math
from typing import NamedTuple

import numpy as np

from pixelfleet.actors.raycast.changes import History, compare, empty_history, is_touched
from pixelfleet.actors.raycast.facets import facet_at, facet_normal
from pixelfleet.actors.raycast.jit import compiled, inlined, kernel
from pixelfleet.actors.raycast.lanes import (
    WIDTH,
    Lanes,
    Vec,
    bitset,
    floor,
    lane_numbers,
    lanes,
    load,
    maximum,
    minimum,
    store,
    where,
    xyz,
)
from pixelfleet.actors.raycast.lighting import illuminate
from pixelfleet.actors.raycast.maths import clip, dot, length, vec
from pixelfleet.actors.raycast.mipmaps import NO_SKY, Textures
from pixelfleet.actors.raycast.scene import PLANE, Record, Scene, struct
from pixelfleet.actors.raycast.shapes import axis, enter, is_behind
from pixelfleet.actors.raycast.stage import Stage, StageMemory, set_stage, stage_memory
from pixelfleet.actors.raycast.textures import sky_colour, surface_colour
from pixelfleet.actors.raycast.views import CAMERA_VIEW, MIRROR_VIEW, clear_area, find_overlaps, ray_through

SIDE = 4
SAMPLES = 4
# The standard multisampling pattern, in pixels from the pixel's centre.
_SAMPLE_X = (-0.125, 0.375, -0.375, 0.125)
_SAMPLE_Y = (-0.375, -0.125, 0.125, 0.375)
_BACKGROUND = -1
_SKY_DISTANCE = 0.7  # of the far plane's
_BACK_OF_PLANE_ALPHA = 0.3

TILE = struct(
    pixel="f4",  # a pixel's width on the screen
    **dict.fromkeys(["x", "y"], ("f4", WIDTH)),  # of the pixels' centres
    **dict.fromkeys(["red", "green", "blue"], ("f4", WIDTH)),
    # By sample: the range of depths in sight, the opaque geom that ends it, and the share of the pixel left to give.
    **dict.fromkeys(["near", "depth", "owner", "share"], ("f4", SAMPLES * WIDTH)),
    # By sample, for the shape being shaded: where it is and how much of the pixel it takes.
    **dict.fromkeys(["distance", "weight"], ("f4", SAMPLES * WIDTH)),
)


class Canvas(NamedTuple):
    """The latest picture, and all the memory that drawing the next one takes."""

    image: np.ndarray
    history: History
    stage: StageMemory
    tile: np.ndarray  # one element
    candidates: np.ndarray  # room for a list of geoms


def blank_canvas(size: int, geoms: int) -> Canvas:
    image, history = np.zeros((size, size, 3), np.uint8), empty_history(geoms, tiles=math.ceil(size / SIDE) ** 2)
    return Canvas(image, history, stage_memory(geoms), np.zeros(1, TILE), np.zeros(geoms, np.int64))


@inlined
def _ray(view: Record, tile: Record, right: float, up: float) -> Vec:
    """The rays that pass the given number of pixels from the pixels' centres."""
    return ray_through(view, load(tile.x, 0) + lanes(right) * tile.pixel, load(tile.y, 0) + lanes(up) * tile.pixel)


@inlined
def _sample_ray(view: Record, tile: Record, sample: int) -> Vec:
    return _ray(view, tile, _SAMPLE_X[sample], _SAMPLE_Y[sample])


@inlined
def _total(by_sample: np.ndarray) -> Lanes:
    return load(by_sample, 0) + load(by_sample, 1) + load(by_sample, 2) + load(by_sample, 3)


@inlined
def _onto_plane(eye: Vec, ray: Vec, point: Vec, normal: Vec) -> Vec:
    return eye + ray * (dot(point - eye, normal) / dot(ray, normal))


@inlined
def _texture_colour(
    textures: Textures, view: Record, tile: Record, geom: Record, point: Vec, normal: Vec, weight: Lanes
) -> Vec:
    eye = vec(view.eye)
    across = _onto_plane(eye, _ray(view, tile, 1.0, 0.0), point, normal) - point
    up = _onto_plane(eye, _ray(view, tile, 0.0, 1.0), point, normal) - point
    return surface_colour(textures, geom, point, across, up, weight > 0.0)


@inlined
def _hit(view: Record, tile: Record, sample: int) -> Vec:
    return vec(view.eye) + _sample_ray(view, tile, sample) * load(tile.distance, sample)


@inlined
def _any_hit(view: Record, tile: Record) -> Vec:
    hit = _hit(view, tile, 0)
    for sample in range(1, SAMPLES):
        hit = where(load(tile.weight, sample) > 0.0, _hit(view, tile, sample), hit)
    return hit


@inlined
def _shade(stage: Stage, textures: Textures, areas: np.ndarray, view: Record, tile: Record, index: int) -> Vec:
    """What a shape adds to the tile, given its distance and weight at each sample."""
    geom, total = stage.geoms[index], xyz(0.0, 0.0, 0.0)
    # A plane varies so slowly, and a mirror image is so faint, that one facet can stand for a whole pixel.
    by_pixel = geom.type == PLANE or view.mirrored
    for sample in range(1 if by_pixel else SAMPLES):
        weight = _total(tile.weight) if by_pixel else load(tile.weight, sample)
        if not bitset(weight > 0.0):
            continue
        facet = facet_at(geom, stage.quality[0], _any_hit(view, tile) if by_pixel else _hit(view, tile, sample))
        normal = axis(geom, 2) if geom.type == PLANE else facet_normal(facet)
        point = _onto_plane(vec(view.eye), _ray(view, tile, 0.0, 0.0), facet.c.point, normal)
        colour = illuminate(stage, areas, view, index, facet, point, weight > 0.0)
        if geom.texid >= 0:
            colour *= _texture_colour(textures, view, tile, geom, point, normal, weight)
        total += where(weight > 0.0, minimum(colour, 1.0) * weight, 0.0)
    return total


@inlined
def _find_nearest(view: Record, tile: Record, geom: Record, index: int) -> None:
    for sample in range(SAMPLES):
        distance, depth = enter(geom, vec(view.eye), _sample_ray(view, tile, sample)), load(tile.depth, sample)
        nearer = (distance <= depth) & (distance >= load(tile.near, sample))
        store(tile.depth, sample, where(nearer, distance, depth))
        store(tile.owner, sample, where(nearer, index, load(tile.owner, sample)))


@inlined
def _weigh_transparent(view: Record, tile: Record, geom: Record) -> None:
    alpha = geom.rgba[3] * (_BACK_OF_PLANE_ALPHA if geom.type == PLANE and is_behind(geom, vec(view.eye)) else 1.0)
    for sample in range(SAMPLES):
        distance, share = enter(geom, vec(view.eye), _sample_ray(view, tile, sample)), load(tile.share, sample)
        in_sight = (distance <= load(tile.depth, sample)) & (distance >= load(tile.near, sample))
        weight = where(in_sight, share * alpha, 0.0)
        store(tile.distance, sample, distance)
        store(tile.weight, sample, weight)
        store(tile.share, sample, share - weight)


@inlined
def _weigh_owner(tile: Record, owner: int) -> bool:
    """Gives an opaque shape, or the background, what is left of its samples. False if that is nothing."""
    for sample in range(SAMPLES):
        store(tile.distance, sample, load(tile.depth, sample))
        store(tile.weight, sample, where(load(tile.owner, sample) == owner, load(tile.share, sample), 0.0))
    return bitset(_total(tile.weight) > 0.0) != 0


@inlined
def _draw_shapes(
    stage: Stage, textures: Textures, areas: np.ndarray, view: Record, tile: Record, candidates: np.ndarray
) -> Vec:
    opaque, total = 0, xyz(0.0, 0.0, 0.0)
    while opaque < len(candidates) and not stage.geoms[candidates[opaque]].transparent:
        _find_nearest(view, tile, stage.geoms[candidates[opaque]], candidates[opaque])
        opaque += 1
    # MuJoCo blends each transparent shape twice: from near to far, and back again.
    blends = 2 * (len(candidates) - opaque)
    for turn in range(blends + opaque):
        if turn < blends:
            index = candidates[opaque + min(turn, blends - 1 - turn)]
            _weigh_transparent(view, tile, stage.geoms[index])
        else:
            index = candidates[turn - blends]
            _weigh_owner(tile, index)
        total += _shade(stage, textures, areas, view, tile, index)
    return total


@inlined
def _draw_sky(textures: Textures, view: Record, tile: Record) -> Vec:
    if textures.sky == NO_SKY or not _weigh_owner(tile, _BACKGROUND):
        return xyz(0.0, 0.0, 0.0)
    ray, weight = _ray(view, tile, 0.0, 0.0), _total(tile.weight)
    across, up = _ray(view, tile, 1.0, 0.0) - ray, _ray(view, tile, 0.0, 1.0) - ray
    return sky_colour(textures, ray, across, up, weight > 0.0) * weight


@inlined
def _start_at_camera(view: Record, tile: Record, has_sky: bool) -> None:
    far = lanes(view.far)
    if has_sky:  # it is painted on a cylinder around the camera, and hides what lies beyond
        ray = _ray(view, tile, 0.0, 0.0)
        far = far * _SKY_DISTANCE / maximum(length(xyz(ray.x, ray.y, 0.0)), abs(ray.z))
    for sample in range(SAMPLES):
        store(tile.near, sample, lanes(view.near))
        store(tile.depth, sample, far)
        store(tile.owner, sample, lanes(_BACKGROUND))
        store(tile.share, sample, lanes(1.0 / SAMPLES))


@inlined
def _start_at_mirror(view: Record, tile: Record) -> None:
    """Carries on the samples that the mirror has just been weighed for."""
    for sample in range(SAMPLES):
        store(tile.near, sample, load(tile.distance, sample))
        store(tile.depth, sample, lanes(view.far))
        store(tile.owner, sample, lanes(_BACKGROUND))
        store(tile.share, sample, load(tile.weight, sample))


@inlined
def _draw_tile(stage: Stage, textures: Textures, areas: np.ndarray, tile: Record, room: np.ndarray) -> Vec:
    margin, total = tile.pixel * np.float32(0.5), xyz(0.0, 0.0, 0.0)
    sides = tile.x[0] - margin, tile.x[WIDTH - 1] + margin, tile.y[0] - margin, tile.y[WIDTH - 1] + margin
    for view in range(len(areas)):
        clear_area(areas[view])
    _start_at_camera(stage.views[CAMERA_VIEW], tile, textures.sky != NO_SKY)
    for view in range(CAMERA_VIEW, MIRROR_VIEW + 1):
        count = find_overlaps(stage.outlines[view], stage.order, sides, areas[view], room)
        total += _draw_shapes(stage, textures, areas, stage.views[view], tile, room[:count])
        if view == CAMERA_VIEW:
            total += _draw_sky(textures, stage.views[view], tile)
            if not _weigh_owner(tile, stage.mirror):
                break
            _start_at_mirror(stage.views[MIRROR_VIEW], tile)
    return total


@inlined
def _move_tile(tile: Record, left: int, bottom: int) -> None:
    rows = floor(lane_numbers() * (1.0 / SIDE))
    store(tile.x, 0, (lane_numbers() - rows * SIDE + (left + 0.5)) * tile.pixel - 1.0)
    store(tile.y, 0, (rows + (bottom + 0.5)) * tile.pixel - 1.0)


@inlined
def _write_tile(image: np.ndarray, tile: Record, left: int, bottom: int, colour: Vec) -> None:
    levels, size = clip(colour, 0.0, 1.0) * 255.0 + 0.5, len(image)
    store(tile.red, 0, levels.x)
    store(tile.green, 0, levels.y)
    store(tile.blue, 0, levels.z)
    for row in range(min(SIDE, size - bottom)):
        for column in range(min(SIDE, size - left)):
            pixel, lane = image[size - 1 - bottom - row, left + column], row * SIDE + column
            pixel[0], pixel[1], pixel[2] = tile.red[lane], tile.green[lane], tile.blue[lane]


@compiled
def _redraw(scene: Scene, textures: Textures, canvas: Canvas) -> None:
    stage, tile, history, image = set_stage(scene, canvas.stage), canvas.tile[0], canvas.history, canvas.image
    turned, changes = compare(history, stage, canvas.stage)
    tile.pixel, number = 2.0 / len(image), 0
    for bottom in range(0, len(image), SIDE):
        for left in range(0, len(image), SIDE):
            if turned or is_touched(history, stage, changes, number):
                _move_tile(tile, left, bottom)
                colour = _draw_tile(stage, textures, history.areas[number], tile, canvas.candidates)
                _write_tile(image, tile, left, bottom, colour)
            number += 1


@kernel
def draw(scene: Scene, textures: Textures, canvas: Canvas) -> None:
    """Brings the canvas's image up to date."""
    _redraw(scene, textures, canvas)
