"""Draws the picture tile by tile, in the order of MuJoCo's passes."""

import math
from typing import NamedTuple

import numpy as np

from pixelfleet.actors.raycast import tiles
from pixelfleet.actors.raycast.changes import History, compare, empty_history, is_touched
from pixelfleet.actors.raycast.jit import compiled, inlined, kernel
from pixelfleet.actors.raycast.lanes import aligned_record
from pixelfleet.actors.raycast.maths import clip
from pixelfleet.actors.raycast.mipmaps import NO_SKY, Textures
from pixelfleet.actors.raycast.scene import Record, Scene
from pixelfleet.actors.raycast.shading import FRAGMENTS, shade, shade_sky
from pixelfleet.actors.raycast.stage import Stage, StageMemory, set_stage, stage_memory
from pixelfleet.actors.raycast.support import first_obstacle
from pixelfleet.actors.raycast.tiles import SIDE
from pixelfleet.actors.raycast.views import CAMERA_VIEW, MIRROR_VIEW, clear_area, find_overlaps


class Canvas(NamedTuple):
    """The latest picture, and all the memory that drawing the next one takes."""

    image: np.ndarray
    history: History
    stage: StageMemory
    tile: np.ndarray  # one element
    fragments: np.ndarray  # one element
    candidates: np.ndarray  # room for a list of geoms


def blank_canvas(size: int, geoms: int) -> Canvas:
    image, history = np.zeros((size, size, 3), np.uint8), empty_history(geoms, tiles=math.ceil(size / SIDE) ** 2)
    scratch = aligned_record(tiles.TILE), aligned_record(FRAGMENTS), np.zeros(geoms, np.int64)
    return Canvas(image, history, stage_memory(geoms), *scratch)


@inlined
def _draw_shapes(stage: Stage, textures: Textures, areas: np.ndarray, view_number: int, canvas: Canvas) -> None:
    view, tile, found, opaque = stage.views[view_number], canvas.tile[0], canvas.candidates, 0
    count = find_overlaps(stage.outlines[view_number], stage.order, tiles.sides(tile), areas[view_number], found)
    while opaque < count and not stage.geoms[found[opaque]].transparent:
        tiles.claim_nearer(view, tile, stage.geoms[found[opaque]], found[opaque])
        opaque += 1
    # MuJoCo blends each transparent shape twice: from near to far, and back again.
    blends = 2 * (count - opaque)
    for turn in range(blends + opaque):
        if turn < blends:
            index = found[opaque + min(turn, blends - 1 - turn)]
            tiles.weigh_transparent(view, tile, stage.geoms[index])
        else:
            index = found[turn - blends]
            tiles.weigh_owner(tile, index)
        if tiles.has_weight(tile):
            shade(stage, textures, areas, view, index, tile, canvas.fragments[0])


@inlined
def _draw_tile(stage: Stage, textures: Textures, areas: np.ndarray, canvas: Canvas) -> None:
    tile, has_sky = canvas.tile[0], textures.sky != NO_SKY
    for view in range(len(areas)):
        clear_area(areas[view])
    tiles.start_at_camera(stage.views[CAMERA_VIEW], tile, has_sky)
    for view in range(CAMERA_VIEW, MIRROR_VIEW + 1):  # a loop, so that the drawing code is inlined only once
        _draw_shapes(stage, textures, areas, view, canvas)
        if view == CAMERA_VIEW:
            tiles.weigh_owner(tile, tiles.BACKGROUND)
            if has_sky and tiles.has_weight(tile):
                shade_sky(textures, stage.views[view], tile)
            tiles.weigh_owner(tile, stage.mirror)
            if not tiles.has_weight(tile):
                return
            tiles.start_at_mirror(stage.views[MIRROR_VIEW], tile)


@inlined
def _write_tile(image: np.ndarray, tile: Record, left: int, bottom: int) -> None:
    tiles.store_colour(tile, 0, clip(tiles.load_colour(tile, 0), 0.0, 1.0) * 255.0 + 0.5)
    size = len(image)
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
                tiles.move_to(tile, left, bottom)
                _draw_tile(stage, textures, history.areas[number], canvas)
                _write_tile(image, tile, left, bottom)
            number += 1


@kernel
def draw(scene: Scene, textures: Textures, canvas: Canvas) -> str:
    """Brings the canvas's image up to date, or else leaves it alone and names what cannot be drawn."""
    obstacle = first_obstacle(scene, textures)
    if not len(obstacle):
        _redraw(scene, textures, canvas)
    return obstacle
