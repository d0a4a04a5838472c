"""What this machine can do."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch

from pixelfleet.common.config import Precision
from pixelfleet.common.errors import UsageError

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
# For control groups of version 2 and 1: the limit's file, and the part of the usage that cannot be reclaimed.
_CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def cores() -> int:
    return len(os.sched_getaffinity(0))


def free_memory(cgroup_root: Path = Path("/sys/fs/cgroup"), own_groups: Path = Path("/proc/self/cgroup")) -> int:
    """Bytes, within the limits of every control group that this process is in, as in a container or a Slurm job."""
    free = [psutil.virtual_memory().available]
    for line in own_groups.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers not in _CGROUP_FILES:
            continue
        limit_file, anonymous = _CGROUP_FILES[controllers]
        for folder in (Path(group), *Path(group).parents):
            folder = cgroup_root / controllers / folder.relative_to("/")
            with suppress(OSError, ValueError):  # Not every level is visible, and "max" is no limit.
                usage = dict(entry.split() for entry in (folder / "memory.stat").read_text().splitlines())
                free.append(int((folder / limit_file).read_text()) - int(usage[anonymous]))
    return min(free)


def describe(device: torch.device) -> dict[str, Any]:
    """What a run's bits depend on, besides its config."""
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = f"{named[1] if named else platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"
    libraries = ("torch", "mujoco", "dm_control", "numba", "numpy")
    versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in libraries}
    gpu = {"gpu": torch.cuda.get_device_name(device)} if device.type == "cuda" else {}
    return {"device": str(device), **gpu, "processor": processor, "cores": cores(), "versions": versions}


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


@contextmanager
def tensor_floats() -> Iterator[None]:
    """A GPU's float32 products round their factors to TensorFloat-32, which has three bits more than bfloat16."""
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


def keep_freed_memory() -> None:
    """Tells glibc to reuse freed memory. By default each large tensor is mapped anew, and faults in page by page."""
    trim_threshold, mmap_max = -1, -4
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, 2**31 - 1)
    mallopt(mmap_max, 0)
