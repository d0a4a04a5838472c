"""The run folder is the record of a run."""

import fcntl
import functools
import hashlib
import io
import json
import os
import secrets
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from PIL import Image

from pixelfleet.common import policy, spelling
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError, require_format
from pixelfleet.common.files import write_atomically
from pixelfleet.learner.checkpoints import Checkpoints, Progress
from pixelfleet.replay_service.archive import Archive
from pixelfleet.replay_service.segments import Segments

FORMAT = 1


def read_settings(path: Path) -> dict[str, Any]:
    values = spelling.settings(spelling.read_toml(path))
    require_format(str(path), values.get("format", FORMAT), FORMAT)
    return values


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.replay = Archive(path / "replay")
        self.metrics = Segments(path / "metrics")
        self._config, self._summary = path / "config.toml", path / "summary.json"
        self._reference = path / "reference.png"

    @functools.cached_property
    def id(self) -> str:
        """Names the run in W&B, through every resume."""
        return self.summary().get("id", secrets.token_hex(6))

    @property
    def key(self) -> str:
        """Names the run in Redis, where a copy of the folder is another run, even at the same path elsewhere."""
        identity = f"{self.id}:{self.path.stat().st_ino}:{self.path.resolve()}"
        return hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]

    @property
    def resume_command(self) -> str:
        return shlex.join(["pixelfleet", "train", "--run-dir", str(self.path)])

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs out. A folder that was made for nothing is removed again."""
        existed = self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"cannot use {self.path} as the run folder: {error.strerror}") from None
        with self._lock() as locked:
            if not locked:
                raise UsageError(f"another run is using {self.path}")
            try:
                yield
            finally:
                # Only a failed run leaves a write under way, and its first error is the one to show.
                with suppress(OSError):
                    self.replay.finish_writing()
                if not existed and not any(self.path.iterdir()):
                    self.path.rmdir()

    def is_held(self) -> bool:
        with self._lock() as locked:
            return not locked

    @contextmanager
    def _lock(self) -> Iterator[bool]:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                locked = True
            except BlockingIOError:
                locked = False
            yield locked
        finally:
            os.close(descriptor)

    def saved_settings(self) -> dict[str, Any] | None:
        """The experiment of the run in this folder, or None if the folder is free."""
        saved = read_settings(self._config) if self._config.is_file() else {}
        if saved.pop("format", None) is not None:
            return saved
        if self.path.is_dir() and any(not entry.name.endswith(".unfinished") for entry in self.path.iterdir()):
            raise UsageError(f"{self.path} holds files that are not a run; name a new or empty folder")
        return None

    def saved_reference(self) -> np.ndarray | None:
        return np.asarray(Image.open(self._reference)) if self._reference.is_file() else None

    def open(self, experiment: Experiment, reference: np.ndarray | None, launch: dict[str, Any]) -> None:
        """Notes that a run starts or goes on here."""
        write_atomically(self._config, tomli_w.dumps({"format": FORMAT, **experiment.model_dump()}).encode())
        if reference is not None:
            picture = io.BytesIO()
            Image.fromarray(reference).save(picture, "PNG")
            write_atomically(self._reference, picture.getvalue())
        summary: dict[str, Any] = {"frames": 0, "updates": 0, "eval_return": None, "launches": []} | self.summary()
        known = {"id": self.id, "renderer": experiment.renderer, "launches": [*summary["launches"], launch]}
        self.update_summary(**summary | known | {"status": "running"})

    def summary(self) -> dict[str, Any]:
        if not self._summary.is_file():
            return {}
        summary = json.loads(self._summary.read_bytes())
        require_format(str(self._summary), summary.get("format"), FORMAT)
        return summary

    def update_summary(self, **changes: Any) -> dict[str, Any]:
        summary = {"format": FORMAT, **self.summary(), **changes}
        write_atomically(self._summary, json.dumps(summary, indent=2).encode() + b"\n")
        return summary

    def cut_back(self, progress: Progress) -> None:
        """Removes what was recorded after a checkpoint, so that two histories never mix."""
        self.replay.keep_only(range(progress.round))
        self.metrics.keep_only(range(progress.metric_rows))
        for video in self.path.glob(f"videos/{'[0-9]' * 9}.gif"):
            if progress.eval_frames is None or int(video.stem) > progress.eval_frames:
                video.unlink()
        for unfinished in self.path.glob("*/.*.unfinished"):
            unfinished.unlink()

    def save_policy(self, weights: bytes) -> None:
        write_atomically(self.path / policy.FILE_NAME, weights)

    def save_video(self, frames: int, gif: bytes) -> Path:
        path = self.path / "videos" / f"{frames:09}.gif"
        write_atomically(path, gif)
        return path
