"""The real training loop, Ray, Redis, ring and archive, between stand-ins that sleep at a GPU's and an actor's pace."""

import functools
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import ray

from pixelfleet.actors import checking
from pixelfleet.actors.evaluator import Evaluation
from pixelfleet.bench import rollouts, system
from pixelfleet.bench.stand_in_actor import StandInActor
from pixelfleet.common import hardware
from pixelfleet.common.config import Experiment, Placement
from pixelfleet.common.schedule import Schedule
from pixelfleet.crew import actor_name
from pixelfleet.learner.learner import Learner
from pixelfleet.monitoring.progress import ProgressLine, ProgressView
from pixelfleet.planning import Plan
from pixelfleet.recorder import Recorder
from pixelfleet.replay_service import chunk
from pixelfleet.replay_service.chunk import Chunk
from pixelfleet.replay_service.episodes import Episode
from pixelfleet.replay_service.redis_store import RedisStore
from pixelfleet.replay_service.service import MemoryStore, ReplayService
from pixelfleet.run_folder import RunFolder
from pixelfleet.runtimes import inline, on_ray
from pixelfleet.stopping import StopSwitch
from pixelfleet.training import Training

GPU_UPDATES_PER_SECOND = 700
_FEWEST_ROUNDS = 4


class _StandInLearner(Learner):
    def all_or_nothing(self) -> Any:
        return nullcontext()  # Its copy is work for the GPU.

    def train(self, round_: int) -> dict[str, np.ndarray]:
        updates = len(self._schedule.updates_of(round_))
        time.sleep(updates / GPU_UPDATES_PER_SECOND)
        return {"critic_loss": np.zeros(updates), "q": np.zeros((2, updates * self._experiment.batch_size))}


class _StandInTraining(Training):
    _make_learner = _StandInLearner


class _StandInRuntime(on_ray.RayRuntime):
    def __init__(self, recorded: Chunk, straggle: int, plan: Plan, store: RedisStore) -> None:
        super().__init__(plan, store)
        actors = range(plan.experiment.actors)
        self._actors = [self._place(actor_name(index), StandInActor, index, recorded, straggle) for index in actors]
        ray.get([actor.__ray_ready__.remote() for actor in self._actors])

    def actor(self, index: int, episodes: Sequence[Episode]) -> Callable[[int], Future[float]]:
        return lambda round_: self._actors[index].collect.remote(round_).future()

    def evaluator(self) -> Callable[[int], Future[Evaluation]]:
        return inline.at_once(lambda version: Evaluation([0.0], b"", 0))


def run(
    fleets: Sequence[int] = (2, 4, 8, 16, 32, 64), seconds: int = 10, straggle: int = 1, **settings: Any
) -> dict[str, Any]:
    settings = {"task": "cheetah_run", "replay_steps": 10_000, **settings}
    alone = rollouts.experiment_for(settings, actors=1)
    service = ReplayService(MemoryStore(), 1)
    recorded = service.take_round(next(rollouts.collect_rounds(alone, service)))
    sizes = {"chunk": len(chunk.encode(recorded)), "weight": len(rollouts.lively_weights(alone))}
    rows = []
    for actors in [settings["actors"]] if "actors" in settings else fleets:
        schedule = Schedule(rollouts.experiment_for(settings, actors=actors))
        round_updates = schedule.steps_per_round * alone.updates_per_step
        rounds = max(_FEWEST_ROUNDS, math.ceil(seconds * GPU_UPDATES_PER_SECOND / max(1, round_updates)))
        experiment = rollouts.experiment_for(
            settings, actors=actors, frames=rounds * actors * int(recorded.frames.sum())
        )
        pace = _train(experiment, functools.partial(_StandInRuntime, recorded, straggle))
        chunks_per_second = actors * pace["updates_per_second"] / round_updates
        traffic = {f"{name}_mb_per_second": chunks_per_second * size / 1e6 for name, size in sizes.items()}
        rows.append({"actors": actors, "steps_per_round": schedule.steps_per_round, **pace, **traffic})
    return {"rows": rows, "baseline_updates_per_second": GPU_UPDATES_PER_SECOND, "lag": alone.lag, "straggle": straggle}


def _train(experiment: Experiment, make_runtime: on_ray.MakeRuntime) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as path, hardware.torch_threads(1):
        folder, placement = RunFolder(Path(path)), Placement(runtime="ray", log_every=1)
        # Every recorded chunk starts an episode, so episodes are as long as chunks.
        task = checking.examine(experiment)._replace(episode_steps=experiment.chunk_steps)
        plan = Plan(experiment, placement, folder, rollouts.CPU, task)
        recorder = Recorder(plan, ProgressView(ProgressLine(experiment.frames, 0, None), []), lambda row: None)
        with on_ray.open_ray(plan, False, make_runtime) as runtime:
            _StandInTraining(plan, runtime, recorder, StopSwitch(), time.monotonic()).run(None)
        return system.pace(folder.path)
