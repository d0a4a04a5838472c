"""What this machine can do."""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pixelfleet.common.config import Precision
from pixelfleet.common.errors import UsageError

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def cores() -> int:
    return len(os.sched_getaffinity(0))


def find_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise UsageError(f"unknown device {name!r}; name auto, cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cpu":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"device {name!r} is not there: torch {torch.__version__} sees {torch.cuda.device_count()} GPUs"
        )
    return torch.device("cuda", device.index or 0)


def fastest_precision(device: torch.device) -> Precision:
    """bfloat16 only where it is native; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """The number of threads decides the order of sums, and so the bits of a result."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """Tells glibc to reuse freed memory. By default each large tensor is mapped anew, and faults in page by page."""
    trim_threshold, mmap_max = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_max, 0)
