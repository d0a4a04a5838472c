"""The memory and disk that a run needs, and the refusal of one that cannot fit."""

import math
import shutil
from collections.abc import Mapping

import torch
from torch import Tensor

from pixelfleet.actors.evaluator import envs_at_once
from pixelfleet.common import hardware
from pixelfleet.common.config import Experiment
from pixelfleet.common.encoders import make_encoder
from pixelfleet.common.errors import UsageError
from pixelfleet.learner.learner import ring_device
from pixelfleet.learner.ring import RingSize
from pixelfleet.planning import Plan
from pixelfleet.replay_service import chunk

# Measured: a process with torch and MuJoCo; an environment; Ray's own processes.
PROCESS_BYTES = 400e6
_ENVIRONMENT_BYTES = 30e6
_RAY_BYTES = 400e6
# zstd leaves 4 to 15% of the suite's images.
_PACKED_SHARE = 0.15

Uses = Mapping[str, float]
"""Bytes, by the setting that would lower them."""


def check(plan: Plan) -> None:
    experiment, size = plan.experiment, _ring_size(plan)
    host, device = estimate(plan, ring_device(size, plan.device).type)
    if plan.device.type == "cuda":
        _require("GPU memory", device, torch.cuda.mem_get_info(plan.device)[0])
    _require("memory", host, hardware.free_memory())

    written = sum(path.stat().st_size for path in plan.folder.path.glob("[cr]*/*"))
    # Two checkpoints are kept, and a third is written before the oldest goes.
    on_disk = {"replay_steps": _packed_replay(plan), "hidden": 3 * _state_bytes(experiment)}
    _require("disk", on_disk, shutil.disk_usage(plan.folder.path).free + written)

    images = experiment.chunk_steps + math.ceil(experiment.chunk_steps / plan.task.episode_steps)
    in_chunk = experiment.envs_per_actor * images * math.prod(size.image_shape[1:])
    _require("room in one chunk", {"chunk_steps": in_chunk}, chunk.MOST_BYTES)


def estimate(plan: Plan, ring_on: str) -> tuple[Uses, Uses]:
    """Memory on the host, beyond this process as it stands, and on the GPU."""
    experiment, ring = plan.experiment, math.prod(_ring_size(plan).image_shape)
    learner = {"batch_size": _activation_bytes(experiment), "hidden": 3 * _state_bytes(experiment)}
    acting = (experiment.envs + envs_at_once(experiment)) * _ENVIRONMENT_BYTES
    if plan.placement.runtime == "ray":
        acting += _RAY_BYTES + (experiment.actors + 1) * PROCESS_BYTES
    host = {
        "replay_steps": ring * (ring_on == "cpu") + _packed_replay(plan) * (not plan.placement.redis_url),
        "actors": 0 if plan.joins_cluster else acting,
    }
    if plan.device.type == "cpu":
        return host | learner, {}
    return host, learner | {"replay_steps": ring * (ring_on == "cuda")}


def check_redis(plan: Plan, free_bytes: float) -> None:
    _require("room under Redis's maxmemory", {"replay_steps": _packed_replay(plan)}, free_bytes)


def _require(what: str, uses: Uses, available: float) -> None:
    if (needed := sum(uses.values())) > available:
        largest = max(uses, key=uses.__getitem__)
        raise UsageError(
            f"this run needs about {needed / 1e9:.3g} GB of {what}, and {available / 1e9:.3g} GB is free; "
            f"lower --{largest.replace('_', '-')}, which accounts for {uses[largest] / 1e9:.3g} GB"
        )


def _ring_size(plan: Plan) -> RingSize:
    return RingSize.of(plan.experiment, plan.task.episode_steps)


def _packed_replay(plan: Plan) -> float:
    return _PACKED_SHARE * math.prod(_ring_size(plan).image_shape)


def _state_bytes(experiment: Experiment) -> float:
    """The encoder, up to two projections and three MLPs, in float32, each with Adam's moments and a target."""
    encoder = make_encoder(experiment, torch.float32)
    heads = 2 * encoder.outputs * experiment.features + 3 * experiment.hidden * (
        experiment.hidden + experiment.features
    )
    return 4 * 4 * (heads + sum(weight.numel() for weight in encoder.parameters()))


def _activation_bytes(experiment: Experiment) -> float:
    """What the encoder keeps of each view for its backward pass, and as much again for gradients."""
    encoder = make_encoder(experiment, torch.float32).eval()

    def kept_values(views: int) -> int:
        kept: dict[int, Tensor] = {}
        side = experiment.image_size
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.setdefault(x.data_ptr(), x), lambda x: x):
            encoder(encoder.prepare(torch.zeros(views, side, side, 3 * experiment.stack)))
        return sum(tensor.numel() for tensor in kept.values())

    views = experiment.batch_size * max(experiment.critic_views, experiment.target_views)
    return 2 * views * (kept_values(2) - kept_values(1)) * hardware.DTYPES[experiment.precision].itemsize
