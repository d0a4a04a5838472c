"""The methods, as changes to DrQ's settings."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from pixelfleet.common import hardware, tasks, user_code, views
from pixelfleet.common.config import Experiment, parse

Values = dict[str, Any]

# Neither the compact networks nor feeding a GPU keeps many threads busy.
_MOST_THREADS_FOR_LIGHT_WORK = 4


def _drq(task: str) -> Values:
    return {}


def _rad(task: str) -> Values:
    values = {
        "augment": "translate",
        "target_views": 1,
        "critic_views": 1,
        "encoder_target_rate": 0.05,
        "temperature_learning_rate": 1e-4,
        "temperature_beta1": 0.5,
        "conv_init": "delta",
        "feature_activation": "none",
    }
    if task.startswith("cheetah_"):
        values |= {"learning_rate": 2e-4, "random_steps": 10_000, "features": 64}
    return values


def _qtrim(task: str) -> Values:
    return _rad(task) | {"trim": "soft"}


def _drqv2(task: str) -> Values:
    values = {
        "algorithm": "ddpg",
        "action_repeat": 2,
        "random_steps": 2000,
        "updates_per_step": 0.5,
        "replay_steps": 100_000 if task == "quadruped_run" else 1_000_000,
        "target_views": 1,
        "critic_views": 1,
        "batch_size": 256,
        "n_step": 3,
        "learning_rate": 1e-4,
        "actor_period": 1,
        "actor_features": "reused",
        "target_period": 1,
        "target_convolutions": "shared",
        "noise_steps": tasks.drqv2_noise_steps(task),
        "pixel_offset": 127.5,
    }
    if task.startswith("walker_"):
        values |= {"n_step": 1, "batch_size": 512}
    if task.startswith("humanoid_"):
        values |= {"learning_rate": 8e-5, "features": 100}
    return values


def _compact(task: str) -> Values:
    return {
        "image_size": 48,
        "envs_per_actor": 1,
        "chunk_steps": 10,
        "random_steps": 500,
        "target_views": 1,
        "critic_views": 1,
        "updates_per_step": 2.0,
        "batch_size": 64,
        "n_step": 3,
        "discount": 0.97,
        "actor_features": "reused",
        "target_rate": 0.05,
        "target_convolutions": "shared",
        "twin_value": "mean",
        "error_scaling": "relative",
        "reward_weight": 0.3,
        "future_weight": 0.5,
        "initial_temperature": 0.3,
        "target_entropy": -0.5,
        "encoder": "compact",
        "pixel_offset": 96.0,
        "pixel_scale": 64.0,
        "motion_gain": 2.0,
        "projections": "shared",
        "hidden": 256,
        "hidden_norm": "layer",
    }


_PRESETS: dict[str, Callable[[str], Values]] = {
    "compact": _compact,
    "drq": _drq,
    "rad": _rad,
    "qtrim": _qtrim,
    "drqv2": _drqv2,
}


def defaults(given: Mapping[str, Any]) -> Values:
    """The value of each setting that `given` leaves out. Some follow from what it names."""
    named = parse(Experiment, {name: given[name] for name in ("task", "preset") if name in given})
    is_own = user_code.is_path(named.task)
    values: Values = {"action_repeat": tasks.drq_action_repeat(named.task), "camera": tasks.default_camera(named.task)}
    values |= _PRESETS[named.preset]("" if is_own else named.task)

    chosen = parse(Experiment, {**values, "margin": 0, **given})
    move = views.move_of(chosen.augment)
    size = values.setdefault("image_size", move.paper_size)
    size = chosen.image_size if "image_size" in given else size
    following: Values = {"margin": move.margin_at(size), "encoder_target_rate": chosen.target_rate}
    if chosen.encoder == "compact":
        following["conv_strides"] = (2, 2, 1)
    if named.preset == "compact":
        following["value_bins"] = 101 if chosen.has_bounded_values else 0
        following["past_action_weight"] = 5.0 if chosen.stack > 1 else 0.0
    return Experiment().model_dump() | following | values


def expand(given: Mapping[str, Any]) -> Experiment:
    return parse(Experiment, {**defaults(given), **given})


def chosen(settings: Mapping[str, Any]) -> Values:
    """Those of a run's settings that do not simply follow from its task, its preset and each other."""
    resolved, followed = expand(settings).model_dump(), defaults(settings)
    return {name: value for name, value in settings.items() if resolved[name] != followed[name]}


def expand_for(device: torch.device, given: Mapping[str, Any]) -> Experiment:
    """With the defaults that depend on this machine."""
    preset = parse(Experiment, {"preset": given.get("preset", "drq" if device.type == "cuda" else "compact")}).preset
    if device.type == "cuda" or preset == "compact":
        threads = min(max(1, hardware.cores() - 1), _MOST_THREADS_FOR_LIGHT_WORK)
    else:
        threads = hardware.cores()  # These updates are so long that the actors are all but idle.
    machine = {
        "preset": preset,
        "threads": threads,
        "precision": hardware.fastest_precision(device),
        "acting_precision": hardware.fastest_precision(torch.device("cpu")),
    }
    return expand({**machine, **given})
