"""Mirrors the metrics to W&B. Nothing that goes wrong there reaches training."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pixelfleet.monitoring.metrics import Histogram, Row
from pixelfleet.planning import Plan

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 30


class _Mirror:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._run: Any = None

    def start(self) -> None:
        # Both the library and its service process read this before any settings.
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        run_id = self._plan.folder.summary()["id"]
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
        logger.info(f"W&B is offline. To upload later: wandb sync {self._plan.folder.path}/wandb/offline-run-*")

    def _init(self, mode: Any, run_id: str) -> None:
        import wandb

        experiment, folder = self._plan.experiment, self._plan.folder
        self._run = wandb.init(
            mode=mode,
            project=os.environ.get("WANDB_PROJECT", "pixelfleet"),
            id=run_id,
            resume="allow",
            reinit="create_new",
            name=folder.path.resolve().name,
            group=os.environ.get("WANDB_RUN_GROUP", f"{experiment.task}-{experiment.preset}"),
            config=experiment.model_dump(),
            dir=folder.path,
            # The command line and the console could hold a Redis password.
            settings=wandb.Settings(
                x_disable_meta=True,
                console="off",
                disable_git=True,
                silent=True,
                init_timeout=_PATIENCE_SECONDS,
                finish_timeout=_PATIENCE_SECONDS,
            ),
        )
        # Not `step=`: W&B would drop the rows of evaluations, which arrive late, and of a resumed run.
        self._run.define_metric("*", step_metric="frames")

    def log(self, row: Row) -> None:
        if self._run is None:
            return
        import wandb

        with self.shielded():
            values: dict[str, Any] = {
                name: wandb.Histogram(np_histogram=value) if isinstance(value, Histogram) else value
                for name, value in row.values.items()
            }
            if row.video:
                values["eval/video"] = wandb.Video(str(row.video), format="gif")
            self._run.log({"frames": row.frames, "updates": row.updates, "seconds": row.seconds, **values})

    def finish(self, failed: bool) -> None:
        if self._run is not None:
            with self.shielded():
                self._run.finish(exit_code=int(failed))

    @contextmanager
    def shielded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            logger.warning(f"Going on without W&B; the run folder has every metric. Cause: {error}")


@contextmanager
def open_mirror(plan: Plan) -> Iterator[Callable[[Row], None]]:
    mirror, failed = _Mirror(plan), True
    if plan.placement.wandb != "off" and os.environ.get("WANDB_MODE") != "disabled":
        with mirror.shielded():
            mirror.start()
    try:
        yield mirror.log
        failed = False
    finally:
        mirror.finish(failed)
