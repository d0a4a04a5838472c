"""Torch's fused Adam, without `torch.optim.Adam`, whose upkeep costs more than a small network's step."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam:
    def __init__(self, weights: Iterable[nn.Parameter], rate: float, beta1: float = 0.9) -> None:
        self._rate, self._beta1 = rate, beta1
        self.moments = {
            weight: {
                "step": weight.new_zeros(()),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for weight in weights
            if weight.requires_grad
        }

    @torch.no_grad()
    def step(self) -> None:
        # A user's encoder may hold weights that it never uses.
        moved = [
            (weight, weight.grad, *kept.values()) for weight, kept in self.moments.items() if weight.grad is not None
        ]
        weights, gradients, steps, averages, squares = map(list, zip(*moved, strict=True))
        adam(
            weights,
            gradients,
            averages,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=self._beta1,
            beta2=0.999,
            lr=self._rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )


def descend(loss: Tensor, *optimizers: Adam, slope: Tensor | None = None) -> None:
    """With `slope`, that is the gradient with respect to `loss`, which need not be one number."""
    find_gradients(loss, [weight for optimizer in optimizers for weight in optimizer.moments], slope)
    for optimizer in optimizers:
        optimizer.step()


def find_gradients(loss: Tensor, leaves: Sequence[Tensor], slope: Tensor | None = None) -> None:
    # Naming the weights skips the critic's weight gradients in the actor's step.
    for leaf, gradient in zip(leaves, torch.autograd.grad(loss, leaves, slope, allow_unused=True), strict=True):
        is_laid_out_alike = gradient is None or gradient.stride() == leaf.stride()
        leaf.grad = gradient if is_laid_out_alike else torch.empty_like(leaf).copy_(gradient)
