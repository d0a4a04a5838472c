"""A run's replay as episodes."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pixelfleet.common.errors import UsageError
from pixelfleet.replay_service import chunk
from pixelfleet.replay_service.chunk import Chunk
from pixelfleet.replay_service.segments import Segments


class RecordedEpisode(NamedTuple):
    """`actions[t]` was taken at `images[t]`, earned `rewards[t]`, and led to `images[t + 1]`."""

    images: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray
    env: int
    episode: int
    whole: bool
    """False if its start has left the replay window, or its end was never reached."""


def load_episodes(run_dir: str | Path, partial: bool = False) -> Iterator[RecordedEpisode]:
    """The whole episodes in the order that they ended, a file at a time. With `partial`, the others too."""
    folder = Path(run_dir).expanduser() / "replay"
    if not folder.is_dir():
        raise UsageError(f"{run_dir} holds no replay")
    return (episode for episode in _episodes(folder) if episode.whole or partial)


def _episodes(folder: Path) -> Iterator[RecordedEpisode]:
    under_way: dict[int, list[Chunk]] = {}
    for table in Segments(folder).read(range(sys.maxsize)):
        rows = chunk.from_table(table)
        starts = np.flatnonzero(np.diff(rows.env, prepend=-1) | np.diff(rows.episode, prepend=-1))
        for start, stop in zip(starts, [*starts[1:], len(rows.env)], strict=True):
            piece, env = rows.select(np.arange(start, stop)), int(rows.env[start])
            if env in under_way and piece.step[0] == 0:
                yield _join(under_way.pop(env))
            under_way.setdefault(env, []).append(piece)
            if piece.last[-1]:
                yield _join(under_way.pop(env))
    yield from map(_join, under_way.values())


def _join(pieces: list[Chunk]) -> RecordedEpisode:
    rows = chunk.concatenate(pieces)
    place, whole = (int(rows.env[0]), int(rows.episode[0])), bool(rows.step[0] == 0 and rows.last[-1])
    return RecordedEpisode(rows.image, rows.action[1:], rows.reward[1:], rows.discount[1:], *place, whole)
