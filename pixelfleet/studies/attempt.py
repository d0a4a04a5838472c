"""Sees one run through on one slot, which may be on another machine."""

import json
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import ray

from pixelfleet.learner.checkpoints import Progress
from pixelfleet.studies import copying
from pixelfleet.studies.grid import Run
from pixelfleet.studies.slot import News

_SECONDS_BETWEEN_NEWS = 0.5
_ANSWER_SECONDS = 300
_PLACEMENT = {"runtime", "wandb", "log_every", "checkpoint_seconds", "patience_seconds"}


class Attempt:
    def __init__(self, run: Run, slot: Any, study: str) -> None:
        self._run, self._slot, self._study, self._folder = run, slot, study, run.plan.folder
        self._is_here = self._ask("node") == ray.get_runtime_context().get_node_id()
        self._copied: copying.Listing = {}

    def carry_out(self, stop: threading.Event, show_frames: Callable[[int], None]) -> tuple[int, str]:
        """Gives the run's exit code and its last line. Raises Ray's error if the slot is lost."""
        path = self._folder.path
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            nullcontext() if self._is_here else self._folder.held(),
            path.with_suffix(".log").open("a", encoding="utf-8", buffering=1) as log,
        ):
            self._start()
            last_line, checkpoints, told_to_stop = "", list[str](), False
            while True:
                news: News = self._ask("news")
                log.write(news.said)
                last_line = news.said.strip().rpartition("\n")[2] or last_line
                summary = json.loads(news.summary)
                show_frames(max(summary.get("frames", 0), summary.get("recent", {}).get("frames", 0)))
                if not self._is_here and (news.exit_code is not None or news.checkpoints != checkpoints):
                    checkpoints = news.checkpoints
                    self._copy_back()
                if news.exit_code is not None:
                    self._ask("close")
                    return news.exit_code, last_line
                if stop.is_set() and not told_to_stop:
                    told_to_stop = True
                    self._ask("send_signal", signal.SIGTERM)
                time.sleep(_SECONDS_BETWEEN_NEWS)

    def _start(self) -> None:
        plan, entry = self._run.plan, self._run.entry
        self._ask("open", self._folder.path.absolute() if self._is_here else None)
        if not self._is_here:
            self._copy_out()
        settings = plan.experiment.model_dump() | plan.placement.model_dump(include=_PLACEMENT)
        # Ray chooses the GPU. Its traffic is not encrypted, so W&B's key stays on this machine.
        environment = {
            name: value
            for name, value in os.environ.items()
            if (name != "CUDA_VISIBLE_DEVICES" if self._is_here else name.startswith("WANDB_") and "KEY" not in name)
        }
        group = f"{self._study}/{entry.task}/{entry.variant}"
        environment |= {"WANDB_RUN_GROUP": group, "WANDB_NAME": f"{group}/seed{entry.seed}"}
        self._ask("start", settings | {"device": plan.device.type}, environment, Path.cwd() if self._is_here else None)

    def _copy_out(self) -> None:
        folder = self._folder
        # As resuming would. From then on the run only adds and prunes, which a copy can follow safely.
        checkpoint = folder.checkpoints.newest()
        folder.cut_back(checkpoint.progress if checkpoint else Progress(episodes=[]))
        for name in copying.listing(folder.path):
            self._ask("write", name, (folder.path / name).read_bytes())
        self._copied = self._ask("listing")

    def _copy_back(self) -> None:
        # Held still, the folder is as after a kill, from which a run can always go on.
        self._ask("send_signal", signal.SIGSTOP)
        now = self._ask("listing")
        copying.catch_up(self._folder.path, self._copied, now, lambda name: self._ask("read", name))
        self._copied = now
        self._ask("send_signal", signal.SIGCONT)

    def _ask(self, method: str, *arguments: Any) -> Any:
        return ray.get(getattr(self._slot, method).remote(*arguments), timeout=_ANSWER_SECONDS)
