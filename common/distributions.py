"""Actions from the actor's output. The caller brings standard normal `noise`, so these are pure functions."""

import math

import torch.nn.functional as F
from torch import Tensor

LOG_STD_MIN, LOG_STD_MAX = -10.0, 2.0
_ACTION_BOUND = 1 - 1e-6


def mean_action(output: Tensor, action_size: int) -> Tensor:
    return output[:, :action_size].tanh()


def squashed_gaussian(output: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """SAC's action and its log-probability (Haarnoja et al. 2018, appendix C)."""
    mean, unbounded = output.chunk(2, dim=1)
    log_std = LOG_STD_MIN + (LOG_STD_MAX - LOG_STD_MIN) / 2 * (unbounded.tanh() + 1)
    raw = mean + noise * log_std.exp()
    # log(1 - tanh(x)^2), in a form that stays finite where tanh saturates.
    log_slope = 2 * (math.log(2) - raw - F.softplus(-2 * raw))
    log_prob = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std - log_slope
    return raw.tanh(), log_prob.sum(1)


def perturbed_mean(output: Tensor, scaled_noise: Tensor) -> Tensor:
    """DrQ-v2's action. The gradient passes straight through the clamp."""
    action = output.tanh() + scaled_noise
    return action + (action.clamp(-_ACTION_BOUND, _ACTION_BOUND) - action).detach()
