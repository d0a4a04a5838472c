"""Every part in one process, taking turns."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future

from pixelfleet.actors.actor import Actor
from pixelfleet.actors.evaluator import Evaluation, Evaluator
from pixelfleet.planning import Plan
from pixelfleet.replay_service.episodes import Episode
from pixelfleet.replay_service.service import MemoryStore, ReplayService


def at_once[Result](work: Callable[[int], Result]) -> Callable[[int], Future[Result]]:
    def call(number: int) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_result(work(number))
        return future

    return call


class InlineRuntime:
    machines = 1

    def __init__(self, plan: Plan) -> None:
        self._experiment = plan.experiment
        self.service = ReplayService(MemoryStore(), plan.experiment.actors)

    def actor(self, index: int, episodes: Sequence[Episode]) -> Callable[[int], Future[float]]:
        return at_once(Actor(self._experiment, self.service, index, episodes).collect)

    def evaluator(self) -> Callable[[int], Future[Evaluation]]:
        return at_once(Evaluator(self._experiment, self.service).evaluate)

    def count_lost_machines(self) -> int:
        return 0

    def misplaced(self) -> set[str]:
        return set()
