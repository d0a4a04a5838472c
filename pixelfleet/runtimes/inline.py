"""Every part in one process, taking turns."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from pixelfleet.actors.actor import Actor
from pixelfleet.actors.evaluator import Evaluation, Evaluator
from pixelfleet.common.config import Experiment
from pixelfleet.replay_service.episodes import Episode
from pixelfleet.replay_service.service import MemoryStore, ReplayService

Result = TypeVar("Result")


def done(result: Result) -> Future[Result]:
    future: Future[Result] = Future()
    future.set_result(result)
    return future


class InlineRuntime:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self.service = ReplayService(MemoryStore(), experiment.actors)

    def start(self, episodes: Sequence[Episode]) -> None:
        experiment = self._experiment
        self._actors = [Actor(experiment, self.service, index, episodes) for index in range(experiment.actors)]
        self._evaluator = Evaluator(experiment, self.service)

    def collect(self, round_: int) -> list[Future[float]]:
        return [done(actor.collect(round_)) for actor in self._actors]

    def evaluate(self, version: int) -> Future[Evaluation]:
        return done(self._evaluator.evaluate(version))


@contextmanager
def open_inline(experiment: Experiment) -> Iterator[InlineRuntime]:
    yield InlineRuntime(experiment)
