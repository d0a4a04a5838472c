"""The runtimes only place the parts: `ray` in Ray actors around Redis, `inline` in this process."""

from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Protocol

from pixelfleet.actors.evaluator import Evaluation
from pixelfleet.common.config import Experiment, Placement
from pixelfleet.replay_service.episodes import Episode
from pixelfleet.replay_service.service import ReplayService


class Runtime(Protocol):
    service: ReplayService

    def start(self, episodes: Sequence[Episode]) -> None:
        """Starts the evaluator, and the actors from these points of their episodes."""

    def collect(self, round_: int) -> list[Future[float]]:
        """Has each actor make its chunk, after those asked for earlier. The results are their seconds of work."""

    def evaluate(self, version: int) -> Future[Evaluation]: ...


def open_runtime(experiment: Experiment, placement: Placement, run_key: str) -> AbstractContextManager[Runtime]:
    if placement.runtime == "inline":
        from pixelfleet.runtimes.inline import open_inline

        return open_inline(experiment)
    from pixelfleet.runtimes.on_ray import open_ray

    return open_ray(experiment, placement, run_key)
