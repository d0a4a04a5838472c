"""`Actor.collect`, from loading weights to the encoded chunk, beside the usual loop. Both on one thread."""

import statistics
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from pixelfleet.actors import suite
from pixelfleet.bench import baseline, rollouts, timing
from pixelfleet.common import hardware
from pixelfleet.common.config import Experiment
from pixelfleet.common.schedule import Schedule
from pixelfleet.common.tasks import DRQ_TASKS
from pixelfleet.replay_service.service import MemoryStore, ReplayService

_USUAL_STEPS_PER_TURN = 5


def run(tasks: Sequence[str] = DRQ_TASKS, seconds: int = 4, **settings: Any) -> dict[str, Any]:
    rows: list[dict[str, Any]] = []
    for task in [settings["task"]] if "task" in settings else tasks:
        experiment = rollouts.experiment_for(settings, task=task, actors=1)
        with hardware.torch_threads(1):
            ms = timing.median_ms({"ours": _ours(experiment), "usual": _usual(experiment)}, seconds)
        times = {"ms_per_step": ms["ours"], "baseline_ms_per_step": ms["usual"]}
        rows.append({"task": task, **times, "speedup": ms["usual"] / ms["ours"]})
    return {"rows": rows, "speedup": statistics.geometric_mean(row["speedup"] for row in rows)}


def _ours(experiment: Experiment) -> timing.Turn:
    service = ReplayService(MemoryStore(), experiment.actors)
    rounds = rollouts.collect_rounds(experiment, service)

    def work() -> int:
        service.drop_round(next(rounds))
        return Schedule(experiment).steps_per_round

    return timing.timed(work)


def _usual(experiment: Experiment) -> timing.Turn:
    """A stock environment, `physics.render`, and DrQ's policy in float32 at batch 1."""
    env = suite.load(experiment.task)
    policy = baseline.UsualPolicy(env.action_spec().shape[0])

    def image() -> np.ndarray:
        return env.physics.render(baseline.SIDE, baseline.SIDE, experiment.camera).transpose(2, 0, 1)

    env.reset()
    stack = deque([image()] * 3, maxlen=3)

    @torch.no_grad()
    def work() -> int:
        for _ in range(_USUAL_STEPS_PER_TURN):
            action, _ = policy.sample(policy.encode(torch.from_numpy(np.concatenate(stack))[None].float()))
            for _ in range(experiment.action_repeat):
                env.step(action[0].numpy())
            stack.append(image())
        return _USUAL_STEPS_PER_TURN

    return timing.timed(work)
