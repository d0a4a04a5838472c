"""Everything that learning changes: networks, their targets, the temperature and Adam's moments."""

import copy
import math
from collections import ChainMap
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from pixelfleet.common import seeding, user_code
from pixelfleet.common.config import Experiment
from pixelfleet.common.hardware import DTYPES
from pixelfleet.common.networks import PolicyNetwork
from pixelfleet.learner import losses
from pixelfleet.learner.adam import Adam
from pixelfleet.learner.critic import Critic
from pixelfleet.learner.draws import seeded_torch
from pixelfleet.learner.predictions import Predictions


class Agent(nn.Module):
    def __init__(self, experiment: Experiment, action_size: int, device: torch.device) -> None:
        super().__init__()
        dtype = DTYPES[experiment.precision]
        with seeded_torch(seeding.derive(experiment.seed, "own weights"), torch.device("cpu")):
            self.policy = PolicyNetwork(experiment, action_size, dtype)
        self.critic = Critic(experiment, self.policy.encoder.outputs, action_size, dtype)
        self.critic_scaling = losses.scaling(experiment)
        self.predictions = Predictions(experiment, action_size, dtype)
        # A user's encoder keeps the weights that it came with.
        encoder = self.policy.encoder.projection if user_code.is_path(experiment.encoder) else self.policy.encoder
        _initialize(nn.ModuleList([encoder, self.policy.actor, self.critic, self.predictions]), experiment)
        self.critic.start_near_zero()
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
        own_convolutions = experiment.target_convolutions == "own"
        self.target_encoder = copy.deepcopy(self.policy.encoder).requires_grad_(False) if own_convolutions else None
        self.log_temperature = nn.Parameter(torch.tensor(math.log(experiment.initial_temperature)))
        self.to(device)

        self.encoder_optimizer = Adam(self.policy.encoder.parameters(), experiment.learning_rate)
        heads = nn.ModuleList([self.critic, self.predictions])
        self.critic_optimizer = Adam(heads.parameters(), experiment.learning_rate)
        self.actor_optimizers = [Adam(self.policy.actor.parameters(), experiment.learning_rate)]
        if experiment.algorithm == "sac":
            rate, beta1 = experiment.temperature_learning_rate, experiment.temperature_beta1
            self.actor_optimizers.append(Adam([self.log_temperature], rate, beta1))

        followers: list[tuple[nn.Module, nn.Module, float]] = [
            (self.target_critic.twins, self.critic.twins, experiment.target_rate),
            (self.target_critic.projection, self.critic.projection, experiment.encoder_target_rate),
        ]
        if self.target_encoder is not None:
            followers.append((self.target_encoder, self.policy.encoder, experiment.encoder_target_rate))
        self._followers: list[tuple[list[Tensor], list[Tensor], float]] = [
            ([*slow.parameters()], [*fast.parameters()], rate) for slow, fast, rate in followers if [*slow.parameters()]
        ]

    @torch.no_grad()
    def move_target(self) -> None:
        for slow, fast, rate in self._followers:
            torch._foreach_lerp_(slow, fast, rate)

    def tensors(self) -> dict[str, Tensor]:
        """The whole state, as the live tensors."""
        state = self.state_dict()
        optimizers = self.encoder_optimizer, self.critic_optimizer, *self.actor_optimizers
        moments = ChainMap(*(optimizer.moments for optimizer in optimizers))
        for name, parameter in self.named_parameters():
            state |= {f"adam.{name}.{key}": value for key, value in moments.get(parameter, {}).items()}
        return state

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        """Copies in place, since captured graphs hold these addresses."""
        for name, tensor in self.tensors().items():
            tensor.copy_(saved[name])


@torch.no_grad()
def _initialize(networks: nn.Module, experiment: Experiment) -> None:
    generator = torch.Generator().manual_seed(seeding.derive(experiment.seed, "weights"))
    for layer in networks.modules():
        if not isinstance(layer, nn.Linear | nn.Conv2d):
            continue
        for parameter in layer.parameters():
            parameter.zero_()
        is_conv = isinstance(layer, nn.Conv2d)
        middle = layer.weight.shape[-1] // 2
        weight = layer.weight[:, :, middle, middle] if is_conv and experiment.conv_init == "delta" else layer.weight
        weight.copy_(nn.init.orthogonal_(torch.empty(weight.shape), math.sqrt(2) if is_conv else 1, generator))
