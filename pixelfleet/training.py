"""The schedule, carried out: the same loop on every runtime."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from pixelfleet.actors.evaluator import Evaluation
from pixelfleet.common import policy
from pixelfleet.common.errors import RunError
from pixelfleet.common.schedule import Schedule, crosses_mark
from pixelfleet.learner.checkpoints import Checkpoint, Moment, Progress
from pixelfleet.learner.learner import Learner
from pixelfleet.monitoring.metrics import UPDATING, WAITING, Interval, Row
from pixelfleet.monitoring.progress import ProgressView
from pixelfleet.planning import Plan
from pixelfleet.replay_service import episodes
from pixelfleet.replay_service.chunk import Chunk
from pixelfleet.runtimes import Runtime

_MOST_OWED_EVALUATIONS = 2
_PATIENCE_SECONDS = 3600

Result = TypeVar("Result")


class Training:
    """Between rounds, with r next: versions up to r are published, and rounds up to r + lag are asked for."""

    _make_learner = Learner

    def __init__(
        self, plan: Plan, runtime: Runtime, view: ProgressView, mirror: Callable[[Row], None], started: float
    ) -> None:
        self._plan, self._runtime, self._view, self._mirror = plan, runtime, view, mirror
        self._experiment, self._folder, self._service = plan.experiment, plan.folder, runtime.service
        self._schedule = Schedule(plan.experiment)
        self._started = started
        self._policies: dict[int, bytes] = {}
        self._collecting: dict[int, list[Future[float]]] = {}
        self._evaluating: dict[int, Future[Evaluation]] = {}

    def run(self, checkpoint: Checkpoint | None, should_stop: Callable[[], bool]) -> dict[str, Any]:
        """Trains to the budget, or until told to stop, and gives the summary."""
        self._begin(checkpoint)
        saved = time.monotonic()
        while not self._finished:
            self._play_round()
            if self._finished:
                break
            if should_stop():
                return self._save("stopped")
            if time.monotonic() - saved >= self._plan.placement.checkpoint_seconds:
                self._save("running")
                saved = time.monotonic()
        self._record_evaluations(leave=0)
        return self._save("finished")

    def _begin(self, checkpoint: Checkpoint | None) -> None:
        plan, schedule = self._plan, self._schedule
        fresh = Progress(episodes=[episodes.Episode() for _ in range(self._experiment.envs)])
        self._progress = progress = checkpoint.progress if checkpoint else fresh
        self._started -= progress.seconds
        self._runtime.start(progress.episodes)
        self._learner = self._make_learner(self._experiment, plan.action_size, plan.episode_steps, plan.device)
        if checkpoint:
            self._learner.agent.restore(checkpoint.agent)
        for version, weights in (checkpoint.policies if checkpoint else {0: self._learner.weights()}).items():
            self._publish(version, weights)

        self._folder.cut_back(progress.round, progress.frames)
        for rows in self._folder.replay.rounds(schedule.held_before(progress.round)):
            self._learner.ring.add(rows)
            for actor in range(self._experiment.actors):
                self._service.push(rows.select(rows.actor == actor))
        for round_ in range(progress.round, progress.round + self._experiment.lag + 1):
            self._ask_for_round(round_)
        for version in progress.owed_evaluations:
            self._evaluating[version] = self._runtime.evaluate(version)
        self._interval = Interval(schedule)

    def _play_round(self) -> None:
        experiment, progress = self._experiment, self._progress
        round_, frames_before = progress.round, progress.frames
        with self._interval.timing(WAITING):
            worked = [
                _result(future, f"actor {actor}'s chunk of round {round_}")
                for actor, future in enumerate(self._collecting.pop(round_))
            ]
        rows = self._service.take_round(round_)
        self._keep(round_, rows)
        if progress.updates == 0:
            progress.warm_up_seconds = self._now().seconds
        with self._interval.timing(UPDATING):
            report = self._learner.train(round_)

        progress.round += 1
        progress.frames += int(rows.frames.sum())
        progress.updates += len(report.get("critic_loss", ()))
        returns = episodes.advance(progress.episodes, rows)
        self._publish(progress.round, self._learner.weights())
        with self._interval.timing(WAITING):
            if not self._finished:
                self._ask_for_round(progress.round + experiment.lag)
            if self._finished or crosses_mark(frames_before, progress.frames, experiment.eval_every):
                progress.owed_evaluations[progress.round] = self._now()
                self._evaluating[progress.round] = self._runtime.evaluate(progress.round)
        self._record_evaluations(leave=_MOST_OWED_EVALUATIONS)
        self._retire_policies()

        self._interval.add_round(rows, returns, report, worked)
        if self._finished or crosses_mark(frames_before, progress.frames, self._plan.placement.log_every):
            self._record(Row(*self._now(), self._interval.take()))
        self._view.show_round(progress.frames, progress.updates)

    @property
    def _finished(self) -> bool:
        return self._progress.frames >= self._experiment.frames

    def _ask_for_round(self, round_: int) -> None:
        self._collecting[round_] = self._runtime.collect(round_)

    def _keep(self, round_: int, rows: Chunk) -> None:
        self._learner.ring.add(rows)
        self._folder.replay.add(rows)
        if round_ >= self._schedule.held_rounds:
            self._service.drop_round(round_ - self._schedule.held_rounds)

    def _publish(self, version: int, weights: bytes) -> None:
        self._policies[version] = weights
        self._service.publish(version, weights)

    def _retire_policies(self) -> None:
        oldest_for_actors = self._schedule.version_for(self._progress.round)
        for version in [*self._policies]:
            if version < oldest_for_actors and version not in self._evaluating:
                del self._policies[version]
                self._service.retire(version)

    def _record_evaluations(self, leave: int) -> None:
        """Records those that are done, in order, and waits until no more than `leave` are owed."""
        progress = self._progress
        for version, future in [*self._evaluating.items()]:
            if len(self._evaluating) <= leave and not future.done():
                return
            made = progress.owed_evaluations[version]
            with self._interval.timing(WAITING):
                returns, video = _result(future, f"the evaluation at {made.frames} frames")
            del self._evaluating[version], progress.owed_evaluations[version]
            progress.eval_frames, progress.eval_returns = made.frames, returns
            values = {"eval/return": statistics.fmean(returns), "eval/return_std": statistics.pstdev(returns)}
            row = Row(*made, values, self._folder.save_video(made.frames, video))
            self._record(row)
            self._view.show_evaluation(row)

    def _record(self, row: Row) -> None:
        self._folder.metrics.append(self._progress.round - 1, row.to_table())
        self._mirror(row)

    def _save(self, status: str) -> dict[str, Any]:
        folder, progress = self._folder, self._progress
        progress.seconds = self._now().seconds
        # The record comes first, so that a checkpoint never points past its end.
        folder.replay.flush()
        folder.metrics.flush()
        folder.checkpoints.save(Checkpoint(progress, self._learner.agent.tensors(), self._policies))
        oldest_held = self._schedule.held_before(folder.checkpoints.rounds()[0]).start
        folder.replay.keep_only(range(oldest_held, progress.round))
        weights = self._learner.exact_weights()
        folder.save_policy(weights)
        return folder.update_summary(
            status=status,
            frames=progress.frames,
            updates=progress.updates,
            eval_return=statistics.fmean(progress.eval_returns) if progress.eval_returns else None,
            eval_returns=progress.eval_returns,
            eval_frames=progress.eval_frames,
            wall_seconds=progress.seconds,
            warm_up_seconds=progress.warm_up_seconds,
            policy_sha256=policy.digest(weights),
        )

    def _now(self) -> Moment:
        return Moment(self._progress.frames, self._progress.updates, time.monotonic() - self._started)


def _result(future: Future[Result], what: str) -> Result:
    try:
        return future.result(_PATIENCE_SECONDS)
    except TimeoutError:
        raise RunError(f"the learner waited {_PATIENCE_SECONDS} s for {what}") from None
    except Exception as error:
        # Ray wraps the part's own error in a page of traceback.
        cause = str(getattr(error, "cause", None) or error).strip().partition("\n")[0]
        raise RunError(f"{what} failed: {cause}") from error
