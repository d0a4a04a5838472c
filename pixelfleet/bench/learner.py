"""`Learner.train`, which samples, augments and updates, beside the usual learner."""

import functools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import torch

from pixelfleet.bench import baseline, timing
from pixelfleet.common import hardware, presets
from pixelfleet.common.config import Experiment
from pixelfleet.common.views import Viewer
from pixelfleet.learner.learner import Learner
from pixelfleet.replay_service.chunk import Chunk

_ACTION_SIZE = 6
_STORED_STEPS = 2000
# Those that leave the work of the papers' update as it is.
_BASELINE_FOLLOWS = {"preset", "batch_size", "threads", "precision", "seed", "trim", "trimmed"}


def run(device: str = "auto", seconds: int = 20, **settings: Any) -> dict[str, Any]:
    place = hardware.find_device(device)
    experiment = presets.expand_for(place, settings)
    with (
        hardware.torch_threads(experiment.threads),
        # The baseline has a process of its own, or it would gain from how our learner sets up the allocator.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as elsewhere,
    ):
        contenders = {"ours": updates(experiment, place)}
        if experiment.trim != "off":
            contenders["untrimmed"] = updates(experiment.model_copy(update={"trim": "off"}), place)
        elif experiment.preset in ("drq", "drqv2") and settings.keys() <= _BASELINE_FOLLOWS:
            contenders["baseline"] = lambda: elsewhere.submit(_baseline_turn, experiment, place).result()
        ms = timing.median_ms(contenders, seconds)
    result = experiment.model_dump(include={"preset", "batch_size", "threads", "precision", "trim"})
    result |= {"device": str(place), "ms_per_update": ms["ours"]}
    if "baseline" in ms:
        result |= {"baseline_ms_per_update": ms["baseline"], "speedup": ms["baseline"] / ms["ours"]}
    if "untrimmed" in ms:
        result |= {"untrimmed_ms_per_update": ms["untrimmed"], "trimming_cost": ms["ours"] / ms["untrimmed"]}
    return result


def updates(experiment: Experiment, device: torch.device, compact_cycles: int = 20) -> timing.Turn:
    # One round fills the ring, and is trained on again and again. It earns whole cycles of update phases.
    cycle = int(np.lcm.reduce([experiment.actor_period, experiment.target_period, experiment.trim_period]))
    is_slow = device.type == "cpu" and experiment.preset != "compact"
    count = cycle * (1 if is_slow else compact_cycles if device.type == "cpu" else 100)
    one_round = {"actors": 1, "envs_per_actor": 1, "chunk_steps": _STORED_STEPS, "frames": 1}
    earning = {"updates_per_step": count / _STORED_STEPS, "random_steps": 0}
    experiment = experiment.model_copy(update=one_round | earning)
    learner = Learner(experiment, _ACTION_SIZE, _STORED_STEPS, device)
    learner.ring.add(_noise_episode(Viewer(experiment).render_size))
    return timing.timed(lambda: len(learner.train(0)["critic_loss"]))


def _noise_episode(side: int) -> Chunk:
    random, rows = np.random.default_rng(0), _STORED_STEPS + 1
    return Chunk(*[np.zeros(rows, np.int64)] * len(Chunk._fields))._replace(
        step=np.arange(rows),
        reward=random.random(rows),
        discount=np.ones(rows),
        action=random.uniform(-1, 1, (rows, _ACTION_SIZE)),
        image=random.integers(256, size=(rows, side, side, 3), dtype=np.uint8),
    )


@functools.cache
def _baseline(experiment: Experiment, device: torch.device) -> Callable[[], int]:
    torch.set_num_threads(experiment.threads)
    torch.backends.cudnn.benchmark = True
    return getattr(baseline.UsualLearner(experiment.batch_size, _ACTION_SIZE, device), experiment.preset)


def _baseline_turn(experiment: Experiment, device: torch.device) -> float:
    def work() -> int:
        count = _baseline(experiment, device)()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return count

    return timing.timed(work)()
