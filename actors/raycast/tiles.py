"""A tile of 4x4 pixels, one pixel to a lane and four samples to a pixel, and which shape each sample sees.

A sample starts with its whole share of the pixel. Transparent shapes take part of that share, the nearest
opaque shape or the sky takes the rest, and a mirror also passes its part on to the mirrored view.
"""

import numpy as np

from pixelfleet.actors.raycast.jit import inlined
from pixelfleet.actors.raycast.lanes import (
    WIDTH,
    Lanes,
    Mask,
    Vec,
    bitset,
    floor,
    lane_numbers,
    lanes,
    load,
    maximum,
    rsqrt,
    store,
    where,
    xyz,
)
from pixelfleet.actors.raycast.maths import vec
from pixelfleet.actors.raycast.scene import PLANE, Record, struct
from pixelfleet.actors.raycast.shapes import enter, is_behind
from pixelfleet.actors.raycast.views import ray_through

SIDE = 4
SAMPLES = 4
BACKGROUND = -1
# The standard multisampling pattern, in pixels from the pixel's centre.
SAMPLE_X = np.array([-0.125, 0.375, -0.375, 0.125], np.float32)
SAMPLE_Y = np.array([-0.375, -0.125, 0.125, 0.375], np.float32)
_SKY_DISTANCE = 0.7  # of the far plane's
_BACK_OF_PLANE_ALPHA = 0.3

TILE = struct(
    **dict.fromkeys(["x", "y"], ("f4", WIDTH)),  # of the pixels' centres
    **dict.fromkeys(["red", "green", "blue"], ("f4", WIDTH)),
    # By sample: the range of depths in sight, the opaque geom that ends it, and the share of the pixel left to give.
    **dict.fromkeys(["near", "depth", "owner", "share"], ("f4", SAMPLES * WIDTH)),
    # By sample, for the shape last weighed: where it is and how much of the pixel it takes.
    **dict.fromkeys(["distance", "weight"], ("f4", SAMPLES * WIDTH)),
    pixel="f4",  # a pixel's width on the screen; last, to keep the rest aligned
)


@inlined
def load_colour(target: Record, row: int) -> Vec:
    return xyz(load(target.red, row), load(target.green, row), load(target.blue, row))


@inlined
def store_colour(target: Record, row: int, colour: Vec) -> None:
    store(target.red, row, colour.x)
    store(target.green, row, colour.y)
    store(target.blue, row, colour.z)


@inlined
def pixel_weight(tile: Record) -> Lanes:
    return load(tile.weight, 0) + load(tile.weight, 1) + load(tile.weight, 2) + load(tile.weight, 3)


@inlined
def centre_ray(view: Record, tile: Record) -> Vec:
    return ray_through(view, load(tile.x, 0), load(tile.y, 0))


@inlined
def sample_place(tile: Record, sample: int) -> tuple[Lanes, Lanes]:
    return load(tile.x, 0) + SAMPLE_X[sample] * tile.pixel, load(tile.y, 0) + SAMPLE_Y[sample] * tile.pixel


@inlined
def sides(tile: Record) -> tuple[float, ...]:
    margin = tile.pixel * np.float32(0.5)
    return tile.x[0] - margin, tile.x[WIDTH - 1] + margin, tile.y[0] - margin, tile.y[WIDTH - 1] + margin


@inlined
def move_to(tile: Record, left: int, bottom: int) -> None:
    """Starts a black tile at a pixel, counted from the lower left as in OpenGL."""
    rows = floor(lane_numbers() * (1.0 / SIDE))
    store(tile.x, 0, (lane_numbers() - rows * SIDE + (left + 0.5)) * tile.pixel - 1.0)
    store(tile.y, 0, (rows + (bottom + 0.5)) * tile.pixel - 1.0)
    store_colour(tile, 0, xyz(0.0, 0.0, 0.0))


@inlined
def start_at_camera(view: Record, tile: Record, has_sky: bool) -> None:
    far = lanes(view.far)
    if has_sky:  # it is painted on a cylinder around the camera, and hides what lies beyond
        ray = centre_ray(view, tile)
        far = far * _SKY_DISTANCE * rsqrt(maximum(ray.x * ray.x + ray.y * ray.y, ray.z * ray.z))
    for sample in range(SAMPLES):
        store(tile.near, sample, lanes(view.near))
        store(tile.depth, sample, far)
        store(tile.owner, sample, lanes(BACKGROUND))
        store(tile.share, sample, lanes(1.0 / SAMPLES))


@inlined
def start_at_mirror(view: Record, tile: Record) -> None:
    """Carries on the samples that the mirror has just been weighed for."""
    for sample in range(SAMPLES):
        store(tile.near, sample, load(tile.distance, sample))
        store(tile.depth, sample, lanes(view.far))
        store(tile.owner, sample, lanes(BACKGROUND))
        store(tile.share, sample, load(tile.weight, sample))


@inlined
def _sight(view: Record, tile: Record, geom: Record, sample: int) -> tuple[Lanes, Mask]:
    """How far away a shape is, and whether nothing opaque found so far hides it."""
    x, y = sample_place(tile, sample)
    distance = enter(geom, vec(view.eye), ray_through(view, x, y))
    return distance, (distance <= load(tile.depth, sample)) & (distance >= load(tile.near, sample))


@inlined
def claim_nearer(view: Record, tile: Record, geom: Record, index: int) -> None:
    """The depth test: an opaque shape becomes the owner of samples where it is the nearest yet."""
    for sample in range(SAMPLES):
        distance, in_sight = _sight(view, tile, geom, sample)
        store(tile.depth, sample, where(in_sight, distance, load(tile.depth, sample)))
        store(tile.owner, sample, where(in_sight, index, load(tile.owner, sample)))


@inlined
def weigh_transparent(view: Record, tile: Record, geom: Record) -> None:
    alpha = geom.rgba[3] * (_BACK_OF_PLANE_ALPHA if geom.type == PLANE and is_behind(geom, vec(view.eye)) else 1.0)
    for sample in range(SAMPLES):
        distance, in_sight = _sight(view, tile, geom, sample)
        weight = where(in_sight, load(tile.share, sample) * alpha, 0.0)
        store(tile.distance, sample, distance)
        store(tile.weight, sample, weight)
        store(tile.share, sample, load(tile.share, sample) - weight)


@inlined
def weigh_owner(tile: Record, owner: int) -> None:
    """Gives an opaque shape, or the background, what is left of its samples."""
    for sample in range(SAMPLES):
        store(tile.distance, sample, load(tile.depth, sample))
        store(tile.weight, sample, where(load(tile.owner, sample) == owner, load(tile.share, sample), 0.0))


@inlined
def has_weight(tile: Record) -> bool:
    return bitset(pixel_weight(tile) > 0.0) != 0
