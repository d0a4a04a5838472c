"""Adds the colour of a shape, or of the sky, to the samples of a tile that it has been weighed for."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pixelfleet.actors.raycast.facets import facet_at, facet_normal
from pixelfleet.actors.raycast.jit import inlined
from pixelfleet.actors.raycast.lanes import WIDTH, Mask, Vec, bitset, lane_numbers, load, minimum, store, where
from pixelfleet.actors.raycast.lighting import illuminate
from pixelfleet.actors.raycast.maths import dot, vec
from pixelfleet.actors.raycast.mipmaps import Textures
from pixelfleet.actors.raycast.scene import PLANE, Record, struct
from pixelfleet.actors.raycast.shapes import axis
from pixelfleet.actors.raycast.stage import Stage
from pixelfleet.actors.raycast.textures import sky_colour, surface_colour
from pixelfleet.actors.raycast.tiles import (
    SAMPLE_X,
    SAMPLE_Y,
    SAMPLES,
    centre_ray,
    load_colour,
    pixel_weight,
    sample_place,
    store_colour,
)
from pixelfleet.actors.raycast.views import ray_through

# The points of one shape that need a colour. A limb covers few of a tile's samples, so these are packed together.
FRAGMENTS = struct(
    **dict.fromkeys(["x", "y", "sample_x", "sample_y", "distance", "weight"], ("f4", SAMPLES * WIDTH)),
    **dict.fromkeys(["red", "green", "blue"], ("f4", SAMPLES * WIDTH)),
    lane=("u4", SAMPLES * WIDTH),  # in the tile
)


@inlined
def _one_per_pixel(tile: Record, fragments: Record) -> int:
    for sample in range(SAMPLES):
        x, y = sample_place(tile, sample)
        covered = load(tile.weight, sample) > 0.0
        store(fragments.sample_x, 0, where(covered, x, load(fragments.sample_x, 0)))
        store(fragments.sample_y, 0, where(covered, y, load(fragments.sample_y, 0)))
        store(fragments.distance, 0, where(covered, load(tile.distance, sample), load(fragments.distance, 0)))
    store(fragments.x, 0, load(tile.x, 0))
    store(fragments.y, 0, load(tile.y, 0))
    store(fragments.weight, 0, pixel_weight(tile))
    return WIDTH


@inlined
def _one_per_sample(tile: Record, fragments: Record) -> int:
    covered, count = 0, 0
    for sample in range(SAMPLES):
        covered |= bitset(load(tile.weight, sample) > 0.0) << sample * WIDTH
    while covered:
        slot = trailing_zeros(covered)
        sample, lane = slot // WIDTH, slot % WIDTH
        fragments.x[count], fragments.y[count], fragments.lane[count] = tile.x[lane], tile.y[lane], lane
        fragments.sample_x[count] = tile.x[lane] + SAMPLE_X[sample] * tile.pixel
        fragments.sample_y[count] = tile.y[lane] + SAMPLE_Y[sample] * tile.pixel
        fragments.distance[count], fragments.weight[count] = tile.distance[slot], tile.weight[slot]
        count += 1
        covered &= covered - 1
    return count


@inlined
def _add_to_pixels(tile: Record, fragments: Record, count: int) -> None:
    for index in range(count):
        lane = fragments.lane[index]
        tile.red[lane] += fragments.red[index]
        tile.green[lane] += fragments.green[index]
        tile.blue[lane] += fragments.blue[index]


@inlined
def _pixel_steps(view: Record, pixel: float) -> tuple[Vec, Vec]:
    """How a ray changes from one pixel to the next, across and up."""
    return vec(view.right) * (view.half_width * pixel), vec(view.up) * (view.half_height * pixel)


@inlined
def _onto_plane(eye: Vec, ray: Vec, point: Vec, normal: Vec) -> Vec:
    return eye + ray * (dot(point - eye, normal) / dot(ray, normal))


@inlined
def _colour(
    stage: Stage,
    textures: Textures,
    areas: np.ndarray,
    view: Record,
    index: int,
    pixel: float,
    ray: Vec,
    hit: Vec,
    wanted: Mask,
) -> Vec:
    """The colour that the facet at `hit` has where `ray`, through the pixel's centre, meets its plane."""
    geom, eye = stage.geoms[index], vec(view.eye)
    facet = facet_at(geom, stage.quality[0], hit)
    on_plane, normal = (vec(geom.pos), axis(geom, 2)) if geom.type == PLANE else (facet.c.point, facet_normal(facet))
    point = _onto_plane(eye, ray, on_plane, normal)
    colour = illuminate(stage, areas, view, index, facet, point, wanted)
    if geom.texid >= 0:
        across, up = _pixel_steps(view, pixel)
        across, up = _onto_plane(eye, ray + across, point, normal), _onto_plane(eye, ray + up, point, normal)
        colour *= surface_colour(textures, geom, point, across - point, up - point, wanted)
    return minimum(colour, 1.0)


@inlined
def shade(
    stage: Stage, textures: Textures, areas: np.ndarray, view: Record, index: int, tile: Record, fragments: Record
) -> None:
    # A plane varies so slowly, and a mirror image is so faint, that one facet can stand for a whole pixel.
    by_pixel = stage.geoms[index].type == PLANE or view.mirrored
    count = _one_per_pixel(tile, fragments) if by_pixel else _one_per_sample(tile, fragments)
    for row in range((count + WIDTH - 1) // WIDTH):
        weight = load(fragments.weight, row)
        wanted = (weight > 0.0) & (lane_numbers() < count - row * WIDTH)  # other lanes hold leftovers
        to_sample = ray_through(view, load(fragments.sample_x, row), load(fragments.sample_y, row))
        hit = vec(view.eye) + to_sample * load(fragments.distance, row)
        ray = ray_through(view, load(fragments.x, row), load(fragments.y, row))
        colour = _colour(stage, textures, areas, view, index, tile.pixel, ray, hit, wanted)
        store_colour(fragments, row, where(wanted, colour * weight, 0.0))
    if by_pixel:
        store_colour(tile, 0, load_colour(tile, 0) + load_colour(fragments, 0))
    else:
        _add_to_pixels(tile, fragments, count)


@inlined
def shade_sky(textures: Textures, view: Record, tile: Record) -> None:
    across, up = _pixel_steps(view, tile.pixel)
    weight = pixel_weight(tile)
    colour = sky_colour(textures, centre_ray(view, tile), across, up, weight > 0.0)
    store_colour(tile, 0, load_colour(tile, 0) + colour * weight)
