"""The networks that both sides run.

Weights are float32. Convolutions and hidden matrix products run in the `dtype` given; normalisation and
every network's output stay float32, since bfloat16 would round a Q-value of 100 to the nearest half.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixelfleet.common.config import Experiment

# On a CPU a large batch goes through in slices, each of whose layers is still in the cache for the next.
_CACHED_VALUES = 1_800_000


class Encoder(nn.Module):
    def __init__(self, experiment: Experiment, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype, self.offset, self.scale = dtype, experiment.pixel_offset, experiment.pixel_scale
        self.motion_gain = experiment.motion_gain
        fitting = _CACHED_VALUES // (experiment.conv_channels * experiment.conv_sizes[0] ** 2)
        self._slice = 2 ** max(0, fitting.bit_length() - 1)
        self.convs = nn.ModuleList()
        channels = 3 * experiment.stack
        for stride in experiment.conv_strides:
            self.convs.append(nn.Conv2d(channels, experiment.conv_channels, 3, stride))
            channels = experiment.conv_channels

    def prepare(self, views: Tensor) -> Tensor:
        """uint8 (n, height, width, channels) as channels-last input. The presets' offsets are exact in bfloat16."""
        pixels = views.permute(0, 3, 1, 2).to(self.dtype)
        return pixels.sub_(self.offset) if self.offset else pixels

    def forward(self, pixels: Tensor) -> Tensor:
        if pixels.is_cpu and len(pixels) > self._slice:
            return torch.cat([self._convolve(part) for part in pixels.split(self._slice)])
        return self._convolve(pixels)

    def _convolve(self, pixels: Tensor) -> Tensor:
        hidden = pixels
        for index, conv in enumerate(self.convs):
            assert isinstance(conv, nn.Conv2d)
            assert conv.bias is not None
            weight = self._with_input_transform(conv.weight) if index == 0 else conv.weight
            weight = weight.to(self.dtype, memory_format=torch.channels_last)
            hidden = F.conv2d(hidden, weight, conv.bias.to(self.dtype), conv.stride).relu_()
        return hidden.permute(0, 2, 3, 1).flatten(1)

    def _with_input_transform(self, weight: Tensor) -> Tensor:
        """Scaling and differencing are linear, so they fold into the first weights and cost no pass over the batch."""
        weight = weight / self.scale
        if not self.motion_gain:
            return weight
        motion, newest = self.motion_gain * weight[:, :-3], weight[:, -3:]
        return torch.cat([motion, newest], 1) - torch.cat([torch.zeros_like(newest), motion], 1)


class Dense(nn.Linear):
    def __init__(self, inputs: int, outputs: int, dtype: torch.dtype) -> None:
        super().__init__(inputs, outputs)
        self.compute_dtype = dtype

    def forward(self, inputs: Tensor) -> Tensor:
        dtype = self.compute_dtype
        return F.linear(inputs.to(dtype), self.weight.to(dtype), self.bias.to(dtype))


class LayerNorm(nn.LayerNorm):
    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.float())


def projection(experiment: Experiment, dtype: torch.dtype) -> nn.Sequential:
    encoded = experiment.conv_channels * experiment.encoded_size**2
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
        self.encoder = Encoder(experiment, dtype)
        self.actor = nn.Sequential(projection(experiment, dtype), mlp(experiment.features, outputs, experiment, dtype))

    def forward(self, views: Tensor) -> Tensor:
        return self.actor(self.encoder(self.encoder.prepare(views)))
