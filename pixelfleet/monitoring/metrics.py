"""Sums up rounds into rows of metrics."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from pixelfleet.common.schedule import Schedule
from pixelfleet.replay_service.chunk import Chunk

FORMAT = 1
WAITING, UPDATING = "waiting/learner", "speed/share_in_updates"
RECEIVING, PUBLISHING, SAVING = "speed/share_receiving", "speed/share_publishing", "speed/share_saving"
STAGES = (UPDATING, WAITING, RECEIVING, PUBLISHING, SAVING)
_PERCENTILES = (5, 50, 95)
_BINS = 32
_REPORTED_AS = {"q": "q", "trim_low": "q/trim_low", "trim_high": "q/trim_high"}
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


class Interval:
    """The rounds since the last row."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.levels: Mapping[str, float] = {}
        """Figures that are reported as they stand, not averaged."""
        self.restart()

    def restart(self) -> None:
        self._started = time.perf_counter()
        self._rounds = self._frames = self._updates = self._physics_errors = 0
        self._actors_worked = 0.0
        self._learner_spent = dict.fromkeys(STAGES, 0.0)
        self._samples: defaultdict[str, list[ArrayLike]] = defaultdict(list)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._learner_spent[activity] += time.perf_counter() - started

    def add_round(
        self, rows: Chunk, returns: Sequence[float], report: Mapping[str, np.ndarray], actor_seconds: Sequence[float]
    ) -> None:
        self._rounds += 1
        self._frames += int(rows.frames.sum())
        self._updates += len(report.get("critic_loss", ()))
        self._physics_errors += int(rows.physics_error.sum())
        self._actors_worked += statistics.fmean(actor_seconds)
        round_, version = int(rows.round[0]), int(rows.policy_version.min())
        updates_before = self._schedule.updates_before
        self._samples["policy_lag/rounds"].append([round_ - version])
        self._samples["policy_lag/updates"].append([updates_before(round_) - updates_before(version)])
        if returns:
            self._samples["train/return"].append(returns)
        for name, values in report.items():
            self._samples[_REPORTED_AS.get(name, f"train/{name}")].append(values)

    def take(self) -> dict[str, float | Histogram]:
        """Empty if no round has been added."""
        if not self._samples:
            return {}
        seconds = time.perf_counter() - self._started
        experiment = self._schedule.experiment
        steps_per_actor = self._rounds * experiment.envs_per_actor * experiment.chunk_steps
        values: dict[str, float | Histogram] = {
            "speed/updates_per_second": self._updates / seconds,
            "speed/samples_per_second": self._updates * experiment.batch_size / seconds,
            "speed/frames_per_second": self._frames / seconds,
            **{name: spent / seconds for name, spent in self._learner_spent.items()},
            # Actors run ahead, so some of their work on these rounds may date from before the interval.
            "waiting/actors": max(0.0, 1 - self._actors_worked / seconds),
            "train/physics_errors": self._physics_errors,
            "actors/steps_per_second": steps_per_actor / self._actors_worked,
            **self.levels,
        }
        for name, parts in self._samples.items():
            samples = np.concatenate(parts, axis=-1, dtype=np.float64)
            values |= _q_values(samples) if name == "q" else {name: float(samples.mean())}
        self.restart()
        return values


def _q_values(q: np.ndarray) -> dict[str, float | Histogram]:
    edges = np.histogram_bin_edges(q, _BINS)
    percentiles = zip(_PERCENTILES, np.percentile(q.min(0), _PERCENTILES).tolist(), strict=True)
    values: dict[str, float | Histogram] = {f"q/percentile_{rank}": value for rank, value in percentiles}
    for critic, own in enumerate(q, start=1):
        values[f"q/critic{critic}"] = Histogram(*np.histogram(own, edges))
        values[f"q/critic{critic}_mean"] = float(own.mean())
    return values
