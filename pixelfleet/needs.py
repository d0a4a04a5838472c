"""The memory and disk that a run needs, and the refusal of one that cannot fit."""

import math
import shutil
from collections.abc import Mapping

import torch

from pixelfleet.actors.evaluator import ENVS_AT_ONCE
from pixelfleet.common import hardware
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError
from pixelfleet.learner.learner import ring_device
from pixelfleet.learner.ring import RingSize
from pixelfleet.planning import Plan
from pixelfleet.replay_service import chunk

# Measured: a process with torch and MuJoCo; an environment; Ray's own processes.
_PROCESS_BYTES = 400e6
_ENVIRONMENT_BYTES = 30e6
_RAY_BYTES = 400e6
# zstd leaves 4 to 15% of the suite's images.
_PACKED_SHARE = 0.15

Uses = Mapping[str, float]
"""Bytes, by the setting that would lower them."""


def check(plan: Plan) -> None:
    experiment, on_ray = plan.experiment, plan.placement.runtime == "ray"
    size = RingSize.of(experiment, plan.episode_steps)
    ring, packed, state = math.prod(size.image_shape), _packed_replay(plan), _state_bytes(experiment)
    learner = {"batch_size": _activation_bytes(experiment), "hidden": 3 * state}
    environments = experiment.envs + min(experiment.eval_episodes, ENVS_AT_ONCE)
    acting = environments * _ENVIRONMENT_BYTES + on_ray * (_RAY_BYTES + (experiment.actors + 1) * _PROCESS_BYTES)
    host = {
        "replay_steps": ring * (ring_device(size, plan.device).type == "cpu") + packed * (not plan.placement.redis_url),
        "actors": 0 if plan.joins_cluster else acting,
    }
    if plan.device.type == "cuda":
        on_device = {"replay_steps": ring * (ring_device(size, plan.device).type == "cuda")}
        _require("GPU memory", learner | on_device, torch.cuda.mem_get_info(plan.device)[0])
    _require("memory", host | learner if plan.device.type == "cpu" else host, hardware.free_memory())

    written = sum(path.stat().st_size for path in plan.folder.path.glob("[cr]*/*"))
    # Two checkpoints are kept, and a third is written before the oldest goes.
    _require("disk", {"replay_steps": packed, "hidden": 3 * state}, shutil.disk_usage(plan.folder.path).free + written)

    images = experiment.envs_per_actor * (
        experiment.chunk_steps + math.ceil(experiment.chunk_steps / plan.episode_steps)
    )
    _require("room in one chunk", {"chunk_steps": images * math.prod(size.image_shape[1:])}, chunk.MOST_BYTES)


def check_redis(plan: Plan, free_bytes: float) -> None:
    _require("room under Redis's maxmemory", {"replay_steps": _packed_replay(plan)}, free_bytes)


def _require(what: str, uses: Uses, available: float) -> None:
    if (needed := sum(uses.values())) > available:
        largest = max(uses, key=uses.__getitem__)
        raise UsageError(
            f"this run needs about {needed / 1e9:.3g} GB of {what}, and {available / 1e9:.3g} GB is free; "
            f"lower --{largest.replace('_', '-')}, which accounts for {uses[largest] / 1e9:.3g} GB"
        )


def _packed_replay(plan: Plan) -> float:
    return _PACKED_SHARE * math.prod(RingSize.of(plan.experiment, plan.episode_steps).image_shape)


def _state_bytes(experiment: Experiment) -> float:
    """Two projections and three MLPs, in float32, each with Adam's moments and a target."""
    projection = experiment.conv_channels * experiment.encoded_size**2 * experiment.features
    return 4 * 4 * (2 * projection + 3 * experiment.hidden * (experiment.hidden + experiment.features))


def _activation_bytes(experiment: Experiment) -> float:
    """Each view's input and every layer's output, and as much again for gradients."""
    values = 3 * experiment.stack * experiment.image_size**2
    values += experiment.conv_channels * sum(side**2 for side in experiment.conv_sizes)
    views = experiment.batch_size * max(experiment.critic_views, experiment.target_views)
    return 2 * views * values * hardware.DTYPES[experiment.precision].itemsize
