"""Keeps a copy of a run's folder that another machine writes. Cut off at any moment, the copy can be resumed."""

from collections.abc import Callable
from pathlib import Path

from pixelfleet.common.files import write_atomically

Listing = dict[str, tuple[int, int]]
"""Each file's size and time."""

# As a run writes them: a checkpoint after the record that it points into, and the summary after what it describes.
_TURNS = {"config.toml": -1, "checkpoints": 1, "summary.json": 2}


def listing(folder: Path) -> Listing:
    files = [path for path in folder.rglob("[!.]*") if path.is_file() and not path.is_symlink()]
    return {str(path.relative_to(folder)): (path.stat().st_size, path.stat().st_mtime_ns) for path in files}


def catch_up(copy: Path, before: Listing, now: Listing, read: Callable[[str], bytes]) -> None:
    for name in sorted(now, key=lambda name: (_turn(name), name)):
        if now[name] != before.get(name):
            write_atomically(copy / name, read(name))
    for name in sorted(before.keys() - now.keys(), key=_turn, reverse=True):
        (copy / name).unlink(missing_ok=True)


def _turn(name: str) -> int:
    return _TURNS.get(name.partition("/")[0], 0)
