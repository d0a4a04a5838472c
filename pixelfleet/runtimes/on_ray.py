"""Actors and the evaluator as Ray actors, around Redis. The learner stays in this process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

import ray

from pixelfleet.actors.actor import Actor
from pixelfleet.actors.evaluator import Evaluation, Evaluator
from pixelfleet.common.config import Experiment, Placement
from pixelfleet.replay_service import redis_server
from pixelfleet.replay_service.episodes import Episode
from pixelfleet.replay_service.redis_store import RedisStore, open_generation
from pixelfleet.replay_service.service import ReplayService
from pixelfleet.runtimes.local_ray import own_ray


class RayRuntime:
    def __init__(self, experiment: Experiment, store: RedisStore) -> None:
        self._experiment = experiment
        self.service = ReplayService(store, experiment.actors)

    def start(self, episodes: Sequence[Episode]) -> None:
        experiment = self._experiment
        self._actors = [place(Actor, experiment, self.service, index, episodes) for index in range(experiment.actors)]
        self._evaluator = place(Evaluator, experiment, self.service)

    def collect(self, round_: int) -> list[Future[float]]:
        return [actor.collect.remote(round_).future() for actor in self._actors]

    def evaluate(self, version: int) -> Future[Evaluation]:
        return self._evaluator.evaluate.remote(version).future()


MakeRuntime = Callable[[Experiment, RedisStore], RayRuntime]


def place(part: type, *arguments: Any) -> Any:
    return ray.remote(num_cpus=1)(part).remote(*arguments)


@contextmanager
def open_ray(
    experiment: Experiment, placement: Placement, run_key: str, make_runtime: MakeRuntime = RayRuntime
) -> Iterator[RayRuntime]:
    environment = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    if experiment.renderer == "raycast":
        environment["MUJOCO_GL"] = "off"
    with ExitStack() as stack:
        given = placement.redis_url
        url = given.get_secret_value() if given else stack.enter_context(redis_server.own_server())
        store = stack.enter_context(open_generation(url, run_key))
        # Entered last so that it ends first: no actor writes after the keys are cleared.
        stack.enter_context(own_ray(experiment.actors + 1, environment))
        yield make_runtime(experiment, store)
