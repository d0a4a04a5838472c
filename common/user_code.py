"""Users' environments, augmentations and encoders, named as `module:attribute`."""

import functools
import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pixelfleet.common.errors import UsageError

shipped: dict[str, Any] = {}
"""On a worker: what the user's script or notebook defines, which no import could find."""


def is_path(name: str) -> bool:
    return ":" in name


def path_of(thing: Any) -> str:
    name = getattr(thing, "__qualname__", "<nameless>")
    if "<" in name:
        raise UsageError(f"{thing!r} has no name to be found by; define it at the top level of a module or notebook")
    return f"{thing.__module__}:{name}"


def load(path: str) -> Any:
    if path in shipped:
        return shipped[path]
    module, _, attribute = path.partition(":")
    if module.endswith(".py") or "/" in module:
        raise UsageError(f"{path} names a file; name a module, as in {Path(module).stem}:{attribute}")
    look_in_working_folder()
    with blamed(f"cannot import {path}"):
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))


def look_in_working_folder() -> None:
    """As `python -m` would, and an installed command does not."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Words a failure of the user's code as one line, with its place."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        is_ours = place.filename.startswith(("<frozen", str(Path(__file__).parents[1])))
        where = "" if is_ours else f" ({Path(place.filename).name}, line {place.lineno})"
        raise UsageError(f"{what}: {type(error).__name__}: {' '.join(str(error).split())}{where}") from error
