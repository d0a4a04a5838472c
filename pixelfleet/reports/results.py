"""What a report knows of each run. It is saved with the report, which can so be extended without the run folders."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from pixelfleet.common.errors import UsageError, require_format

FORMAT = 1
FILE_NAME = "results.json"


class Point(NamedTuple):
    frames: int
    seconds: float
    score: float


class QValues(NamedTuple):
    frames: int
    edges: list[float]
    counts: list[list[int]]
    """For each critic."""
    augmented: list[float]
    """The lowest and the highest score that trimming left, if it ranks by Q-values."""


class Result(BaseModel):
    study: str = ""
    task: str
    variant: str
    against: str = ""
    seed: int
    status: str
    error: str = ""
    budget: int
    frames: int = 0
    wall_seconds: float | None = None
    hardware: str = ""
    policy_sha256: str = ""
    marks: list[int] = []
    settings: dict[str, Any] = {}
    curve: list[Point] = []
    q_values: list[QValues] = []

    def point_at(self, mark: int) -> Point | None:
        """The evaluation of the round that reached the mark, if there was one."""
        if not self.curve or (mark % self.settings["eval_every"] and mark != self.budget):
            return None
        return next((point for point in self.curve if point.frames >= mark), None)


def to_json(results: Iterable[Result]) -> bytes:
    """A line to a run, so that adding runs makes a small diff."""
    lines = ",\n".join(result.model_dump_json() for result in results)
    return f'{{"format": {FORMAT}, "runs": [\n{lines}\n]}}\n'.encode()


def load(path: Path) -> list[Result]:
    try:
        content = json.loads(path.read_bytes())
        results = [Result.model_validate(run) for run in content["runs"]] if content["format"] == FORMAT else []
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{path} is damaged, or is not pixelfleet's") from None
    require_format(str(path), content["format"], FORMAT)
    return results
