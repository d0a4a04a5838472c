"""DrQ and DrQ-v2 as they are usually written: eager float32, whole stacks in host memory, a pass per use.

For timing only. The replay holds noise, and DrQ-v2 borrows the Gaussian head.
"""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

SIDE = 84
_PAD, _FEATURES, _HIDDEN, _STORED = 4, 50, 1024, 2000


def _convolutions() -> nn.Module:
    layers = [nn.Conv2d(9, 32, 3, stride=2), *(nn.Conv2d(32, 32, 3) for _ in range(3))]
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU(inplace=True))), nn.Flatten())


def _trunk() -> nn.Module:
    return nn.Sequential(nn.Linear(32 * 35 * 35, _FEATURES), nn.LayerNorm(_FEATURES), nn.Tanh())


def _head(inputs: int, outputs: int) -> nn.Module:
    hidden = (part for width in (inputs, _HIDDEN) for part in (nn.Linear(width, _HIDDEN), nn.ReLU(inplace=True)))
    return nn.Sequential(*hidden, nn.Linear(_HIDDEN, outputs))


class UsualPolicy(nn.Module):
    def __init__(self, action_size: int) -> None:
        super().__init__()
        self.convolutions = _convolutions()
        self.actor = nn.Sequential(_trunk(), _head(_FEATURES, 2 * action_size))

    def encode(self, pixels: Tensor) -> Tensor:
        return self.convolutions(pixels / 255)

    def sample(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = self.actor(encoded).chunk(2, dim=1)
        noise, log_std = torch.randn_like(mean), 6 * spread.tanh() - 4
        action = torch.tanh(mean + log_std.exp() * noise)
        log_prob = -(noise.square() + math.log(2 * math.pi)) / 2 - log_std - torch.log(1.000001 - action.square())
        return action, log_prob.sum(1, keepdim=True)


class _Critic(nn.Module):
    def __init__(self, convolutions: nn.Module, action_size: int) -> None:
        super().__init__()
        self.convolutions, self.trunk = convolutions, _trunk()
        self.q1, self.q2 = _head(_FEATURES + action_size, 1), _head(_FEATURES + action_size, 1)

    def forward(self, encoded: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        inputs = torch.cat([self.trunk(encoded), action], dim=1)
        return self.q1(inputs), self.q2(inputs)


class UsualLearner:
    def __init__(self, batch_size: int, action_size: int, device: torch.device) -> None:
        self._batch_size, self._device = batch_size, device
        self._random = np.random.default_rng(0)
        self._stacks = self._random.integers(256, size=(2, _STORED, 9, SIDE, SIDE), dtype=np.uint8)
        self._reward_and_action = self._random.random((_STORED, 1 + action_size), np.float32)
        self._policy = UsualPolicy(action_size).to(device)
        self._critic = _Critic(self._policy.convolutions, action_size).to(device)
        self._target = copy.deepcopy(self._critic)
        self._log_alpha = torch.tensor(math.log(0.1), device=device, requires_grad=True)
        trained = {"critic": self._critic.parameters(), "actor": self._policy.actor.parameters()}
        self._optimizers = {name: torch.optim.Adam(weights, 1e-4) for name, weights in trained.items()}
        self._optimizers["alpha"] = torch.optim.Adam([self._log_alpha], 1e-4)

    def drq(self) -> int:
        """Two updates with K = M = 2, the first of which moves the actor and the target."""
        policy, encode = self._policy, self._policy.encode
        for moves_actor in (True, False):
            stacks, action, reward, next_stacks = self._batch()
            alpha = self._log_alpha.detach().exp()
            with torch.no_grad():
                target = reward
                for view in (self._shift(next_stacks), self._shift(next_stacks)):
                    next_action, log_prob = policy.sample(encode(view))
                    next_q = torch.min(*self._target(self._target.convolutions(view / 255), next_action))
                    target = target + 0.99 / 2 * (next_q - alpha * log_prob)
            views = self._shift(stacks), self._shift(stacks)
            self._fit_critic([q for view in views for q in self._critic(encode(view), action)], target)
            if moves_actor:
                chosen, log_prob = policy.sample(encode(views[0]).detach())
                q = torch.min(*self._critic(encode(views[0]).detach(), chosen))
                self._descend("actor", (alpha * log_prob - q).mean())
                self._descend("alpha", (self._log_alpha.exp() * (action.shape[1] - log_prob.detach())).mean())
                self._move_target()
        return 2

    def drqv2(self) -> int:
        policy = self._policy
        stacks, action, reward, next_stacks = self._batch()
        encoded = policy.encode(self._shift(stacks))
        with torch.no_grad():
            next_encoded = policy.encode(self._shift(next_stacks))
            target = reward + 0.99 * torch.min(*self._target(next_encoded, policy.sample(next_encoded)[0]))
        self._fit_critic(self._critic(encoded, action), target)
        encoded = encoded.detach()
        self._descend("actor", -torch.min(*self._critic(encoded, policy.sample(encoded)[0])).mean())
        self._move_target()
        return 1

    def _batch(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        chosen = self._random.integers(_STORED, size=self._batch_size)
        stacks, next_stacks = (torch.as_tensor(held[chosen], device=self._device).float() for held in self._stacks)
        numbers = torch.as_tensor(self._reward_and_action[chosen], device=self._device)
        return stacks, numbers[:, 1:], numbers[:, :1], next_stacks

    def _shift(self, stacks: Tensor) -> Tensor:
        crops = F.pad(stacks, [_PAD] * 4, "replicate").unfold(2, SIDE, 1).unfold(3, SIDE, 1)
        row, column = torch.randint(2 * _PAD + 1, (2, len(stacks)), device=self._device)
        return crops[torch.arange(len(stacks), device=self._device), :, row, column].contiguous()

    def _fit_critic(self, estimates: list[Tensor], target: Tensor) -> None:
        self._descend("critic", torch.stack([F.mse_loss(q, target) for q in estimates]).sum())

    def _descend(self, name: str, loss: Tensor) -> None:
        self._optimizers[name].zero_grad()
        loss.backward()
        self._optimizers[name].step()

    @torch.no_grad()
    def _move_target(self) -> None:
        for slow, fast in zip(self._target.parameters(), self._critic.parameters(), strict=True):
            slow.copy_(0.99 * slow + 0.01 * fast)
