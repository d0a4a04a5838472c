"""A study's folder: its runs as TASK/VARIANT/seedN, and study.json, which says what was asked for."""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from pixelfleet.common import tasks
from pixelfleet.common.errors import UsageError, require_format
from pixelfleet.common.files import write_atomically

FORMAT = 1
FILE_NAME = "study.json"


class Entry(BaseModel):
    task: str
    variant: str
    against: str
    seed: int
    frames: int
    error: str = ""
    """Why its last attempt failed."""

    @property
    def place(self) -> Path:
        return Path(tasks.folder_name(self.task), self.variant, f"seed{self.seed}")


class Manifest(BaseModel):
    format: int = FORMAT
    about: str = ""
    marks: list[int] = []
    runs: list[Entry] = []

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """An empty one if the folder is free."""
        path = folder / FILE_NAME
        if not path.is_file():
            if folder.is_dir() and any(not entry.name.endswith(".unfinished") for entry in folder.iterdir()):
                raise UsageError(f"{folder} holds files that are not a study; name a new or empty folder")
            return cls()
        try:
            content = json.loads(path.read_bytes())
            require_format(str(path), content["format"], FORMAT)
            return cls.model_validate(content)
        except UsageError:
            raise
        except (ValueError, LookupError, TypeError):
            raise UsageError(f"{path} is damaged, or is not pixelfleet's") from None

    def add(self, entries: Iterable[Entry]) -> None:
        """A run that is listed already keeps its turn."""
        self.runs = [*{entry.place: entry for entry in (*self.runs, *entries)}.values()]

    def write(self, folder: Path) -> None:
        write_atomically(folder / FILE_NAME, self.model_dump_json(indent=1).encode())
