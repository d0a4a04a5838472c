"""Numba's kernels as torch's operators, so that a recording of an update holds them too."""

import inspect
from collections.abc import Callable
from typing import Any

import numba
import torch
from torch import Tensor


def operator(kernel: Callable[..., None]) -> Callable[..., None]:
    """For a function of arrays that fills its last one. Call the result with contiguous tensors on the CPU."""
    compiled = numba.njit(cache=True, nogil=True)(kernel)
    *read, written = inspect.signature(kernel).parameters
    name = kernel.__name__.strip("_")

    def run(*tensors: Any) -> None:
        compiled(*map(Tensor.numpy, tensors))

    torch.library.define(f"pixelfleet::{name}", f"({''.join(f'Tensor {x}, ' for x in read)}Tensor(a!) {written}) -> ()")
    torch.library.impl(f"pixelfleet::{name}", "cpu", run)
    return getattr(torch.ops.pixelfleet, name).default
