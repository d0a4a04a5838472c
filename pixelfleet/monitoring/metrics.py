"""Sums up rounds into rows of metrics."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

FORMAT = 1
_BINS = 32
_SCHEMA = pa.schema(
    {
        "frames": pa.int64(),
        "updates": pa.int64(),
        "seconds": pa.float64(),
        "name": pa.string(),
        "value": pa.float64(),
        "counts": pa.list_(pa.int64()),
        "edges": pa.list_(pa.float64()),
    },
    metadata={"format": str(FORMAT)},
)


class Histogram(NamedTuple):
    counts: np.ndarray
    edges: np.ndarray


class Row(NamedTuple):
    frames: int
    updates: int
    seconds: float
    values: Mapping[str, float | Histogram]
    video: Path | None = None

    def to_table(self) -> pa.Table:
        axes = {"frames": self.frames, "updates": self.updates, "seconds": self.seconds}
        records = [
            {**axes, "name": name, **(value._asdict() if isinstance(value, Histogram) else {"value": value})}
            for name, value in self.values.items()
        ]
        return pa.Table.from_pylist(records, _SCHEMA)


class RoundResult(NamedTuple):
    frames: int
    updates: int
    episode_returns: Sequence[float]
    update_report: Mapping[str, np.ndarray]
    actor_seconds: float
    """The time an actor worked, on average."""
    learner_wait_seconds: float
    lag_rounds: int
    lag_updates: int


class Interval:
    """The rounds since the last row."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        self.rounds: list[RoundResult] = []

    def take(self) -> dict[str, float | Histogram]:
        now = time.perf_counter()
        seconds, rounds = now - self._started, self.rounds
        self._started, self.rounds = now, []
        values: dict[str, float | Histogram] = {
            "speed/updates_per_second": sum(result.updates for result in rounds) / seconds,
            "speed/frames_per_second": sum(result.frames for result in rounds) / seconds,
            "waiting/learner": sum(result.learner_wait_seconds for result in rounds) / seconds,
            # Actors run ahead, so some of their work on these rounds may date from before the interval.
            "waiting/actors": max(0.0, 1 - sum(result.actor_seconds for result in rounds) / seconds),
            "policy_lag/rounds": float(np.mean([result.lag_rounds for result in rounds])),
            "policy_lag/updates": float(np.mean([result.lag_updates for result in rounds])),
        }
        if returns := [total for result in rounds for total in result.episode_returns]:
            values["train/return"] = float(np.mean(returns))
        reported = defaultdict(list)
        for result in rounds:
            for name, column in result.update_report.items():
                reported[name].append(column)
        for name, columns in reported.items():
            joined = np.concatenate(columns, axis=-1, dtype=np.float64)
            if name == "q":
                values |= _q_values(joined)
            else:
                values[f"q/{name}" if name.startswith("trim_") else f"train/{name}"] = float(joined.mean())
        return values


def _q_values(q: np.ndarray) -> dict[str, float | Histogram]:
    edges = np.histogram_bin_edges(q, _BINS)
    values: dict[str, float | Histogram] = {}
    for critic, own in enumerate(q, start=1):
        values[f"q/critic{critic}"] = Histogram(*np.histogram(own, edges))
        values[f"q/critic{critic}_mean"] = float(own.mean())
    return values
