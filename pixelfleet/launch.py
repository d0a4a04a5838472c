"""`train`: sets a run's surroundings up, trains, and takes them down again."""

import gc
import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pixelfleet import needs
from pixelfleet.common import hardware
from pixelfleet.common.errors import RunError, ServiceFault, UsageError
from pixelfleet.crew import TRIES
from pixelfleet.learner.checkpoints import Checkpoint
from pixelfleet.monitoring import messages
from pixelfleet.monitoring.progress import ProgressView, open_line
from pixelfleet.monitoring.wandb_mirror import open_mirror
from pixelfleet.planning import Plan, make_plan
from pixelfleet.recorder import Recorder
from pixelfleet.runtimes import open_runtime
from pixelfleet.stopping import Stopped, StopSwitch, on_signals
from pixelfleet.training import Training

logger = logging.getLogger(__name__)


def train(*, config: str | Path | None = None, **settings: Any) -> dict[str, Any]:
    """Runs `pixelfleet train`, with its flags as keywords. Gives the contents of summary.json, and `run_dir`."""
    summary = launch(settings, config, started=time.monotonic())
    if summary["status"] == "stopped":
        raise KeyboardInterrupt  # The run is saved; a loop over seeds must not go on to the next.
    return summary


def launch(settings: Mapping[str, Any], config: str | Path | None, started: float) -> dict[str, Any]:
    messages.show()
    plan = make_plan(settings, config)
    folder = plan.folder
    with folder.held(), hardware.torch_threads(plan.experiment.threads):
        summary = folder.summary()
        if summary.get("status") == "finished" and summary["frames"] >= plan.experiment.frames:
            logger.info(f"{folder.path} has finished, at {summary['frames']:,} frames; a larger --frames extends it.")
        else:
            needs.check(plan)
            summary = _Launch(plan, started).run()
    return {**summary, "run_dir": str(folder.path)}


class _Launch:
    def __init__(self, plan: Plan, started: float) -> None:
        self._plan, self._folder, self._stop = plan, plan.folder, StopSwitch()
        self._checkpoint = self._folder.checkpoints.newest()
        budget, frames = plan.experiment.frames, _frames(self._checkpoint)
        if budget <= frames and budget != (self._folder.saved_settings() or {}).get("frames"):
            raise UsageError(f"{self._folder.path} is at {frames:,} frames already; name a larger budget")
        self._started = started - (self._checkpoint.progress.seconds if self._checkpoint else 0)
        self._recorder: Recorder | None = None

    def run(self) -> dict[str, Any]:
        with on_signals(self._stop.request):
            try:
                with ExitStack() as self._monitors:
                    self._train_through_faults()
            except Stopped:
                self._mark("stopped")
            except OSError as error:
                self._mark("failed")
                raise RunError(f"{error}. What was saved in {self._folder.path} before is whole.") from error
            except BaseException:
                self._mark("failed")
                raise
        summary = self._folder.summary()
        if summary["status"] == "finished":
            result = f"return {summary['eval_return']:.0f} at {summary['frames']:,} frames"
            logger.info(f"Finished: {result}, in {summary['wall_seconds']:.0f} s. See {self._folder.path}")
        else:
            logger.info(f"Saved at {summary['frames']:,} frames. To go on: {self._folder.resume_command}")
        return summary

    def _train_through_faults(self) -> None:
        """When Redis fails, everything starts anew from the checkpoint, under a new generation of keys."""
        plan, faults_in_a_row = self._plan, 0
        while True:
            began_at = _frames(self._checkpoint)
            try:
                with ExitStack() as stack:
                    is_retry = self._recorder is not None
                    with self._stop.allowed() if is_retry else nullcontext():
                        runtime = stack.enter_context(open_runtime(plan, wait_for_redis=is_retry))
                    # Only now, so that a Redis which cannot be reached leaves the folder untouched.
                    self._recorder = self._recorder or self._open_record()
                    return Training(plan, runtime, self._recorder, self._stop, self._started).run(self._checkpoint)
            except ServiceFault as fault:
                cause = str(fault)
            gc.collect()  # The old ring must go before the new one comes.
            self._checkpoint = self._folder.checkpoints.newest()
            faults_in_a_row = faults_in_a_row + 1 if _frames(self._checkpoint) == began_at else 1
            if faults_in_a_row == TRIES:
                raise RunError(f"{cause} ({TRIES} times in a row)")
            logger.warning(f"Going on from the checkpoint at {_frames(self._checkpoint):,} frames, since {cause}")

    def _open_record(self) -> Recorder:
        plan, experiment, frames = self._plan, self._plan.experiment, _frames(self._checkpoint)
        logger.info(
            f"Training {experiment.task} with preset {experiment.preset}, seed {experiment.seed}, "
            f"for {experiment.frames:,} frames, in {plan.folder.path}"
        )
        logger.info(
            f"Runtime {plan.placement.runtime}, actors {experiment.actors}, renderer {experiment.renderer}; "
            f"learner on {plan.device} in {experiment.precision}, threads {experiment.threads}"
        )
        if plan.task.reference is None:
            logger.warning(f"{experiment.task} does not repeat an episode from its seed, so this run is not bit-exact.")
        if self._checkpoint:
            logger.info(f"Resuming from the checkpoint at {frames:,} frames.")
        record = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "from_frames": frames,
            "budget": experiment.frames,
            "runtime": plan.placement.runtime,
            **hardware.describe(plan.device),
        }
        self._folder.open(experiment, plan.task.reference, record)
        mirror = self._monitors.enter_context(open_mirror(plan))
        line = self._monitors.enter_context(open_line(experiment.frames, frames))
        last_returns = self._checkpoint.progress.eval_returns if self._checkpoint else []
        return Recorder(plan, ProgressView(line, last_returns), mirror)

    def _mark(self, status: str) -> None:
        if self._recorder:
            with suppress(OSError):
                self._folder.update_summary(status=status)


def _frames(checkpoint: Checkpoint | None) -> int:
    return checkpoint.progress.frames if checkpoint else 0
