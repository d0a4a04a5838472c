"""The equations of DrQ (Kostrikov et al. 2020, algorithm 1). DrQ-v2's are these without the entropy terms."""

from torch import Tensor


def td_target(reward: Tensor, discount: Tensor, next_q: Tensor, next_entropy_bonus: Tensor) -> Tensor:
    """`next_q` is (critics, K, batch); the bonus, minus the temperature times log pi, is (K, batch)."""
    return reward + discount * (next_q.amin(0) + next_entropy_bonus).mean(0)


def critic_loss(q: Tensor, target: Tensor) -> Tensor:
    """`q` is (critics, M, batch). The mean over views and samples, summed over the critics."""
    return (q - target).square().mean((1, 2)).sum()


def actor_loss(q: Tensor, entropy_bonus: Tensor) -> Tensor:
    """`q` is (critics, batch)."""
    return -(q.amin(0) + entropy_bonus).mean()


def temperature_loss(log_temperature: Tensor, log_prob: Tensor, target_entropy: float) -> Tensor:
    return log_temperature.exp() * (-log_prob.detach().mean() - target_entropy)


def reward_loss(predicted: Tensor, reward: Tensor) -> Tensor:
    """Not in the papers. `predicted` is (M, batch). Rewards teach the encoder long before Q-values can."""
    return (predicted - reward).square().mean()
