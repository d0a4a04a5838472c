"""Mirrors the metrics to W&B. It has a thread of its own, so no failure or delay there reaches training."""

import hashlib
import logging
import os
import queue
import shlex
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pixelfleet.common.config import Experiment
from pixelfleet.monitoring.metrics import Histogram, Row
from pixelfleet.planning import Plan

logger = logging.getLogger(__name__)

_START_SECONDS = 30
# Short, since a stopped run must be gone within 10 s. What is left over can be sent with `wandb sync`.
_FINISH_SECONDS = 4


def import_wandb() -> Any:
    # Both the library and its service process read this before any settings.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def project() -> str:
    return os.environ.get("WANDB_PROJECT") or "pixelfleet"


def _variant(experiment: Experiment) -> str:
    """The same for runs that differ by their seed and budget alone, so that no mean mixes two methods."""
    settings = experiment.model_dump_json(exclude={"seed", "frames", "threads"})
    return f"{experiment.task}-{experiment.preset}-{hashlib.sha256(settings.encode()).hexdigest()[:6]}"


class _Mirror:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._run: Any = None

    def _start(self) -> None:
        wandb = import_wandb()
        run_id = self._plan.folder.id
        if self._plan.placement.wandb == "auto":
            try:
                if wandb.login(prompt=False, verify=False):
                    self._init("online", run_id)
                    logger.info(f"W&B: {self._run.url}")
                    return
            except Exception as error:
                logger.warning(f"W&B is not available online: {error}")
                run_id += "-offline"  # W&B's service still holds the name of the attempt that failed.
        self._init("offline", run_id)
        folder = shlex.quote(str(self._plan.folder.path))
        logger.info(f"W&B is offline. To upload later: wandb sync {folder}/wandb/offline-run-*")

    def _init(self, mode: Any, run_id: str) -> None:
        import wandb

        experiment, folder = self._plan.experiment, self._plan.folder
        group = os.environ.get("WANDB_RUN_GROUP") or _variant(experiment)
        self._run = wandb.init(
            mode=mode,
            project=project(),
            id=run_id,
            resume="allow",
            reinit="create_new",
            name=os.environ.get("WANDB_NAME") or folder.path.resolve().name,
            group=group,
            config={"variant": group, **experiment.model_dump()},
            dir=folder.path,
            # The command line and the console could hold a Redis password.
            settings=wandb.Settings(
                x_disable_meta=True,
                console="off",
                disable_git=True,
                silent=True,
                init_timeout=_START_SECONDS,
                finish_timeout=_FINISH_SECONDS,
            ),
        )
        # Not `step=`: W&B would drop the rows of evaluations, which arrive late, and of a resumed run.
        self._run.define_metric("*", step_metric="frames")

    def serve(self, rows: "queue.SimpleQueue[Row | int]") -> None:
        """Logs rows until an exit code comes."""
        try:
            self._start()
            while isinstance(row := rows.get(), Row):
                self._log(row)
            self._run.finish(exit_code=row)
        except Exception as error:
            logger.warning(f"Going on without W&B; the run folder has every metric. Cause: {error}")

    def _log(self, row: Row) -> None:
        import wandb

        values: dict[str, Any] = {
            name: wandb.Histogram(np_histogram=value) if isinstance(value, Histogram) else value
            for name, value in row.values.items()
        }
        if row.video:
            values["eval/video"] = wandb.Video(str(row.video), format="gif")
        self._run.log({"frames": row.frames, "updates": row.updates, "seconds": row.seconds, **values})


@contextmanager
def open_mirror(plan: Plan) -> Iterator[Callable[[Row], None]]:
    if plan.placement.wandb == "off" or os.environ.get("WANDB_MODE") == "disabled":
        yield lambda row: None
        return
    rows: queue.SimpleQueue[Row | int] = queue.SimpleQueue()
    thread = threading.Thread(target=_Mirror(plan).serve, args=(rows,), daemon=True)
    thread.start()
    exit_code, patience = 1, _FINISH_SECONDS + 1
    try:
        yield lambda row: rows.put(row) if thread.is_alive() else None
        exit_code, patience = 0, 2 * _START_SECONDS
    finally:
        rows.put(exit_code)
        thread.join(patience)
