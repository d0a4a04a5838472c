"""Two steps that torch takes through float32 on a CPU, done on bfloat16's bits with the same result."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pixelfleet.common import kernels


def centred(views: Tensor, offset: float, dtype: torch.dtype) -> Tensor:
    """`views - offset` in `dtype`."""
    if not (views.dtype == torch.uint8 and _is_slow_in_torch(views, dtype)):
        pixels = views.to(dtype)
        return pixels.sub_(offset) if offset else pixels
    bits = torch.empty(views.shape, dtype=torch.int16)
    _centre(views.contiguous().view(-1), torch.full((1,), offset), bits.view(-1))
    return bits.view(dtype)


def relu_(hidden: Tensor) -> Tensor:
    return _ReluOnBits.apply(hidden) if _is_slow_in_torch(hidden, hidden.dtype) else hidden.relu_()


def _is_slow_in_torch(values: Tensor, dtype: torch.dtype) -> bool:
    return dtype == torch.bfloat16 and values.is_cpu and not torch.compiler.is_exporting()


@kernels.operator
def _centre(values: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    offset = offsets[0]
    for index in range(len(values)):
        bits = np.float32(np.float32(values[index]) - offset).view(np.int32)
        out[index] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # To the nearest, and a tie to the even.


class _ReluOnBits(torch.autograd.Function):
    """A float is positive exactly when its bits, read as an integer, are."""

    @staticmethod
    def forward(context: Any, hidden: Tensor) -> Tensor:
        hidden.view(torch.int16).clamp_min_(0)
        context.mark_dirty(hidden)
        context.save_for_backward(hidden)
        return hidden

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (hidden,) = context.saved_tensors
        return hidden.view(torch.int16).sign().mul_(gradient.view(torch.int16)).view(torch.bfloat16)
