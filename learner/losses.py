"""The equations of DrQ (Kostrikov et al. 2020, algorithm 1), and then those that `compact` adds.

DrQ-v2's are DrQ's without the entropy terms.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixelfleet.common.config import Experiment

_SIMILARITY_SCALE = 10
_RUNNING_MEAN_RATE = 0.01
# Before a sparse task's first reward an error falls to nothing, and dividing by it would blow up noise.
_LEAST_SIZE = 1e-3


def td_target(reward: Tensor, discount: Tensor, next_q: Tensor, next_entropy_bonus: Tensor) -> Tensor:
    """`next_q` and the bonus, minus the temperature times log pi, are (K, batch)."""
    return reward + discount * (next_q + next_entropy_bonus).mean(0)


def critic_loss(q: Tensor, target: Tensor) -> Tensor:
    """`q` is (critics, M, batch). The mean over views and samples, summed over the critics."""
    return (q - target).square().mean((1, 2)).sum()


def actor_loss(q: Tensor, entropy_bonus: Tensor) -> Tensor:
    return -(q + entropy_bonus).mean()


def temperature_loss(log_temperature: Tensor, log_prob: Tensor, target_entropy: float) -> Tensor:
    return log_temperature.exp() * (-log_prob.detach().mean() - target_entropy)


def binned_critic_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy in place of the squared error. `logits` is (critics, M, batch, bins)."""
    return -(logits.log_softmax(3) * target).sum(3).mean((1, 2)).sum()


def squared_error(predicted: Tensor, true: Tensor) -> Tensor:
    """`predicted` has the M views along its first axis."""
    return (predicted - true).square().mean()


def contrastive_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """InfoNCE (van den Oord et al. 2018): each of `predicted` (M, batch, any) must pick its own row of `true`."""
    similarity = F.normalize(predicted, dim=2) @ F.normalize(true - true.mean(0)).T
    return -(_SIMILARITY_SCALE * similarity).log_softmax(2).diagonal(dim1=1, dim2=2).mean()


class _Relative(nn.Module):
    """Divides a loss by its running mean, so that its weight means the same whatever the size of the rewards."""

    def __init__(self) -> None:
        super().__init__()
        self.size = nn.Buffer(torch.ones(()))

    def forward(self, loss: Tensor) -> Tensor:
        return loss / (self.size.lerp_(loss.detach(), _RUNNING_MEAN_RATE) + _LEAST_SIZE)


def scaling(experiment: Experiment) -> nn.Module:
    """For a squared error in rewards or values."""
    return _Relative() if experiment.error_scaling == "relative" else nn.Identity()
