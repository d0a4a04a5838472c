"""The schedule, carried out: the same loop on every runtime."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pixelfleet.common.errors import RunError, ServiceFault
from pixelfleet.common.schedule import Schedule, crosses_mark
from pixelfleet.crew import EVALUATOR, Member, actor_name
from pixelfleet.learner.checkpoints import Checkpoint, Moment, Progress
from pixelfleet.learner.learner import Learner
from pixelfleet.monitoring.metrics import PUBLISHING, RECEIVING, SAVING, UPDATING, WAITING
from pixelfleet.planning import Plan
from pixelfleet.recorder import Recorder
from pixelfleet.replay_service import episodes
from pixelfleet.runtimes import Runtime
from pixelfleet.stopping import Stopped, StopSwitch

_MOST_OWED_EVALUATIONS = 2


class Training:
    """Between rounds, with r next: versions up to r are published, and rounds up to r + lag are asked for.

    A round changes the run's state in one piece, so whatever else fails or is stopped, there is a state to save.
    """

    _make_learner = Learner

    def __init__(self, plan: Plan, runtime: Runtime, recorder: Recorder, stop: StopSwitch, started: float) -> None:
        self._plan, self._runtime, self._recorder, self._stop = plan, runtime, recorder, stop
        self._experiment, self._folder, self._service = plan.experiment, plan.folder, runtime.service
        self._schedule, self._started = Schedule(plan.experiment), started

    def run(self, checkpoint: Checkpoint | None) -> None:
        """Trains to the budget, and scores the last policy."""
        with self._stop.allowed():
            self._begin(checkpoint)
        try:
            while not self._finished:
                self._hand_out_work(self._play_round())
                self._record_evaluations(leave=_MOST_OWED_EVALUATIONS)
                if time.monotonic() - self._saved >= self._plan.placement.checkpoint_seconds:
                    self._save()
            self._record_evaluations(leave=0)
        except (Stopped, ServiceFault, RunError):
            self._save()
            raise
        self._save()

        # After the checkpoint, so that a run which is extended later has no point on its curve off the marks.
        progress = self._progress
        if progress.eval_frames != progress.frames:
            progress.owed_evaluations[progress.round] = self._now()
            self._record_evaluations(leave=0)
        progress.seconds = self._now().seconds
        self._recorder.summarize(progress, status="finished")

    def _begin(self, checkpoint: Checkpoint | None) -> None:
        plan, experiment, runtime = self._plan, self._experiment, self._runtime
        fresh = Progress(episodes=[episodes.Episode() for _ in range(experiment.envs)])
        self._progress = progress = checkpoint.progress if checkpoint else fresh
        limits = plan.placement.patience_seconds, runtime.count_lost_machines
        self._actors = [
            Member(actor_name(index), "round", functools.partial(runtime.actor, index, progress.episodes), *limits)
            for index in range(experiment.actors)
        ]
        self._evaluator = Member(EVALUATOR, "policy version", runtime.evaluator, *limits)
        self._crew: list[Member] = [*self._actors, self._evaluator]

        self._learner = self._make_learner(
            experiment, plan.task.interface.action_size, plan.task.episode_steps, plan.device
        )
        if checkpoint:
            self._learner.agent.restore(checkpoint.agent)
        self._policies = dict(checkpoint.policies) if checkpoint else {0: self._learner.weights()}
        for version, weights in self._policies.items():
            self._service.publish(version, weights)
        self._folder.cut_back(progress)
        for rows in self._folder.replay.rounds(self._schedule.held_before(progress.round)):
            self._learner.ring.add(rows)
            for actor in range(experiment.actors):
                self._service.push(rows.select(rows.actor == actor))

        for round_ in range(progress.round, progress.round + experiment.lag + 1):
            self._ask_for_round(round_)
        self._saved = time.monotonic()
        self._recorder.interval.restart()

    def _play_round(self) -> int:
        """Gives the number of the round played."""
        progress, recorder = self._progress, self._recorder
        round_, frames_before = progress.round, progress.frames
        with self._spending(WAITING):
            worked = [actor.wait_for(round_) for actor in self._actors]
        with recorder.interval.timing(RECEIVING):
            rows = self._service.take_round(round_)
            abandoned = episodes.count_abandoned(progress.episodes, rows)
            self._learner.ring.add(rows)
        if progress.updates == 0:
            progress.warm_up_seconds = self._now().seconds
        with self._learner.all_or_nothing(), self._spending(UPDATING):
            report = self._learner.train(round_)

        with recorder.interval.timing(SAVING):
            self._folder.replay.add(rows)
        progress.round += 1
        progress.frames += int(rows.frames.sum())
        progress.updates += len(report.get("critic_loss", ()))
        progress.abandoned_episodes += abandoned
        progress.physics_errors += int(rows.physics_error.sum())
        with recorder.interval.timing(PUBLISHING):
            self._policies[progress.round] = self._learner.weights()
        if crosses_mark(frames_before, progress.frames, self._experiment.eval_every):
            progress.owed_evaluations[progress.round] = self._now()

        recorder.interval.add_round(rows, episodes.advance(progress.episodes, rows), report, worked)
        recorder.interval.levels = {
            "actors/machines": self._runtime.machines,
            "actors/restarts": sum(member.restarts for member in self._crew),
            "replay/steps": len(self._learner.ring.sampleable),
            "replay/kb_per_image": self._service.bytes_per_image / 1000,
        }
        if crosses_mark(frames_before, progress.frames, self._plan.placement.log_every):
            recorder.end_interval(progress, self._now())
        recorder.view.show_round(progress.frames, progress.updates)
        return round_

    def _hand_out_work(self, played: int) -> None:
        schedule, version = self._schedule, played + 1
        with self._recorder.interval.timing(PUBLISHING):
            self._service.publish(version, self._policies[version])
        if not self._finished:
            with self._spending(WAITING):
                misplaced = self._runtime.misplaced()
                for member in self._crew:
                    if member.name in misplaced:
                        member.restart()
                self._ask_for_round(version + self._experiment.lag)
        if played >= schedule.held_rounds:
            self._service.drop_round(played - schedule.held_rounds)
        for old in [*self._policies]:
            if old < schedule.version_for(version) and old not in self._progress.owed_evaluations:
                del self._policies[old]
                self._service.retire(old)

    def _ask_for_round(self, round_: int) -> None:
        for actor in self._actors:
            actor.ask(round_)

    def _record_evaluations(self, leave: int) -> None:
        """Asks for those newly owed, records those done, and waits until no more than `leave` are owed."""
        owed, evaluator = self._progress.owed_evaluations, self._evaluator
        with self._spending(WAITING):
            for version in sorted(owed.keys() - evaluator.owed.keys()):
                evaluator.ask(version)
        for version in sorted(owed):
            if len(owed) <= leave and not evaluator.owed[version].done():
                return
            with self._spending(WAITING):
                evaluation = evaluator.wait_for(version)
            self._recorder.add_evaluation(self._progress, owed.pop(version), evaluation)

    def _save(self) -> None:
        now, learner = self._now(), self._learner
        self._progress.seconds = now.seconds
        self._recorder.end_interval(self._progress, now)
        with self._recorder.interval.timing(SAVING):
            checkpoint = Checkpoint(self._progress, learner.agent.tensors(), self._policies)
            self._recorder.save(checkpoint, learner.exact_weights(self._plan.task.interface))
        self._saved = time.monotonic()

    @property
    def _finished(self) -> bool:
        return self._progress.frames >= self._experiment.frames

    def _now(self) -> Moment:
        return Moment(self._progress.frames, self._progress.updates, time.monotonic() - self._started)

    @contextmanager
    def _spending(self, activity: str) -> Iterator[None]:
        """All long work is timed, and may be abandoned."""
        with self._recorder.interval.timing(activity), self._stop.allowed():
            yield
