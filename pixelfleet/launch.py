"""`train`: sets a run's surroundings up, trains, and takes them down again."""

import logging
import secrets
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from pixelfleet.common import hardware
from pixelfleet.common.errors import UsageError
from pixelfleet.learner.checkpoints import Checkpoint
from pixelfleet.monitoring import messages
from pixelfleet.monitoring.progress import open_progress
from pixelfleet.monitoring.wandb_mirror import open_mirror
from pixelfleet.planning import Plan, make_plan
from pixelfleet.runtimes import open_runtime
from pixelfleet.training import Training

logger = logging.getLogger(__name__)


def train(*, config: str | Path | None = None, **settings: Any) -> dict[str, Any]:
    """Runs `pixelfleet train`, with its flags as keywords. Gives the contents of summary.json, and `run_dir`."""
    return launch(settings, config, started=time.monotonic())


def launch(settings: Mapping[str, Any], config: str | Path | None, started: float) -> dict[str, Any]:
    messages.show()
    plan = make_plan(settings, config)
    with plan.folder.held(), hardware.torch_threads(plan.experiment.threads):
        summary = _train_in_folder(plan, started)
    return {**summary, "run_dir": str(plan.folder.path)}


def _train_in_folder(plan: Plan, started: float) -> dict[str, Any]:
    experiment, folder = plan.experiment, plan.folder
    checkpoint, summary = folder.checkpoints.newest(), folder.summary()
    if checkpoint and checkpoint.progress.frames >= experiment.frames:
        frames = checkpoint.progress.frames
        if summary.get("status") == "finished" and summary["frames"] == frames:
            logger.info(f"{folder.path} has finished, at {frames:,} frames; a larger --frames extends it.")
            return summary
        if checkpoint.progress.eval_frames != frames:
            raise UsageError(f"{folder.path} is at {frames:,} frames already; name a larger budget")

    frames, updates = (checkpoint.progress.frames, checkpoint.progress.updates) if checkpoint else (0, 0)
    with ExitStack() as stack:
        runtime = stack.enter_context(open_runtime(experiment, plan.placement, folder.key))
        _announce(plan, checkpoint)
        folder.save_settings(experiment)
        launches = [*summary.get("launches", []), _launch_record(plan, frames)]
        folder.update_summary(status="running", id=summary.get("id", secrets.token_hex(6)), launches=launches)
        stack.enter_context(_marked_if_failed(plan))
        mirror = stack.enter_context(open_mirror(plan))
        should_stop = stack.enter_context(_stop_requests())
        view = stack.enter_context(open_progress(experiment.frames, frames, updates))
        summary = Training(plan, runtime, view, mirror, started).run(checkpoint, should_stop)
    if summary["status"] == "finished":
        result = f"return {summary['eval_return']:.0f} at {summary['frames']:,} frames"
        logger.info(f"Finished: {result}, in {summary['wall_seconds']:.0f} s. See {folder.path}")
    else:
        logger.info(f"Saved at {summary['frames']:,} frames. To go on: pixelfleet train --run-dir {folder.path}")
    return summary


def _announce(plan: Plan, checkpoint: Checkpoint | None) -> None:
    experiment = plan.experiment
    logger.info(
        f"Training {experiment.task} with preset {experiment.preset}, seed {experiment.seed}, "
        f"for {experiment.frames:,} frames, in {plan.folder.path}"
    )
    logger.info(
        f"Runtime {plan.placement.runtime}, actors {experiment.actors}, renderer {experiment.renderer}; "
        f"learner on {plan.device} in {experiment.precision}, threads {experiment.threads}"
    )
    if checkpoint:
        logger.info(f"Resuming from the checkpoint at {checkpoint.progress.frames:,} frames.")


def _launch_record(plan: Plan, frames: int) -> dict[str, Any]:
    libraries = ("torch", "mujoco", "dm_control", "numba", "numpy")
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "from_frames": frames,
        "budget": plan.experiment.frames,
        "runtime": plan.placement.runtime,
        "device": str(plan.device),
        "versions": {name: metadata.version(name) for name in libraries},
    }


@contextmanager
def _marked_if_failed(plan: Plan) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        with suppress(OSError):
            plan.folder.update_summary(status="stopped" if isinstance(error, KeyboardInterrupt) else "failed")
        raise


@contextmanager
def _stop_requests() -> Iterator[Callable[[], bool]]:
    """Ctrl-C or SIGTERM asks for a checkpoint at the end of the round; a second one does not wait for it."""
    requested = threading.Event()

    def request(*_: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested.is_set
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
