"""Draws the picture in tiles of 4x4 pixels, one pixel to a lane and four samples to a pixel.

A sample starts with its whole share of the pixel. Transparent shapes take part of that share, the nearest
opaque shape or the sky takes the rest, and a mirror also passes its part on to the mirrored view.
"""

from typing import NamedTuple

import numpy as np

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
from pixelfleet.actors.raycast.stage import Stage, StageMemory, set_stage
from pixelfleet.actors.raycast.textures import sky_colour, surface_colour
from pixelfleet.actors.raycast.views import CAMERA_VIEW, MIRROR_VIEW, find_overlaps, ray_through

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


class TileMemory(NamedTuple):
    tile: np.ndarray
    candidates: np.ndarray


def tile_memory(geoms: int) -> TileMemory:
    return TileMemory(np.zeros(1, TILE), np.zeros(geoms, np.int64))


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


@compiled
def _shade(stage: Stage, textures: Textures, view: Record, tile: Record, index: int) -> Vec:
    """What a shape adds to the tile, given its distance and weight at each sample."""
    geom, eye, total = stage.geoms[index], vec(view.eye), xyz(0.0, 0.0, 0.0)
    ray = _ray(view, tile, 0.0, 0.0)
    # A plane varies so slowly that one point per pixel does.
    for sample in range(1 if geom.type == PLANE else SAMPLES):
        weight = _total(tile.weight) if geom.type == PLANE else load(tile.weight, sample)
        if not bitset(weight > 0.0):
            continue
        if geom.type == PLANE:
            hit = _onto_plane(eye, ray, vec(geom.pos), axis(geom, 2))
        else:
            hit = eye + _sample_ray(view, tile, sample) * load(tile.distance, sample)
        facet = facet_at(geom, stage.quality[0], hit)
        normal = facet_normal(facet)
        point = hit if geom.type == PLANE else _onto_plane(eye, ray, facet.c.point, normal)
        colour = illuminate(stage, view, index, facet, point, weight > 0.0)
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


@compiled
def _draw_shapes(stage: Stage, textures: Textures, view: Record, tile: Record, candidates: np.ndarray) -> Vec:
    opaque, total = 0, xyz(0.0, 0.0, 0.0)
    while opaque < len(candidates) and not stage.geoms[candidates[opaque]].transparent:
        _find_nearest(view, tile, stage.geoms[candidates[opaque]], candidates[opaque])
        opaque += 1
    # MuJoCo blends each transparent shape twice: from near to far, and back again.
    transparent = len(candidates) - opaque
    for turn in range(2 * transparent):
        index = candidates[opaque + min(turn, 2 * transparent - 1 - turn)]
        _weigh_transparent(view, tile, stage.geoms[index])
        total += _shade(stage, textures, view, tile, index)
    for index in candidates[:opaque]:
        if _weigh_owner(tile, index):
            total += _shade(stage, textures, view, tile, index)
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
def _draw_tile(stage: Stage, textures: Textures, tile: Record, room: np.ndarray) -> Vec:
    margin = tile.pixel * np.float32(0.5)
    area = tile.x[0] - margin, tile.x[WIDTH - 1] + margin, tile.y[0] - margin, tile.y[WIDTH - 1] + margin
    camera, mirrored = stage.views[CAMERA_VIEW], stage.views[MIRROR_VIEW]
    _start_at_camera(camera, tile, textures.sky != NO_SKY)
    count = find_overlaps(stage.outlines[CAMERA_VIEW], stage.order, area, room)
    total = _draw_shapes(stage, textures, camera, tile, room[:count]) + _draw_sky(textures, camera, tile)
    if _weigh_owner(tile, stage.mirror):
        _start_at_mirror(mirrored, tile)
        count = find_overlaps(stage.outlines[MIRROR_VIEW], stage.order, area, room)
        total += _draw_shapes(stage, textures, mirrored, tile, room[:count])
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
def _draw(scene: Scene, textures: Textures, for_stage: StageMemory, for_tiles: TileMemory, image: np.ndarray) -> None:
    stage, tile = set_stage(scene, for_stage), for_tiles.tile[0]
    tile.pixel = 2.0 / len(image)
    for bottom in range(0, len(image), SIDE):
        for left in range(0, len(image), SIDE):
            _move_tile(tile, left, bottom)
            _write_tile(image, tile, left, bottom, _draw_tile(stage, textures, tile, for_tiles.candidates))


@kernel
def draw(scene: Scene, textures: Textures, for_stage: StageMemory, for_tiles: TileMemory, image: np.ndarray) -> None:
    """Fills a square RGB image."""
    _draw(scene, textures, for_stage, for_tiles, image)
