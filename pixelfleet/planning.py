"""Turns what the user named into fully resolved settings, or refuses it."""

import logging
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from pixelfleet.actors import checking, reference
from pixelfleet.common import hardware, presets, tasks, user_code
from pixelfleet.common.config import Experiment, Placement, parse
from pixelfleet.common.encoders import make_encoder
from pixelfleet.common.errors import UsageError
from pixelfleet.learner.augmentations import Effects
from pixelfleet.replay_service import redis_server
from pixelfleet.run_folder import RunFolder, read_settings

logger = logging.getLogger(__name__)


class Plan(NamedTuple):
    experiment: Experiment
    placement: Placement
    folder: RunFolder
    device: torch.device
    task: checking.Findings
    joins_cluster: bool = False


def make_plan(named: Mapping[str, Any], config_file: str | Path | None = None) -> Plan:
    """`named` overrides the file, which overrides the preset."""
    given = {**(_read_config(Path(config_file), named) if config_file else {}), **named}
    placed = {name: given.pop(name) for name in Placement.model_fields if name in given}
    placement = parse(Placement, {"redis_url": os.environ.get("PIXELFLEET_REDIS_URL") or None, **placed})
    if placement.runtime == "inline" and placed.get("redis_url"):
        raise UsageError("the inline runtime does not use Redis; leave out redis_url, or use runtime ray")
    if placement.runtime == "inline" and placement.ray_address:
        raise UsageError("the inline runtime does not use Ray; leave out ray_address, or use runtime ray")
    device = hardware.find_device(placement.device)

    run_dir = placement.run_dir and placement.run_dir.expanduser()
    saved = RunFolder(run_dir).saved_settings() if run_dir else None
    experiment = presets.expand_for(device, given) if saved is None else resumed_experiment(saved, given)
    Effects(experiment).check()
    make_encoder(experiment, torch.float32)
    task = checking.examine(experiment)
    found: dict[str, Any] = {"renderer": task.renderer}
    if saved is None and experiment.preset == "compact" and "reward_scale" not in given:
        found["reward_scale"] = task.reward_scale
    experiment = experiment.model_copy(update=found)
    placement = placement.model_copy(update={"runtime": _runtime(placement)})
    folder = RunFolder(run_dir or _new_run_dir(experiment))
    if task.reference is not None and (saved_picture := folder.saved_reference()) is not None:
        reference.compare(task.reference, saved_picture, "this machine")
        task = task._replace(reference=saved_picture)
    return Plan(experiment, placement, folder, device, task, placement.runtime == "ray" and names_cluster(placement))


def names_cluster(placement: Placement) -> bool:
    """Whether there is an address, or the caller has connected to Ray."""
    return bool(placement.ray_address) or ("ray" in sys.modules and sys.modules["ray"].is_initialized())


def _read_config(path: Path, named: Mapping[str, Any]) -> dict[str, Any]:
    values = read_settings(path)
    if values.pop("format", None) is None:
        return values
    # A run's own config.toml names every setting. Those that only followed from its task, preset and the like must
    # follow the new ones, or `--config run/config.toml --task cheetah_run` would keep cartpole's action repeat.
    experiment = {name: value for name, value in values.items() if name in Experiment.model_fields}
    chosen = {name: value for name, value in values.items() if name not in experiment} | presets.chosen(experiment)
    kept = ["task", "preset", "precision", "acting_precision", "threads"]
    if "task" in named:
        if chosen.get("renderer") != "mujoco":
            chosen.pop("renderer", None)
        if user_code.is_path(values.get("task", "")):
            chosen.pop("reward_scale", None)
    return {name: values[name] for name in kept if name in values} | chosen


def resumed_experiment(saved: Mapping[str, Any], given: Mapping[str, Any]) -> Experiment:
    before, after = parse(Experiment, saved), parse(Experiment, {**saved, **given})
    if after.renderer == "auto":
        after = after.model_copy(update={"renderer": before.renderer})
    changes = [
        f"{name} is {value!r}, not {getattr(after, name)!r}"
        for name, value in before
        if name != "frames" and value != getattr(after, name)
    ]
    if changes:
        raise UsageError(f"the run folder holds another experiment: its {'; its '.join(changes)}")
    return after


def _runtime(placement: Placement) -> str:
    if placement.runtime != "auto":
        return placement.runtime
    if placement.redis_url or placement.ray_address or redis_server.find_executable():
        return "ray"
    logger.warning("No redis-server found, so this run is inline, in one process; install it to run on Ray.")
    return "inline"


def _new_run_dir(experiment: Experiment) -> Path:
    started = time.strftime("%Y%m%d-%H%M%S")
    # The process number keeps runs that start in the same second apart.
    return Path(
        "runs",
        f"{tasks.folder_name(experiment.task)}-{experiment.preset}-seed{experiment.seed}-{started}-{os.getpid()}",
    )
