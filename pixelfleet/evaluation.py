"""Scores a saved policy."""

from pathlib import Path
from typing import Any

from pixelfleet.actors.evaluator import Evaluator
from pixelfleet.common import policy
from pixelfleet.common.config import Experiment, parse
from pixelfleet.replay_service.service import MemoryStore, ReplayService

# No run has such a version, so these episodes are new ones.
_SAVED_VERSION = -1


def evaluate(run_dir: str | Path, **changes: Any) -> list[float]:
    """The return of each episode. Their first states depend on the seed alone, whichever renderer draws."""
    experiment = parse(Experiment, policy.load_policy(run_dir).experiment.model_dump() | changes)
    service = ReplayService(MemoryStore(), experiment.actors)
    service.publish(_SAVED_VERSION, Path(run_dir, policy.FILE_NAME).read_bytes())
    return Evaluator(experiment, service).evaluate(_SAVED_VERSION).returns
