"""Actors and the evaluator as Ray actors, around Redis. The learner stays in this process."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pixelfleet import needs
from pixelfleet.actors import reference, suite
from pixelfleet.actors.actor import Actor
from pixelfleet.actors.evaluator import Evaluation, Evaluator
from pixelfleet.common import bundle, seeding
from pixelfleet.common.config import Experiment
from pixelfleet.crew import EVALUATOR, actor_name
from pixelfleet.planning import Plan
from pixelfleet.replay_service import redis_server
from pixelfleet.replay_service.episodes import Episode
from pixelfleet.replay_service.redis_store import RedisStore, open_generation
from pixelfleet.replay_service.service import ReplayService
from pixelfleet.runtimes.ray_connection import joined_ray, own_ray
from pixelfleet.runtimes.spread import spread

logger = logging.getLogger(__name__)

_REDIS_RETURN_SECONDS = 60
_SECONDS_BETWEEN_LOOKS = 5


class RayRuntime:
    """Parts reserve no CPU, so a run never waits for one. With no worker they run on the learner's machine."""

    def __init__(self, plan: Plan, store: RedisStore) -> None:
        self._plan, self._experiment = plan, plan.experiment
        self.service = ReplayService(store, plan.experiment.actors)
        self._setting = _Setting(bundle.pack([plan.experiment], with_files=plan.joins_cluster), plan.task.reference)
        self._handles: dict[str, Any] = {}
        parts = [*map(actor_name, range(plan.experiment.actors)), EVALUATOR]
        self._places: dict[str, str | None] = dict.fromkeys(parts)
        # Nothing waits for these. They tell an autoscaler, and the cluster's other users, what the run would like.
        self._claims = [ray.util.placement_group([{"CPU": 1}]) for _ in parts if plan.joins_cluster]
        self._look_at_cluster()

    def actor(self, index: int, episodes: Sequence[Episode]) -> Callable[[int], Future[float]]:
        collect = self._place(actor_name(index), _Actor, self._setting, index, episodes).collect
        return lambda round_: collect.remote(round_).future()

    def evaluator(self) -> Callable[[int], Future[Evaluation]]:
        evaluate = self._place(EVALUATOR, _Evaluator, self._setting).evaluate
        return lambda version: evaluate.remote(version).future()

    @property
    def machines(self) -> int:
        return len(set(self._places.values()))

    def count_lost_machines(self) -> int:
        return sum(not node["Alive"] for node in ray.nodes()) if self._plan.joins_cluster else 0

    def misplaced(self) -> set[str]:
        return self._look_at_cluster() if self._is_time_to_look() else set()

    def close(self) -> None:
        for handle in self._handles.values():
            ray.kill(handle)
        for claim in self._claims:
            ray.util.remove_placement_group(claim)

    def _is_time_to_look(self) -> bool:
        return self._plan.joins_cluster and time.monotonic() - self._looked >= _SECONDS_BETWEEN_LOOKS

    def _look_at_cluster(self) -> set[str]:
        """Gives the parts whose place has changed."""
        self._looked: float = time.monotonic()
        nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        # In an order of the run's own, so that small runs do not all meet on one machine.
        order = sorted(nodes, key=lambda node: seeding.derive(0, self._plan.folder.id + node))
        cpus = {node: count for node in order if (count := nodes[node]["Resources"].get("CPU"))}
        places = spread(self._places, cpus or {ray.get_runtime_context().get_node_id(): 1})
        moved = {part for part, node in places.items() if node != self._places[part]}
        self._places.update(places)
        if moved and self._plan.joins_cluster:
            counts = Counter(nodes[node]["NodeManagerAddress"] for node in places.values())
            logger.info(f"Actors and the evaluator: {', '.join(f'{counts[ip]} on {ip}' for ip in sorted(counts))}")
        return moved

    def _place(self, name: str, part: type, *arguments: Any) -> Any:
        if name in self._handles:
            ray.kill(self._handles[name])
        options: dict[str, Any] = {"num_cpus": 0}
        if self._plan.joins_cluster:
            # Soft, since the machine may have gone. The next look then finds the part a lasting place.
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(str(self._places[name]), soft=True)
            options["memory"] = 2**20  # An actor that asks for nothing at all is placed at random.
            options["runtime_env"] = {"env_vars": _environment(self._experiment)}
        self._handles[name] = ray.remote(**options)(part).remote(self._experiment, self.service, *arguments)
        return self._handles[name]


class _Setting(NamedTuple):
    """What a new process needs before it can be a part."""

    code: bundle.Bundle
    picture: np.ndarray | None

    def enter(self, experiment: Experiment, who: str) -> None:
        self.code.install()
        reference.check(experiment, self.picture, who)


class _Actor(Actor):
    def __init__(self, experiment: Experiment, service: ReplayService, setting: _Setting, *arguments: Any) -> None:
        setting.enter(experiment, "an actor's machine")
        super().__init__(experiment, service, *arguments)


class _Evaluator(Evaluator):
    def __init__(self, experiment: Experiment, service: ReplayService, setting: _Setting) -> None:
        setting.enter(experiment, "the evaluator's machine")
        super().__init__(experiment, service)


def _environment(experiment: Experiment) -> dict[str, str]:
    # A user's module may need OpenGL to be imported at all.
    no_opengl = {"MUJOCO_GL": "off"} if experiment.renderer == "raycast" and experiment.task in suite.TASKS else {}
    return {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", **no_opengl}


MakeRuntime = Callable[[Plan, RedisStore], RayRuntime]


@contextmanager
def open_ray(plan: Plan, wait_for_redis: bool, make_runtime: MakeRuntime = RayRuntime) -> Iterator[RayRuntime]:
    with ExitStack() as stack:
        host = stack.enter_context(joined_ray(plan.placement.ray_address)) if plan.joins_cluster else None
        given = plan.placement.redis_url
        url = given.get_secret_value() if given else stack.enter_context(redis_server.own_server(host))
        store = stack.enter_context(open_generation(url, plan.folder.key, _REDIS_RETURN_SECONDS * wait_for_redis))
        needs.check_redis(plan, store.free_bytes())
        if not plan.joins_cluster:
            stack.enter_context(own_ray(plan.experiment.actors + 1, _environment(plan.experiment)))
        # Entered last so that it ends first: no actor writes after the keys are cleared.
        yield stack.enter_context(closing(make_runtime(plan, store)))
