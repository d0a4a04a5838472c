"""How this package's functions are compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]

# These functions allocate nothing and Python never calls them, so they need no reference counts and no wrappers.
# A kernel does count references, so they must never return an array to one.
_INTERNAL = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

inlined = numba.njit(forceinline=True, **_INTERNAL)
compiled = numba.njit(**_INTERNAL)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a function that Python calls, and keeps the machine code on disk.

    Numba only notices edits to the function's own file. The cache is therefore named after every file here.
    """
    function.__qualname__ += f"_{_DIGEST}"
    return numba.njit(cache=True, error_model="numpy")(function)
