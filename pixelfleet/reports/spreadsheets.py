"""A report's numbers as CSV."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pixelfleet.reports.results import Result
from pixelfleet.reports.statistics import Estimate
from pixelfleet.reports.tables import Comparison, Score

_NAMING = ("study", "task", "variant", "seed")
_OF_A_RUN = (*_NAMING, "status", "budget", "frames", "wall_seconds", "policy_sha256", "error")


def write(runs: Sequence[Result], scores: Sequence[Score], comparisons: Sequence[Comparison]) -> dict[str, bytes]:
    sheets = {
        "runs.csv": [{name: getattr(run, name) for name in _OF_A_RUN} for run in runs],
        "curves.csv": [
            {name: getattr(run, name) for name in _NAMING} | point._asdict() for run in runs for point in run.curve
        ],
        "scores.csv": [_flat(score._asdict()) for score in scores],
        "comparisons.csv": [_flat(pair._asdict()) for pair in comparisons],
    }
    return {name: _csv(rows) for name, rows in sheets.items() if rows}


def _flat(row: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, Estimate):
            flat |= {name: value.value, f"{name}_low": value.low, f"{name}_high": value.high}
        elif name != "by_seed":
            flat[name] = value
    return flat


def _csv(rows: Iterable[Mapping[str, Any]]) -> bytes:
    file = io.StringIO()
    writer = csv.DictWriter(file, [*dict.fromkeys(name for row in rows for name in row)], lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return file.getvalue().encode()


def _cell(value: Any) -> Any:
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
