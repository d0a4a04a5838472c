"""What the critic's features must predict besides Q-values. Each teaches the encoder long before Q-values can."""

import torch
from torch import Tensor, nn

from pixelfleet.common.config import Experiment
from pixelfleet.common.networks import mlp
from pixelfleet.learner import losses
from pixelfleet.learner.ring import Batch

_REWARD_HIDDEN = 64
_HIDDEN = 128


class Predictions(nn.Module):
    def __init__(self, experiment: Experiment, action_size: int, dtype: torch.dtype) -> None:
        super().__init__()
        self._experiment, features = experiment, experiment.features
        narrow, wide = (experiment.model_copy(update={"hidden": hidden}) for hidden in (_REWARD_HIDDEN, _HIDDEN))
        if experiment.reward_weight:
            self.reward = mlp(features + action_size, 1, narrow, torch.float32)
            self.reward_scaling = losses.scaling(experiment)
        if experiment.past_action_weight:
            self.past_actions = mlp(features, (experiment.stack - 1) * action_size, wide, dtype)
        if experiment.future_weight:
            self.future = mlp(features + experiment.n_step * action_size, features, wide, dtype)

    def forward(self, features: Tensor, next_features: Tensor, batch: Batch) -> tuple[list[Tensor], dict[str, Tensor]]:
        """The weighted losses, and each by name as it was before. `features` is (M, batch, any)."""
        experiment, weighted, plain = self._experiment, [], {}

        def beside(*actions: Tensor) -> Tensor:
            return torch.cat([features, *(part.expand(len(features), -1, -1) for part in actions)], 2)

        if experiment.reward_weight:
            loss = plain["reward_loss"] = losses.squared_error(self.reward(beside(batch.action))[..., 0], batch.reward)
            weighted.append(experiment.reward_weight * self.reward_scaling(loss))
        if experiment.past_action_weight:
            loss = plain["past_action_loss"] = losses.squared_error(self.past_actions(features), batch.past_actions)
            weighted.append(experiment.past_action_weight * loss)
        if experiment.future_weight:
            predicted = self.future(beside(batch.action, batch.later_actions))
            loss = plain["future_loss"] = losses.contrastive_loss(predicted, next_features)
            weighted.append(experiment.future_weight * loss)
        return weighted, {name: loss.detach() for name, loss in plain.items()}
