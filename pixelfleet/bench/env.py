"""A step of `make_env`, beside dm_control with `physics.render` and the same stack."""

import statistics
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from pixelfleet.actors import suite
from pixelfleet.actors.gym_env import make_env
from pixelfleet.bench import timing
from pixelfleet.common import presets
from pixelfleet.common.config import Experiment
from pixelfleet.common.tasks import DRQ_TASKS

_OUR_STEPS_PER_TURN, _USUAL_STEPS_PER_TURN = 200, 5


def run(tasks: Sequence[str] = DRQ_TASKS, seconds: int = 4, **settings: Any) -> dict[str, Any]:
    rows: list[dict[str, Any]] = []
    for task in [settings["task"]] if "task" in settings else tasks:
        experiment = presets.expand(settings | {"task": task})
        ms = timing.median_ms({"usual": _usual(experiment), "ours": _ours(experiment)}, seconds)
        times = {"ms_per_step": ms["ours"], "baseline_ms_per_step": ms["usual"]}
        rows.append({"task": task, **times, "speedup": ms["usual"] / ms["ours"]})
    return {"rows": rows, "speedup": statistics.geometric_mean(row["speedup"] for row in rows)}


def _ours(experiment: Experiment) -> timing.Turn:
    env, random = make_env(experiment), np.random.default_rng(0)
    env.reset(seed=0)

    def work() -> int:
        for action in random.uniform(-1, 1, (_OUR_STEPS_PER_TURN, *env.action_space.sample().shape)):
            *_, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return _OUR_STEPS_PER_TURN

    return timing.timed(work)


def _usual(experiment: Experiment) -> timing.Turn:
    env, random, side = suite.load(experiment.task), np.random.default_rng(0), experiment.image_size
    env.reset()
    stack = deque[np.ndarray](maxlen=experiment.stack)

    def work() -> int:
        for action in random.uniform(-1, 1, (_USUAL_STEPS_PER_TURN, *env.action_spec().shape)):
            for _ in range(experiment.action_repeat):
                env.step(action)
            stack.append(env.physics.render(side, side, experiment.camera).transpose(2, 0, 1))
            np.concatenate(stack)
        return _USUAL_STEPS_PER_TURN

    return timing.timed(work)
