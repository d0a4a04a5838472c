"""The random numbers of an update. They are drawn outside it, so that it is a pure function of its inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixelfleet.common.config import Experiment
from pixelfleet.common.views import Viewer
from pixelfleet.learner.augmentations import Effects


class Draws(NamedTuple):
    offsets: Tensor
    """(batch, M, 2): where each view of the observation lies."""
    next_offsets: Tensor
    """(batch, K, 2)"""
    next_noise: Tensor
    """(batch, K, actions): for the target's actions."""
    noise: Tensor
    """(batch, actions): for the actor's loss."""
    numbers: Tensor
    """(batch, M, any): for the augmentations that change pixels."""
    next_numbers: Tensor
    """(batch, K, any)"""


def draw(
    experiment: Experiment, action_size: int, updates: int, noise_scale: float, random: np.random.Generator
) -> Draws:
    """Draws for several updates, along a new first axis. DDPG's noise comes scaled and clipped."""
    viewer = Viewer(experiment)
    samples = (updates, experiment.batch_size)
    views = max(experiment.critic_views, experiment.target_views)
    offsets, next_offsets = random.integers(2 * viewer.margin + 1, size=(2, *samples, views, 2))
    if viewer.move.moves_next_observation_alike:
        next_offsets = offsets
    noise = random.standard_normal((*samples, 1 + experiment.target_views, action_size), np.float32)
    if experiment.algorithm == "ddpg":
        noise = np.clip(noise * noise_scale, -experiment.noise_clip, experiment.noise_clip)
    numbers = Effects(experiment).random_numbers
    return Draws(
        offsets=torch.tensor(offsets[:, :, : experiment.critic_views]),
        next_offsets=torch.tensor(next_offsets[:, :, : experiment.target_views]),
        next_noise=torch.tensor(noise[:, :, 1:]),
        noise=torch.tensor(noise[:, :, 0]),
        numbers=torch.from_numpy(random.random((*samples, experiment.critic_views, numbers), np.float32)),
        next_numbers=torch.from_numpy(random.random((*samples, experiment.target_views, numbers), np.float32)),
    )


@contextmanager
def seeded_torch(seed: int, device: torch.device) -> Iterator[None]:
    """For a user's module that draws from torch's own generator, as dropout does."""
    on_cuda = device.type == "cuda"
    with torch.random.fork_rng([device] if on_cuda else []):
        torch.default_generator.manual_seed(seed)
        if on_cuda:
            torch.cuda.manual_seed(seed)
        yield
