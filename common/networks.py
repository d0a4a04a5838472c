"""The networks that both sides run.

Weights are float32. Convolutions and hidden matrix products run in the `dtype` given; normalisation and
every network's output stay float32, since bfloat16 would round a Q-value of 100 to the nearest half.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixelfleet.common.config import Experiment
from pixelfleet.common.encoders import make_encoder


class Dense(nn.Linear):
    def __init__(self, inputs: int, outputs: int, dtype: torch.dtype) -> None:
        super().__init__(inputs, outputs)
        self.compute_dtype = dtype

    def forward(self, inputs: Tensor) -> Tensor:
        dtype = self.compute_dtype
        if inputs.is_cuda and dtype == torch.bfloat16:
            # On a GPU a cast costs as much as a small product, so float32 inputs go through in TensorFloat-32.
            if inputs.dtype == torch.float32:
                return super().forward(inputs)
            # cuBLAS has only a slow kernel for a bias beside 50 outputs.
            return F.linear(inputs.to(dtype), self.weight.to(dtype)) + self.bias
        return F.linear(inputs.to(dtype), self.weight.to(dtype), self.bias.to(dtype))


class LayerNorm(nn.LayerNorm):
    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.float())


def own_projection(encoded: int, experiment: Experiment, dtype: torch.dtype) -> nn.Sequential:
    """Empty where the encoder holds the one that all share."""
    return _projection(encoded, experiment, dtype) if experiment.projections == "own" else nn.Sequential()


def _projection(encoded: int, experiment: Experiment, dtype: torch.dtype) -> nn.Sequential:
    layers = nn.Sequential(Dense(encoded, experiment.features, dtype), LayerNorm(experiment.features))
    return layers.append(nn.Tanh()) if experiment.feature_activation == "tanh" else layers


def mlp(inputs: int, outputs: int, experiment: Experiment, dtype: torch.dtype) -> nn.Sequential:
    layers = nn.Sequential()
    for width in (inputs, experiment.hidden):
        layers.append(Dense(width, experiment.hidden, dtype))
        if experiment.hidden_norm == "layer":
            layers.append(LayerNorm(experiment.hidden))
        layers.append(nn.ReLU(inplace=True))
    return layers.append(Dense(experiment.hidden, outputs, torch.float32))


class PolicyNetwork(nn.Module):
    """The encoder, and the actor that turns its output into a distribution's parameters."""

    def __init__(self, experiment: Experiment, action_size: int, dtype: torch.dtype) -> None:
        super().__init__()
        outputs = 2 * action_size if experiment.algorithm == "sac" else action_size
        self.encoder = make_encoder(experiment, dtype)
        if experiment.projections == "shared":
            self.encoder.projection = _projection(self.encoder.outputs, experiment, dtype)
        self.actor = nn.Sequential(
            own_projection(self.encoder.outputs, experiment, dtype),
            mlp(experiment.features, outputs, experiment, dtype),
        )

    def forward(self, views: Tensor) -> Tensor:
        return self.actor(self.encoder(self.encoder.prepare(views)))
