"""The twin Q-functions. Each gives a value, or a distribution over values whose mean is the value."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from pixelfleet.common.config import Experiment
from pixelfleet.common.cuda import streams
from pixelfleet.common.networks import mlp, own_projection

# The bins reach this share beyond what rewards can add up to, which leaves room for SAC's entropy bonus.
_OVERHANG = 0.1
_SPREAD_IN_BINS = 0.75
# Even odds would start every Q-value halfway to the highest.
_FIRST_WEIGHT_GAIN, _FIRST_LEAST_PROBABILITY = 0.1, 1e-4


class Bins(nn.Module):
    """Values as histograms (HL-Gauss: Imani and White 2018; Farebrother et al. 2024), for frames that pay 0 to 1."""

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        highest = experiment.reward_scale * experiment.action_repeat / (1 - experiment.discount)
        edges = torch.linspace(-_OVERHANG * highest, (1 + _OVERHANG) * highest, experiment.value_bins + 1)
        self._edges = nn.Buffer(edges, persistent=False)
        self._centres = nn.Buffer((edges[1:] + edges[:-1]) / 2, persistent=False)
        self._bounds = float(edges[1]), float(edges[-2])
        self._spread = _SPREAD_IN_BINS * float(edges[1] - edges[0])

    def mean(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1) @ self._centres

    def histogram(self, values: Tensor) -> Tensor:
        """Each bin's share of a Gaussian about each of `values`."""
        below = torch.erf((self._edges - values.clamp(*self._bounds)[:, None]) / (self._spread * math.sqrt(2)))
        return (below[:, 1:] - below[:, :-1]) / (below[:, -1:] - below[:, :1])


class Critic(nn.Module):
    def __init__(self, experiment: Experiment, encoded: int, action_size: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.projection = own_projection(encoded, experiment, dtype)
        inputs, outputs = experiment.features + action_size, experiment.value_bins or 1
        self.twins = nn.ModuleList(mlp(inputs, outputs, experiment, dtype) for _ in range(2))
        self.bins = Bins(experiment) if experiment.value_bins else None

    def forward(self, encoded: Tensor, action: Tensor) -> Tensor:
        """Q-values as (critics, batch)."""
        return self.values(self.outputs(self.projection(encoded), action))

    def outputs(self, features: Tensor, action: Tensor) -> Tensor:
        joined = torch.cat([features, action], 1)
        beside = streams.fork(joined.device, "twin")
        first = self.twins[0](joined)
        with beside:
            second = self.twins[1](joined)
        return torch.stack([first, second])

    def values(self, outputs: Tensor) -> Tensor:
        return self.bins.mean(outputs) if self.bins else outputs.squeeze(-1)

    @torch.no_grad()
    def start_near_zero(self) -> None:
        if self.bins:
            for twin in self.twins:
                last = cast(nn.Linear, [*twin.children()][-1])
                last.weight.mul_(_FIRST_WEIGHT_GAIN)
                last.bias.copy_(self.bins.histogram(torch.zeros(1))[0].add(_FIRST_LEAST_PROBABILITY).log())
