"""Finds the tiles that would come out exactly as they did in the last picture, so that they need not be drawn.

A tile depends on the shapes that it looked up, and it notes the area of each view in which it looked. It stays
as it is unless a shape that has changed touches one of those areas, from its old place or from its new one.
"""

from typing import NamedTuple

import numpy as np

from pixelfleet.actors.raycast.jit import compiled, inlined
from pixelfleet.actors.raycast.scene import GEOM, LIGHT, MAX_LIGHTS, struct
from pixelfleet.actors.raycast.stage import Stage, StageMemory, stage_memory
from pixelfleet.actors.raycast.views import AREA, CAMERA_VIEW, VIEW, VIEWS, copy_outline, touches_any

_SUMMARY = struct(geoms="i8", lights="i8", mirror="i8", views_in_use="i8")
_EYE_BYTES = VIEW["eye"].itemsize  # the first field


class History(NamedTuple):
    """A copy of the last picture's stage. It starts as zeros, which no camera matches."""

    summary: np.ndarray
    geoms: np.ndarray
    lights: np.ndarray
    last: StageMemory
    changed: np.ndarray  # by view: the outlines of shapes that have changed, old and new
    areas: np.ndarray  # by tile and view


def empty_history(geoms: int, tiles: int) -> History:
    copies = np.zeros(1, _SUMMARY), np.zeros(geoms, GEOM), np.zeros(MAX_LIGHTS, LIGHT)
    return History(*copies, stage_memory(geoms), stage_memory(2 * geoms).outlines, np.zeros((tiles, VIEWS), AREA))


@inlined
def _same(old: np.ndarray, new: np.ndarray, start: int = 0) -> bool:
    """Whether the bytes of `new`, from `start` on, are those at the same place in `old`."""
    old_bytes, new_bytes, differences = old.view(np.uint8), new.view(np.uint8), 0
    for index in range(start, len(new_bytes)):
        differences |= old_bytes[index] ^ new_bytes[index]
    return differences == 0


@inlined
def _copy(old: np.ndarray, new: np.ndarray) -> None:
    old_bytes, new_bytes = old.view(np.uint8), new.view(np.uint8)
    for index in range(len(new_bytes)):
        old_bytes[index] = new_bytes[index]


@inlined
def _same_setting(history: History, stage: Stage) -> bool:
    """Whether a shape that has not changed looks as it did."""
    last = history.summary[0]
    same_parts = (last.lights, last.mirror, last.views_in_use) == (len(stage.lights), stage.mirror, stage.views_in_use)
    return same_parts and _same(history.lights, stage.lights) and _same(history.last.views, stage.views)


@compiled
def _note_changed(
    history: History, stage: Stage, source: StageMemory, shapes: int, same_setting: bool, count: int
) -> int:
    """Adds to `history.changed`, after its first `count`, the outlines in `source` of shapes that have changed."""
    in_both = min(history.summary[0].geoms, len(stage.geoms)) if same_setting else 0
    for slot in range(shapes):
        index = source.order[slot]
        if index >= in_both or not _same(history.geoms[index : index + 1], stage.geoms[index : index + 1]):
            for view in range(VIEWS):
                if stage.views_in_use >> view & 1:
                    copy_outline(history.changed[view], count, source.outlines[view], slot)
            count += 1
    return count


@compiled
def compare(history: History, stage: Stage, memory: StageMemory) -> tuple[bool, int]:
    """Moves the history on to this stage. Returns whether the camera has turned, and how many outlines changed.

    The sky is the one thing that stays as it is when the camera moves without turning.
    """
    last, camera = history.summary[0], slice(CAMERA_VIEW, CAMERA_VIEW + 1)
    turned = not _same(history.last.views[camera], stage.views[camera], _EYE_BYTES)
    same_setting = _same_setting(history, stage)
    count = _note_changed(history, stage, history.last, last.geoms, same_setting, 0)
    count = _note_changed(history, stage, memory, len(stage.geoms), same_setting, count)
    last.geoms, last.lights = len(stage.geoms), len(stage.lights)
    last.mirror, last.views_in_use = stage.mirror, stage.views_in_use
    _copy(history.geoms, stage.geoms)
    _copy(history.lights, stage.lights)
    _copy(history.last.views, memory.views)
    _copy(history.last.order, memory.order)
    _copy(history.last.outlines.reshape(-1), memory.outlines.reshape(-1))
    return turned, count


@inlined
def is_touched(history: History, stage: Stage, changes: int, tile: int) -> bool:
    for view in range(VIEWS):
        if stage.views_in_use >> view & 1 and touches_any(history.changed[view], changes, history.areas[tile, view]):
            return True
    return False
