"""Writes that a crash cannot leave half done."""

import os
from pathlib import Path

from pixelfleet.common.errors import UsageError


def write_output(path: Path, data: bytes) -> None:
    """To a place that the user has named."""
    try:
        write_atomically(path, data)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The leading dot hides the unfinished file from readers of a Parquet folder.
    unfinished = path.with_name(f".{path.name}.unfinished")
    try:
        with unfinished.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    # Without this, a power cut could keep a later rename or removal and lose this one.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
