"""Looks up textures with trilinear filtering: flat ones on planes, cubes on solids and in the sky.

Each lookup takes a pixel's point and how far that point moves from one pixel to the next, across and up.
"""

from pixelfleet.actors.raycast.jit import compiled, inlined
from pixelfleet.actors.raycast.lanes import (
    Mask,
    Vec,
    floor,
    gather_rgb,
    lanes,
    largest,
    maximum,
    smallest,
    where,
    xyz,
)
from pixelfleet.actors.raycast.maths import TINY, clip, dot, log2, mix, vec
from pixelfleet.actors.raycast.mipmaps import Textures
from pixelfleet.actors.raycast.scene import Record
from pixelfleet.actors.raycast.shapes import local_point, major_axis, to_local


@inlined
def _bilinear(textures: Textures, level: Record, place: Vec) -> Vec:
    x, y = place.x * level.width + 0.5, place.y * level.height + 0.5  # half a texel back, one on for the border
    column, row, row_stride = floor(x), floor(y), lanes(level.width) + 2.0
    corner = place.z * level.face_stride + row * row_stride + column
    texels, start, below = textures.texels, level.start, corner + row_stride
    upper = mix(gather_rgb(texels, start, corner), gather_rgb(texels, start + 1, corner), x - column)
    lower = mix(gather_rgb(texels, start, below), gather_rgb(texels, start + 1, below), x - column)
    return mix(upper, lower, y - row)


@compiled
def _trilinear(textures: Textures, texture: Record, place: Vec, across: Vec, up: Vec, wanted: Mask) -> Vec:
    """`place` holds the two texture coordinates, from 0 to 1, and the number of the face."""
    finest = textures.levels[texture.first_level]
    resolution = xyz(finest.width, finest.height, 0.0)
    across, up = across * resolution, up * resolution
    footprint = clip(maximum(dot(across, across), dot(up, up)), TINY, 1.0 / TINY)
    detail = clip(0.5 * log2(footprint), 0.0, texture.levels - 1)
    first, last = smallest(where(wanted, detail, texture.levels)), largest(where(wanted, -floor(-detail), 0.0))
    place, total = clip(place, 0.0, xyz(1.0, 1.0, 5.0)), xyz(0.0, 0.0, 0.0)
    for level in range(int(first), int(last) + 1):
        weight = maximum(1.0 - abs(detail - level), 0.0)
        total += _bilinear(textures, textures.levels[texture.first_level + level], place) * weight
    return total * (1.0 / 255.0)


@inlined
def _onto_face(face: Vec, direction: Vec) -> Vec:
    """Where a direction pierces the plane of a face of the cube, in OpenGL's coordinates for that face."""
    u = direction.x * (abs(face.y) + face.z) - direction.z * face.x
    v = direction.z * face.y - direction.y * (1.0 - abs(face.y))
    return xyz(u, v, 0.0) * (0.5 / dot(direction, face)) + xyz(0.5, 0.5, 0.0)


@compiled
def _cube_colour(textures: Textures, texture: Record, direction: Vec, across: Vec, up: Vec, wanted: Mask) -> Vec:
    face = major_axis(direction)
    number = floor(dot(abs(face), xyz(0.5, 2.5, 4.5)) - dot(face, xyz(0.5, 0.5, 0.5)) + 0.5)  # +x, -x, +y, ...
    place = _onto_face(face, direction)
    across, up = _onto_face(face, direction + across) - place, _onto_face(face, direction + up) - place
    return _trilinear(textures, texture, xyz(place.x, place.y, number), across, up, wanted)


@inlined
def _y_up(direction: Vec) -> Vec:
    return xyz(direction.x, direction.z, -direction.y)


@inlined
def sky_colour(textures: Textures, ray: Vec, across: Vec, up: Vec, wanted: Mask) -> Vec:
    return _cube_colour(textures, textures.table[textures.sky], _y_up(ray), _y_up(across), _y_up(up), wanted)


@inlined
def surface_colour(textures: Textures, geom: Record, point: Vec, across: Vec, up: Vec, wanted: Mask) -> Vec:
    texture, size = textures.table[geom.texid], vec(geom.size)
    point, across, up = local_point(geom, point), to_local(geom, across), to_local(geom, up)
    stretch = xyz(1.0, 1.0, 1.0) if geom.texuniform else 1.0 / size
    if texture.is_cube:
        return _cube_colour(textures, texture, point * stretch, across * stretch, up * stretch, wanted)
    repeat_x, repeat_y = lanes(geom.texrepeat[0]), lanes(geom.texrepeat[1])
    scale = xyz(where(repeat_x > 0.0, repeat_x, 1.0), -where(repeat_y > 0.0, repeat_y, 1.0), 0.0) * stretch * 0.5
    place = (point + xyz(size.x, -size.y, 0.0)) * scale
    return _trilinear(textures, texture, place - floor(place), across * scale, up * scale, wanted)
