"""Actors and the evaluator as Ray actors, around Redis. The learner stays in this process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import ray

from pixelfleet import needs
from pixelfleet.actors import reference
from pixelfleet.actors.actor import Actor
from pixelfleet.actors.evaluator import Evaluation, Evaluator
from pixelfleet.common.config import Experiment
from pixelfleet.planning import Plan
from pixelfleet.replay_service import redis_server
from pixelfleet.replay_service.episodes import Episode
from pixelfleet.replay_service.redis_store import RedisStore, open_generation
from pixelfleet.replay_service.service import ReplayService
from pixelfleet.runtimes.local_ray import own_ray

_REDIS_RETURN_SECONDS = 60


class RayRuntime:
    def __init__(self, plan: Plan, store: RedisStore) -> None:
        self._plan, self._experiment = plan, plan.experiment
        self.service = ReplayService(store, plan.experiment.actors)
        self._handles: dict[str, Any] = {}

    def actor(self, index: int, episodes: Sequence[Episode]) -> Callable[[int], Future[float]]:
        collect = self._place(f"actor {index}", _Actor, self._plan.reference, index, episodes).collect
        return lambda round_: collect.remote(round_).future()

    def evaluator(self) -> Callable[[int], Future[Evaluation]]:
        evaluate = self._place("evaluator", _Evaluator, self._plan.reference).evaluate
        return lambda version: evaluate.remote(version).future()

    def _place(self, name: str, part: type, *arguments: Any) -> Any:
        if name in self._handles:
            ray.kill(self._handles[name])
        self._handles[name] = ray.remote(num_cpus=1)(part).remote(self._experiment, self.service, *arguments)
        return self._handles[name]


class _Actor(Actor):
    def __init__(self, experiment: Experiment, service: ReplayService, picture: np.ndarray, *arguments: Any) -> None:
        reference.check(experiment, picture, "an actor's machine")
        super().__init__(experiment, service, *arguments)


class _Evaluator(Evaluator):
    def __init__(self, experiment: Experiment, service: ReplayService, picture: np.ndarray) -> None:
        reference.check(experiment, picture, "the evaluator's machine")
        super().__init__(experiment, service)


MakeRuntime = Callable[[Plan, RedisStore], RayRuntime]


@contextmanager
def open_ray(plan: Plan, wait_for_redis: bool, make_runtime: MakeRuntime = RayRuntime) -> Iterator[RayRuntime]:
    environment = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    if plan.experiment.renderer == "raycast":
        environment["MUJOCO_GL"] = "off"
    with ExitStack() as stack:
        given = plan.placement.redis_url
        url = given.get_secret_value() if given else stack.enter_context(redis_server.own_server())
        store = stack.enter_context(open_generation(url, plan.folder.key, _REDIS_RETURN_SECONDS * wait_for_redis))
        needs.check_redis(plan, store.free_bytes())
        # Entered last so that it ends first: no actor writes after the keys are cleared.
        stack.enter_context(own_ray(plan.experiment.actors + 1, environment))
        yield make_runtime(plan, store)
