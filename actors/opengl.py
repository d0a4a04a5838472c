"""Chooses MuJoCo's OpenGL backend, which mujoco and dm_control read once, at import."""

import contextlib
import importlib
import os
import subprocess
import sys

_PROBE = "import mujoco; mujoco.GLContext(1, 1).make_current()"


def _works(backend: str) -> bool:
    # In a child, since a failed attempt blocks the other backend for the rest of a process.
    environment = os.environ | {"MUJOCO_GL": backend}
    return subprocess.run([sys.executable, "-c", _PROBE], env=environment, capture_output=True).returncode == 0


def choose_backend() -> None:
    """Sets MUJOCO_GL to a backend that needs no screen, or to `off`, unless the user has chosen."""
    # Mesa then draws on the calling thread and leaves the other cores alone.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    if "MUJOCO_GL" not in os.environ and "mujoco" not in sys.modules:
        os.environ["MUJOCO_GL"] = next(filter(_works, ("egl", "osmesa")), "off")
    if os.environ.get("MUJOCO_GL") != "off":
        # Torch's optimizers and exporter import Triton, which crashes if Mesa's LLVM was loaded first.
        with contextlib.suppress(ImportError):
            importlib.import_module("triton")
