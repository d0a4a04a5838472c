"""Carries the user's modules to the processes, on any machine, that need them."""

import hashlib
import pickle
import shutil
import site
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import cloudpickle

from pixelfleet.common import user_code
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError

_MOST_BYTES = 100 * 2**20


class Bundle(NamedTuple):
    folders: list[str]
    """Where this machine has the modules."""
    files: dict[str, bytes]
    """For other machines."""
    definitions: bytes
    """Those of `__main__`, pickled by value. They travel as Ray's arguments do, never through Redis or a file."""

    def install(self) -> list[str]:
        """Gives the folders that it has put on the import path."""
        folders = [str(self._unpack())] if self.files else self.folders
        sys.path[:0] = folders
        user_code.shipped |= pickle.loads(self.definitions)
        return folders

    def _unpack(self) -> Path:
        folder = Path.home() / ".cache/pixelfleet" / hashlib.sha256(pickle.dumps(self.files)).hexdigest()[:16]
        folder.parent.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
        for name, data in self.files.items():
            (unfinished / name).parent.mkdir(parents=True, exist_ok=True)
            (unfinished / name).write_bytes(data)
        try:
            unfinished.rename(folder)
        except OSError:  # Another process has unpacked the same.
            shutil.rmtree(unfinished)
        return folder


def pack(experiments: Iterable[Experiment], with_files: bool) -> Bundle:
    """The named modules and those imported from beside them, with the data files of their packages.

    The experiments' code must have been loaded. What pip has installed is expected on every machine.
    """
    paths = {
        name.removeprefix("gym:")
        for experiment in experiments
        for name in (experiment.task, experiment.encoder, *experiment.augment.split("+"))
    }
    modules = {path: path.partition(":")[0] for path in paths if user_code.is_path(path)}
    folders = {_import_folder(sys.modules[module]) or Path.cwd() for module in modules.values()}
    installed = {Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages())}
    own = sorted(folders - installed)
    files = dict(pair for folder in own for pair in _files_under(folder)) if with_files else {}
    if (size := sum(path.stat().st_size for path in files.values())) > _MOST_BYTES:
        raise UsageError(f"your modules hold {size >> 20} MiB, and at most 100 are sent; install them on every machine")
    definitions = {path: user_code.load(path) for path, module in modules.items() if module == "__main__"}
    contents = {name: files[name].read_bytes() for name in sorted(files)}
    return Bundle([*map(str, own)], contents, cloudpickle.dumps(definitions))


def _import_folder(module: ModuleType) -> Path | None:
    """The entry of the import path that gave the module."""
    if not isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
        return None
    path = Path(file).absolute()
    depth = module.__name__.count(".") + (path.stem == "__init__")
    return path.parents[depth] if depth < len(path.parents) else None


def _files_under(folder: Path) -> Iterator[tuple[str, Path]]:
    for name, module in sys.modules.copy().items():
        if name.partition(".")[0] not in ("__main__", "pixelfleet") and _import_folder(module) == folder:
            source = Path(str(module.__file__)).absolute()
            for path in source.parent.rglob("*") if source.stem == "__init__" else [source]:
                relative = path.relative_to(folder)
                if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in relative.parts):
                    yield str(relative), path
