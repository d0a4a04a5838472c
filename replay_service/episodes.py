"""Where each environment's episode stands, read off the chunks."""

from pydantic import BaseModel

from pixelfleet.replay_service.chunk import Chunk


class Episode(BaseModel):
    """An episode so far. Its seed and these actions rebuild it."""

    index: int = 0
    actions: list[list[float]] = []
    total_reward: float = 0.0


def advance(episodes: list[Episode], rows: Chunk) -> list[float]:
    """Moves each environment's entry past `rows`, and gives the returns of the episodes that ended."""
    returns = []
    columns = (rows.env, rows.step, rows.action, rows.reward, rows.last)
    for env, step, action, reward, last in zip(*(column.tolist() for column in columns), strict=True):
        if step == 0:
            continue
        episode = episodes[env]
        episode.actions.append(action)
        episode.total_reward += reward
        if last:
            returns.append(episode.total_reward)
            episodes[env] = Episode(index=episode.index + 1)
    return returns
