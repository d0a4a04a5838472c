"""Encoders: stacked images to a flat vector."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixelfleet.common import bfloat16, cuda, user_code
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError

# On a CPU a large batch goes through in slices, each of whose layers is still in the cache for the next.
_CACHED_VALUES = 1_800_000
# Triton's kernels hold a layer's weights in shared memory, and count in 32 bits.
_FUSED_WIDTHS, _LONGEST_FUSED_STACK, _MOST_FUSED_VALUES = (16, 32), 7, 2**30


class Encoder(nn.Module):
    outputs: int
    """Before `projection`, which is empty unless the actor and the critic share one."""
    _slice: int | None = None

    def __init__(self, experiment: Experiment, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype, self.offset, self.scale = dtype, experiment.pixel_offset, experiment.pixel_scale
        self.motion_gain = experiment.motion_gain
        self.projection = nn.Sequential()

    def prepare(self, views: Tensor) -> Tensor:
        """(n, height, width, channels) as channels-last input. The presets' offsets are exact in bfloat16."""
        return bfloat16.centred(views, self.offset, self.dtype).permute(0, 3, 1, 2)

    def forward(self, pixels: Tensor) -> Tensor:
        if self._slice and pixels.is_cpu and not torch.compiler.is_exporting() and len(pixels) > self._slice:
            return self.projection(torch.cat([self._encode(part) for part in pixels.split(self._slice)]))
        return self.projection(self._encode(pixels))

    def _encode(self, pixels: Tensor) -> Tensor:
        raise NotImplementedError

    def _with_input_transform(self, weight: Tensor) -> Tensor:
        """Scaling and differencing are linear, so they fold into the first weights and cost no pass over the batch."""
        weight = weight / self.scale
        if not self.motion_gain:
            return weight
        motion, newest = self.motion_gain * weight[:, :-3], weight[:, -3:]
        return torch.cat([motion, newest], 1) - torch.cat([torch.zeros_like(newest), motion], 1)


class _Convolutions(Encoder):
    """One after another, each with a ReLU. A layer is its channels, kernel, stride and padding."""

    def __init__(self, experiment: Experiment, dtype: torch.dtype, layers: list[tuple[int, int, int, int]]) -> None:
        super().__init__(experiment, dtype)
        inputs = [3 * experiment.stack, *(channels for channels, *_ in layers)]
        self.convs = nn.ModuleList(nn.Conv2d(before, *layer) for before, layer in zip(inputs, layers, strict=False))
        channels, kernel, stride, padding = layers[0]
        fitting = _CACHED_VALUES // (channels * ((experiment.image_size + 2 * padding - kernel) // stride + 1) ** 2)
        self._slice = 2 ** max(0, fitting.bit_length() - 1)

    def _encode(self, pixels: Tensor) -> Tensor:
        hidden = pixels
        for index in range(len(self.convs)):
            hidden = bfloat16.relu_(self._convolve(index, hidden))
        return hidden.permute(0, 2, 3, 1).flatten(1)

    def _convolve(self, index: int, hidden: Tensor) -> Tensor:
        conv = self.convs[index]
        assert isinstance(conv, nn.Conv2d)
        assert conv.bias is not None
        weight = self._with_input_transform(conv.weight) if index == 0 else conv.weight
        weight = weight.to(self.dtype, memory_format=torch.channels_last)
        return F.conv2d(hidden, weight, conv.bias.to(self.dtype), conv.stride, conv.padding)


class _Fusable(_Convolutions):
    """DrQ's convolutions, which on a GPU run as Triton's kernels and read the views as they are."""

    def _is_fused(self, pixels: Tensor) -> bool:
        return self.dtype == torch.bfloat16 and cuda.runs_on(pixels.device)

    def prepare(self, views: Tensor) -> Tensor:
        return views if self._is_fused(views) else super().prepare(views)

    def _encode(self, pixels: Tensor) -> Tensor:
        if not self._is_fused(pixels):
            return super()._encode(pixels)
        from pixelfleet.common.cuda.convolutions import convolve

        first, *others = self.convs.parameters()
        parameters = self._with_input_transform(first), *others
        most = _MOST_FUSED_VALUES // (pixels.shape[1] ** 2 * max(first.shape[:2]))
        parts = [convolve(part, self.offset, parameters).flatten(1) for part in pixels.split(most)]
        return torch.cat(parts) if len(parts) > 1 else parts[0]


class _Impala(_Convolutions):
    """Espeholt et al. 2018, figure 3: three stages of a convolution, a pooling and two residual blocks."""

    def __init__(self, experiment: Experiment, dtype: torch.dtype) -> None:
        width = experiment.conv_channels
        stages = (max(1, width // 2), width, width)
        super().__init__(experiment, dtype, [(channels, 3, 1, 1) for channels in stages for _ in range(5)])

    def _encode(self, pixels: Tensor) -> Tensor:
        hidden = pixels
        for stage in range(0, len(self.convs), 5):
            hidden = F.max_pool2d(self._convolve(stage, hidden), 3, 2, 1)
            for block in (stage + 1, stage + 3):
                hidden = hidden + self._convolve(block + 1, self._convolve(block, hidden.relu()).relu_())
        return hidden.relu().permute(0, 2, 3, 1).flatten(1)


class _UsersEncoder(Encoder):
    def __init__(self, experiment: Experiment, dtype: torch.dtype) -> None:
        super().__init__(experiment, dtype)
        self.module = user_code.load(experiment.encoder)(3 * experiment.stack, experiment.image_size)
        if not isinstance(self.module, nn.Module):
            raise UsageError(f"the encoder {experiment.encoder} gave {type(self.module).__name__}, not a torch module")

    def _encode(self, pixels: Tensor) -> Tensor:
        identity = torch.eye(pixels.shape[1], device=pixels.device)[..., None, None]
        inputs = F.conv2d(pixels.float(), self._with_input_transform(identity))
        # A cast that was cached would be frozen into a CUDA graph.
        with torch.autocast(pixels.device.type, torch.bfloat16, self.dtype == torch.bfloat16, cache_enabled=False):
            return self.module(inputs).flatten(1)


def make_encoder(experiment: Experiment, dtype: torch.dtype) -> Encoder:
    name, size = experiment.encoder, experiment.image_size
    trouble = f"the encoder {name} fails" if user_code.is_path(name) else f"image_size {size} is too small for {name}"
    with user_code.blamed(trouble), torch.no_grad():
        encoder = _build(experiment, dtype).eval()
        encoder.outputs = encoder(encoder.prepare(torch.zeros(1, size, size, 3 * experiment.stack))).shape[1]
    return encoder.train()


def _build(experiment: Experiment, dtype: torch.dtype) -> Encoder:
    width = experiment.conv_channels
    layers: list[tuple[int, int, int, int]]
    match experiment.encoder:
        case "drq" | "compact":
            layers = [(width, 3, stride, 0) for stride in experiment.conv_strides]
            first, *others = experiment.conv_strides
            if first == 2 and {*others} <= {1} and width in _FUSED_WIDTHS and experiment.stack <= _LONGEST_FUSED_STACK:
                return _Fusable(experiment, dtype, layers)
        case "nature":  # Mnih et al. 2015
            layers = [(width, 8, 4, 0), (2 * width, 4, 2, 0), (2 * width, 3, 1, 0)]
        case "dreamer":  # Hafner et al. 2020
            layers = [(width << depth, 4, 2, 0) for depth in range(4)]
        case "impala":
            return _Impala(experiment, dtype)
        case _:
            return _UsersEncoder(experiment, dtype)
    return _Convolutions(experiment, dtype, layers)
