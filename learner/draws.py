"""The random numbers of an update. They are drawn outside it, so that it is a pure function of its inputs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixelfleet.common.config import Experiment
from pixelfleet.common.views import Viewer


class Draws(NamedTuple):
    offsets: Tensor
    """(batch, M, 2): where each view of the observation lies."""
    next_offsets: Tensor
    """(batch, K, 2)"""
    next_noise: Tensor
    """(batch, K, actions): for the target's actions."""
    noise: Tensor
    """(batch, actions): for the actor's loss."""


def draw(
    experiment: Experiment, action_size: int, updates: int, noise_scale: float, random: np.random.Generator
) -> Draws:
    """Draws for several updates, along a new first axis. DDPG's noise comes scaled and clipped."""
    viewer = Viewer(experiment)
    samples = (updates, experiment.batch_size)
    views = max(experiment.critic_views, experiment.target_views)
    offsets, next_offsets = random.integers(2 * viewer.margin + 1, size=(2, *samples, views, 2))
    if viewer.augmentation.moves_next_observation_alike:
        next_offsets = offsets
    noise = random.standard_normal((*samples, 1 + experiment.target_views, action_size), np.float32)
    if experiment.algorithm == "ddpg":
        noise = np.clip(noise * noise_scale, -experiment.noise_clip, experiment.noise_clip)
    return Draws(
        offsets=torch.tensor(offsets[:, :, : experiment.critic_views]),
        next_offsets=torch.tensor(next_offsets[:, :, : experiment.target_views]),
        next_noise=torch.tensor(noise[:, :, 1:]),
        noise=torch.tensor(noise[:, :, 0]),
    )
