"""The run folder is the record of a run."""

import fcntl
import hashlib
import json
import os
import socket
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomli_w

from pixelfleet.common import policy
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError, require_format
from pixelfleet.common.files import write_atomically
from pixelfleet.learner.checkpoints import Checkpoints
from pixelfleet.replay_service.archive import Archive
from pixelfleet.replay_service.segments import Segments

FORMAT = 1


def read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"cannot read {path} as UTF-8 TOML: {error}") from None
    require_format(str(path), values.get("format", FORMAT), FORMAT)
    return values


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.replay = Archive(path / "replay")
        self.metrics = Segments(path / "metrics")
        self._config, self._summary = path / "config.toml", path / "summary.json"

    @property
    def key(self) -> str:
        """Names the run in Redis. A copy of the folder is another run."""
        return hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{self.path.resolve()}")).hexdigest()[:16]

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs out. A folder that was made for nothing is removed again."""
        existed = self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise UsageError(f"cannot use {self.path} as the run folder: {error.strerror}") from None
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"another run is using {self.path}") from None
            try:
                yield
            finally:
                # Only a failed run leaves a write under way, and its first error is the one to show.
                with suppress(OSError):
                    self.replay.finish_writing()
                if not existed and not any(self.path.iterdir()):
                    self.path.rmdir()
        finally:
            os.close(descriptor)

    def saved_settings(self) -> dict[str, Any] | None:
        """The experiment of the run in this folder, or None if the folder is free."""
        saved = read_toml(self._config) if self._config.is_file() else {}
        if saved.pop("format", None) is not None:
            return saved
        if self.path.is_dir() and any(not entry.name.endswith(".unfinished") for entry in self.path.iterdir()):
            raise UsageError(f"{self.path} holds files that are not a run; name a new or empty folder")
        return None

    def save_settings(self, experiment: Experiment) -> None:
        write_atomically(self._config, tomli_w.dumps({"format": FORMAT, **experiment.model_dump()}).encode())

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

    def cut_back(self, round_: int, frames: int) -> None:
        """Removes what was recorded after a checkpoint, so that two histories never mix."""
        self.replay.keep_only(range(round_))
        self.metrics.keep_only(range(round_))
        for video in self.path.glob(f"videos/{'[0-9]' * 9}.gif"):
            if int(video.stem) > frames:
                video.unlink()

    def save_policy(self, weights: bytes) -> None:
        write_atomically(self.path / policy.FILE_NAME, weights)

    def save_video(self, frames: int, gif: bytes) -> Path:
        path = self.path / "videos" / f"{frames:09}.gif"
        write_atomically(path, gif)
        return path
