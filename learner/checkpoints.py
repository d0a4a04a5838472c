"""Checkpoints: one safetensors file each, named for the round that comes next."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from pixelfleet.common import policy
from pixelfleet.common.errors import UsageError, require_format
from pixelfleet.common.files import write_atomically
from pixelfleet.replay_service.episodes import Episode

logger = logging.getLogger(__name__)

FORMAT = 1
_KEPT = 2
_POLICY = "policy_version."


class Moment(NamedTuple):
    frames: int
    updates: int
    seconds: float


class Progress(BaseModel):
    """Where a run stands between two rounds."""

    episodes: list[Episode]
    round: int = 0
    frames: int = 0
    updates: int = 0
    seconds: float = 0.0
    warm_up_seconds: float = 0.0
    """From the command to the first update."""
    owed_evaluations: dict[int, Moment] = {0: Moment(0, 0, 0.0)}
    """Each policy version that is still to be scored, and when it was made."""
    physics_errors: int = 0
    abandoned_episodes: int = 0
    """Those that could not be rebuilt after a crash."""
    metric_rows: int = 0
    eval_frames: int | None = None
    eval_returns: list[float] = []


class Checkpoint(NamedTuple):
    progress: Progress
    agent: Mapping[str, Tensor]
    policies: Mapping[int, bytes]
    """The versions that actors and evaluations still need."""


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def rounds(self) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob(f"{'[0-9]' * 9}.safetensors"))

    def save(self, checkpoint: Checkpoint) -> None:
        tensors = {name: tensor.cpu().contiguous() for name, tensor in checkpoint.agent.items()}
        for version, weights in checkpoint.policies.items():
            tensors[f"{_POLICY}{version}"] = torch.tensor(np.frombuffer(weights, np.uint8))
        progress = checkpoint.progress.model_dump_json()
        metadata = {
            "format": str(FORMAT),
            "progress": progress,
        }
        metadata["sha256"] = _digest(metadata, tensors)
        write_atomically(self._path(checkpoint.progress.round), safetensors.torch.save(tensors, metadata))
        for round_ in self.rounds()[:-_KEPT]:
            self._path(round_).unlink()

    def newest(self) -> Checkpoint | None:
        """The newest that is whole. None stands for the run's start, which comes before its first checkpoint."""
        paths = [self._path(round_) for round_ in reversed(self.rounds())]
        for index, path in enumerate(paths):
            if checkpoint := _read(path):
                damaged = paths[:index]
                break
        else:
            if len(paths) > 1:
                raise UsageError(f"every checkpoint in {self._folder} is damaged")
            checkpoint, damaged = None, paths
        fallback = "the one before" if checkpoint else "the start"
        for path in damaged:
            logger.warning(f"The checkpoint {path} is damaged; going back to {fallback}.")
            path.replace(path.with_suffix(".damaged"))
        return checkpoint

    def _path(self, round_: int) -> Path:
        return self._folder / f"{round_:09}.safetensors"


def _read(path: Path) -> Checkpoint | None:
    """None if the file is damaged."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        tensors = safetensors.torch.load_file(path)
    except safetensors.SafetensorError:
        return None
    # Before the version, which may be what is damaged. So every version must keep this checksum.
    if metadata.pop("sha256", None) != _digest(metadata, tensors):
        return None
    require_format(str(path), metadata["format"], FORMAT)
    versions = [name for name in tensors if name.startswith(_POLICY)]
    policies = {int(name.removeprefix(_POLICY)): tensors.pop(name).numpy().tobytes() for name in versions}
    return Checkpoint(Progress.model_validate_json(metadata["progress"]), tensors, policies)


def _digest(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> str:
    layout = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    return policy.digest_tensors(tensors, prefix=json.dumps([metadata, layout], sort_keys=True).encode())
