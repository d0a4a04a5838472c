"""A model's textures at every level of detail, packed for compiled code."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from pixelfleet.actors.raycast.scene import struct

TEXTURE = struct(first_level="i4", levels="i4", is_cube="?")  # no levels: it cannot be drawn
# Faces are stored one after another, each with a border of one texel, so that filtering needs no wrapping.
LEVEL = struct(start="i4", width="f4", height="f4", face_stride="f4")
NO_SKY = -1

_MAX_TEXELS = 2**24 * 0.9  # offsets into a level, border included, must be exact as float32


class Textures(NamedTuple):
    table: np.ndarray  # by MuJoCo's texture id
    levels: np.ndarray
    texels: np.ndarray  # uint32, red in the low byte
    sky: int


class _Source(NamedTuple):
    kind: int
    width: int
    height: int
    rgb: bytes  # empty unless it is plain RGB of a size that can be drawn


def load_textures(model: mujoco.MjModel) -> Textures:
    return _pack(tuple(_source(model, index) for index in range(model.ntex)))


def _source(model: mujoco.MjModel, index: int) -> _Source:
    width, height, start = int(model.tex_width[index]), int(model.tex_height[index]), model.tex_adr[index]
    plain = model.tex_nchannel[index] == 3 and model.tex_colorspace[index] != mujoco.mjtColorSpace.mjCOLORSPACE_SRGB
    count = 3 * width * height if plain and width * height <= _MAX_TEXELS else 0
    return _Source(int(model.tex_type[index]), width, height, model.tex_data[start : start + count].tobytes())


@functools.lru_cache(maxsize=2)  # environments of one task share the work and the memory
def _pack(sources: tuple[_Source, ...]) -> Textures:
    levels: list[tuple[int, ...]] = []
    table, texels = [], [np.zeros(1, np.uint32)]  # never empty, so that there is always a texel to read
    for source in sources:
        is_cube = source.kind != mujoco.mjtTexture.mjTEXTURE_2D
        pyramid = list(_pyramid(source, is_cube)) if source.rgb else []
        table.append((len(levels), len(pyramid), is_cube))
        for faces in pyramid:
            count, height, width, _ = faces.shape
            bordered = _bordered_words(faces, is_cube)
            levels.append((sum(map(len, texels)), width, height, bordered[0].size if count > 1 else 0))
            texels.append(bordered.ravel())
    skies = (index for index, source in enumerate(sources) if source.kind == mujoco.mjtTexture.mjTEXTURE_SKYBOX)
    return Textures(np.array(table, TEXTURE), np.array(levels, LEVEL), np.concatenate(texels), next(skies, NO_SKY))


def _pyramid(source: _Source, is_cube: bool) -> Iterator[np.ndarray]:
    """Arrays of (face, row, column, channel). A cube may have one face that stands for all six."""
    faces = np.frombuffer(source.rgb, np.uint8).reshape(-1, source.width if is_cube else source.height, source.width, 3)
    yield faces
    while max(faces.shape[1:3]) > 1:
        faces = (_halve(_halve(faces, axis=1), axis=2) + 0.5).astype(np.uint8)
        yield faces


def _halve(faces: np.ndarray, axis: int) -> np.ndarray:
    """Samples linearly at the centres of the larger texels, as Mesa does; odd sizes round down."""
    old = faces.shape[axis]
    new = max(old // 2, 1)
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    before = centres.astype(int)
    fraction = (centres - before).astype(np.float32).reshape(-1, *[1] * (faces.ndim - axis - 1))
    return faces.take(before, axis) * (1 - fraction) + faces.take(before + 1, axis, mode="clip") * fraction


def _bordered_words(faces: np.ndarray, is_cube: bool) -> np.ndarray:
    words = np.zeros((*faces.shape[:3], 4), np.uint8)
    words[..., :3] = faces
    return np.pad(words.view("<u4")[..., 0], ((0, 0), (1, 1), (1, 1)), mode="edge" if is_cube else "wrap")
