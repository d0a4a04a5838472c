"""Rounds from a real Redis into the ring, beside steps stored with both their stacks, as is usual."""

import itertools
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import redis
import torch

from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.bench import rollouts, timing
from pixelfleet.common import hardware
from pixelfleet.common.config import Experiment
from pixelfleet.common.schedule import Schedule
from pixelfleet.common.tasks import DRQ_TASKS
from pixelfleet.learner.ring import Ring, RingSize
from pixelfleet.replay_service import redis_server
from pixelfleet.replay_service.redis_store import open_generation
from pixelfleet.replay_service.service import ReplayService

_STEPS = 2000
_USUAL_STEPS = 200


def run(tasks: Sequence[str] = DRQ_TASKS, seconds: int = 2, **settings: Any) -> dict[str, Any]:
    hardware.keep_freed_memory()
    with redis_server.own_server() as url, hardware.torch_threads(1):
        rows = [
            {"task": task, **_measure(rollouts.experiment_for(settings, task=task, replay_steps=_STEPS), url, seconds)}
            for task in ([settings["task"]] if "task" in settings else tasks)
        ]
    return {
        "rows": rows,
        "images_per_second": statistics.harmonic_mean([row["images_per_second"] for row in rows]),
        "bytes_per_image": statistics.fmean(row["bytes_per_image"] for row in rows),
    }


def _measure(experiment: Experiment, url: str, seconds: int) -> dict[str, Any]:
    env, count = PixelEnvironment(experiment), Schedule(experiment).held_rounds
    ring = Ring(experiment, env.action_size, RingSize.of(experiment, env.episode_steps), torch.device("cpu"))
    client: Any = redis.Redis.from_url(url)
    with client, open_generation(url, "bench") as store:
        service = ReplayService(store, experiment.actors)
        rounds = [*itertools.islice(rollouts.collect_rounds(experiment, service), count)]
        held_bytes = sum(client.memory_usage(key) for key in client.scan_iter())

        def ours() -> int:
            images = 0
            for round_ in rounds:
                rows = service.take_round(round_)
                ring.add(rows)
                images += len(rows.image)
            return images

        buffer = np.zeros((_USUAL_STEPS, 2, *env.observation.shape), np.uint8)
        keys = [f"step:{step}" for step in range(_USUAL_STEPS)]
        store.put(dict.fromkeys(keys, buffer[0].tobytes()))

        def usual() -> int:
            for step, value in enumerate(store.get(keys)):
                buffer[step] = np.frombuffer(value or b"", np.uint8).reshape(buffer[step].shape)
            return _USUAL_STEPS

        ms = timing.median_ms({"ours": timing.timed(ours), "usual": timing.timed(usual)}, seconds)
        return {
            "images_per_second": 1000 / ms["ours"],
            "baseline_images_per_second": 1000 / ms["usual"],
            "bytes_per_image": held_bytes / ours(),
            "baseline_bytes_per_image": float(buffer[0].nbytes),
        }
