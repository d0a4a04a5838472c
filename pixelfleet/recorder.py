"""Writes what a run does into its folder, and passes it on to W&B and the terminal."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from pixelfleet.actors.evaluator import Evaluation
from pixelfleet.common import policy
from pixelfleet.common.schedule import Schedule
from pixelfleet.learner.checkpoints import Checkpoint, Moment, Progress
from pixelfleet.monitoring.metrics import UPDATING, WAITING, Interval, Row
from pixelfleet.monitoring.progress import ProgressView
from pixelfleet.monitoring.usage import Usage
from pixelfleet.planning import Plan

_PACE = (WAITING, UPDATING, "waiting/actors", "speed/updates_per_second")
_RECENT_INTERVALS = 10
_SECONDS_BETWEEN_SUMMARIES = 5


class Recorder:
    def __init__(self, plan: Plan, view: ProgressView, mirror: Callable[[Row], None]) -> None:
        self._folder, self._schedule, self._mirror = plan.folder, Schedule(plan.experiment), mirror
        self.view, self.interval = view, Interval(self._schedule)
        has_fixed_sums = plan.device.type == "cpu" or plan.experiment.cuda_kernels == "deterministic"
        was_exact = plan.folder.summary().get("bit_exact", True)
        self._repeatable = was_exact and has_fixed_sums and plan.task.reference is not None
        self._usage = Usage(plan.device, plan.experiment.threads)
        self._recent: deque[Mapping[str, Any]] = deque(maxlen=_RECENT_INTERVALS)
        self._summarized = -math.inf

    def end_interval(self, progress: Progress, now: Moment) -> None:
        if values := self.interval.take():
            self._add_row(progress, Row(*now, values | self._usage.read()))
            self._recent.append(values)
            if time.monotonic() - self._summarized >= _SECONDS_BETWEEN_SUMMARIES:
                self._update_summary(progress)

    def add_evaluation(self, progress: Progress, made: Moment, evaluation: Evaluation) -> None:
        returns = evaluation.returns
        progress.eval_frames, progress.eval_returns = made.frames, returns
        values = {
            "eval/return": statistics.fmean(returns),
            "eval/return_std": statistics.pstdev(returns),
            "eval/physics_errors": evaluation.physics_errors,
        }
        row = Row(*made, values, self._folder.save_video(made.frames, evaluation.video))
        self._add_row(progress, row)
        self.view.show_evaluation(row)

    def _add_row(self, progress: Progress, row: Row) -> None:
        self._folder.metrics.append(progress.metric_rows, row.to_table())
        progress.metric_rows += 1
        self._mirror(row)

    def save(self, checkpoint: Checkpoint, weights: bytes) -> None:
        folder = self._folder
        # The record comes first, so that a checkpoint never points past its end.
        folder.replay.flush()
        folder.metrics.flush()
        folder.checkpoints.save(checkpoint)
        oldest_held = self._schedule.held_before(folder.checkpoints.rounds()[0]).start
        folder.replay.keep_only(range(oldest_held, checkpoint.progress.round))
        folder.save_policy(weights)
        self.summarize(checkpoint.progress, policy_sha256=policy.digest(weights))

    def summarize(self, progress: Progress, **more: Any) -> None:
        self._folder.metrics.flush()
        self._update_summary(
            progress,
            **progress.model_dump(
                include={"frames", "updates", "warm_up_seconds", "physics_errors", "abandoned_episodes"}
            ),
            bit_exact=self._repeatable and not progress.abandoned_episodes,
            wall_seconds=progress.seconds,
            **more,
        )

    def _update_summary(self, progress: Progress, **more: Any) -> None:
        """With what `pixelfleet status` shows between checkpoints."""
        self._summarized = time.monotonic()
        if self._recent:
            pace = {name: statistics.fmean(values[name] for values in self._recent) for name in _PACE}
            more["recent"] = {"frames": progress.frames, **pace}
        self._folder.update_summary(
            eval_return=statistics.fmean(progress.eval_returns) if progress.eval_returns else None,
            eval_returns=progress.eval_returns,
            eval_frames=progress.eval_frames,
            **more,
        )
