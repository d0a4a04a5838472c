"""Where each environment's episode stands, read off the chunks."""

import zlib

import numpy as np
from pydantic import BaseModel

from pixelfleet.common.errors import ServiceFault
from pixelfleet.replay_service.chunk import Chunk


class Episode(BaseModel):
    """An episode so far. Its seed and these actions rebuild it, and the rest shows whether they did."""

    index: int = 0
    actions: list[list[float]] = []
    total_reward: float = 0.0
    image_checksum: int = 0


def checksum(image: np.ndarray) -> int:
    return zlib.crc32(image.tobytes())


def count_abandoned(episodes: list[Episode], rows: Chunk) -> int:
    """How many episodes under way `rows` leave for a new one, as an actor does when it cannot rebuild them."""
    abandoned = 0
    for first in np.flatnonzero(np.diff(rows.env, prepend=-1)):
        episode = episodes[rows.env[first]]
        if rows.step[first] == 0:
            abandoned += bool(episode.actions)
        elif (rows.episode[first], rows.step[first]) != (episode.index, len(episode.actions) + 1):
            raise ServiceFault(f"an actor that had been replaced still wrote round {rows.round[first]}")
    return abandoned


def advance(episodes: list[Episode], rows: Chunk) -> list[float]:
    """Moves each environment's entry past `rows`, and gives the returns of the episodes that ended."""
    returns = []
    columns = (rows.env, rows.episode, rows.step, rows.action, rows.reward, rows.last)
    for env, index, step, action, reward, last in zip(*(column.tolist() for column in columns), strict=True):
        if step == 0:
            episodes[env] = Episode(index=index)
            continue
        episode = episodes[env]
        episode.actions.append(action)
        episode.total_reward += reward
        if last:
            returns.append(episode.total_reward)
            episodes[env] = Episode(index=index + 1)
    for newest in np.flatnonzero(np.diff(rows.env, append=-1)):
        episodes[rows.env[newest]].image_checksum = checksum(rows.image[newest])
    return returns
