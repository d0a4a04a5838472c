"""The runtimes only place the parts: `ray` in Ray actors around Redis, `inline` in this process."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from pixelfleet.actors.evaluator import Evaluation
from pixelfleet.planning import Plan
from pixelfleet.replay_service.episodes import Episode
from pixelfleet.replay_service.service import ReplayService
from pixelfleet.runtimes.inline import InlineRuntime


class Runtime(Protocol):
    """Starting a part ends any earlier one in its place. A part does what it is asked in order."""

    service: ReplayService

    def actor(self, index: int, episodes: Sequence[Episode]) -> Callable[[int], Future[float]]:
        """Starts an actor at these points of its episodes, and gives its `collect`."""

    def evaluator(self) -> Callable[[int], Future[Evaluation]]:
        """Starts the evaluator, and gives its `evaluate`."""

    @property
    def machines(self) -> int:
        """How many the parts are spread over."""

    def count_lost_machines(self) -> int:
        """Rises whenever the cluster gives one up."""

    def misplaced(self) -> set[str]:
        """The parts that should be started anew, since machines have come or gone."""


def open_runtime(plan: Plan, wait_for_redis: bool) -> AbstractContextManager[Runtime]:
    if plan.placement.runtime == "inline":
        return nullcontext(InlineRuntime(plan))
    from pixelfleet.runtimes.on_ray import open_ray

    return open_ray(plan, wait_for_redis)
