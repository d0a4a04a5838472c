"""Reinforcement learning from pixels."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pixelfleet.actors.gym_env import make_env
    from pixelfleet.actors.renderer import Renderer
    from pixelfleet.common.errors import RunError, UsageError
    from pixelfleet.common.saved_policy import load_policy
    from pixelfleet.launch import train
    from pixelfleet.replay_service.dataset import load_episodes

__all__ = ["Renderer", "RunError", "UsageError", "load_episodes", "load_policy", "make_env", "train"]

_HOMES = {
    "Renderer": "actors.renderer",
    "RunError": "common.errors",
    "UsageError": "common.errors",
    "load_episodes": "replay_service.dataset",
    "load_policy": "common.saved_policy",
    "make_env": "actors.gym_env",
    "train": "launch",
}


def __getattr__(name: str) -> Any:
    # On first use, so that `--help` need not import torch, nor a policy MuJoCo.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
