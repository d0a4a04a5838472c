"""A place for one run at a time, as a Ray actor. The run is a process of its own, so its crash costs no other."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import ray
import tomli_w

from pixelfleet.common.bundle import Bundle
from pixelfleet.common.scratch import open_scratch
from pixelfleet.studies import copying


class News(NamedTuple):
    exit_code: int | None
    said: str
    """Since the last news."""
    checkpoints: list[str]
    summary: bytes


class Slot:
    def __init__(self, code: Bundle) -> None:
        self._import_path = code.install()
        self._of_run = ExitStack()

    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()

    def open(self, folder: Path | None) -> None:
        """With None, the run gets a folder on this machine, of which the study keeps a copy."""
        self._of_run.close()
        self._scratch = self._of_run.enter_context(open_scratch())
        self._folder = folder or self._scratch.folder / "run"

    def start(self, settings: Mapping[str, Any], environment: Mapping[str, str], working_folder: Path | None) -> None:
        config, log = self._scratch.folder / "settings.toml", self._scratch.folder / "log"
        config.write_text(tomli_w.dumps(settings), "utf-8")
        variables = {**os.environ, **environment}
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*self._import_path, variables.get("PYTHONPATH")]))
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "pixelfleet", "train", "--config", config, "--run-dir", self._folder],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=working_folder or self._scratch.folder,
                env=variables,
                start_new_session=True,
            )
        self._scratch.adopt(self._process.pid)
        self._log = self._of_run.enter_context(log.open(encoding="utf-8", errors="replace"))

    def news(self) -> News:
        exit_code, summary = self._process.poll(), self._folder / "summary.json"
        checkpoints = sorted(path.name for path in self._folder.glob("checkpoints/[0-9]*"))
        return News(exit_code, self._log.read(), checkpoints, summary.read_bytes() if summary.is_file() else b"{}")

    def send_signal(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def listing(self) -> copying.Listing:
        return copying.listing(self._folder)

    def read(self, name: str) -> bytes:
        return (self._folder / name).read_bytes()

    def write(self, name: str, data: bytes) -> None:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / name).write_bytes(data)

    def close(self) -> None:
        self._of_run.close()
