"""`pixelfleet doctor`: tries each thing that a run relies on."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from importlib import metadata

import torch
from packaging.requirements import Requirement

from pixelfleet.common import cuda, hardware
from pixelfleet.common.errors import RunError

_SHARED_MEMORY_BYTES = 110 * 2**20


def _renderer(backend: str) -> str:
    from pixelfleet.actors import suite
    from pixelfleet.actors.renderer import Renderer

    env = suite.load("cartpole_swingup")
    env.reset()
    if Renderer(env.physics, backend=backend).render().std() < 1:
        raise RunError("the picture is blank")
    return "draws" if backend == "raycast" else f"draws through {os.environ.get('MUJOCO_GL')}"


def _device() -> str:
    device = hardware.find_device("auto")
    if device.type == "cpu" and shutil.which("nvidia-smi") and torch.version.cuda is None:
        raise RunError("there is an NVIDIA driver, but this torch is a CPU build")
    torch.nn.Conv2d(3, 4, 3, device=device)(torch.ones(1, 3, 8, 8, device=device)).sum().item()
    facts, precision = hardware.describe(device), hardware.fastest_precision(device)
    if device.type == "cuda" and precision == "bfloat16" and not cuda.runs_on(device):
        raise RunError("Triton's kernels do not run; they need gcc and Python's headers")
    return (
        f"{facts.get('gpu', facts['processor'])} in {precision}; "
        f"{facts['cores']} cores, {hardware.free_memory() / 1e9:.1f} GB of memory free"
    )


def _redis() -> str:
    from pixelfleet.replay_service import redis_server
    from pixelfleet.replay_service.redis_store import open_generation

    given = os.environ.get("PIXELFLEET_REDIS_URL")
    with nullcontext(given) if given else redis_server.own_server() as url, open_generation(url, "doctor") as store:
        store.put({"key": b"value"})
        if store.get(["key"]) != [b"value"]:
            raise RunError("a value did not come back")
    return "the server of PIXELFLEET_REDIS_URL works" if given else f"{redis_server.find_executable()} works"


def _shared_memory() -> str:
    free = shutil.disk_usage("/dev/shm").free
    if free < _SHARED_MEMORY_BYTES:
        raise RunError(f"/dev/shm has {free / 2**20:.0f} MiB free; give it {_SHARED_MEMORY_BYTES / 2**20:.0f} for Ray")
    return f"{free / 1e9:.1f} GB free"


def _versions() -> str:
    required = [Requirement(line) for line in metadata.requires("pixelfleet") or ()]
    found = {wanted: metadata.version(wanted.name) for wanted in required if wanted.marker is None}
    for wanted, version in found.items():
        if not wanted.specifier.contains(version, prereleases=True):
            raise RunError(f"{wanted} is needed, and {version} is installed")
    return ", ".join(f"{wanted.name} {version}" for wanted, version in found.items())


_CHECKS: dict[str, Callable[[], str]] = {
    "ray caster": lambda: _renderer("raycast"),
    "MuJoCo's renderer": lambda: _renderer("mujoco"),
    "device": _device,
    "Redis": _redis,
    "shared memory": _shared_memory,
    "versions": _versions,
}


def examine() -> Iterator[tuple[bool, str]]:
    """Whether each check passed, and a line about it."""
    for name, check in _CHECKS.items():
        try:
            yield True, f"{name}: {check()}"
        except Exception as error:
            yield False, f"{name}: {error}"
