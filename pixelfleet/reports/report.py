"""`pixelfleet report`."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from pixelfleet.common.errors import UsageError
from pixelfleet.common.files import write_output
from pixelfleet.reports import figures, page, reading, results, spreadsheets, tables
from pixelfleet.reports.results import Result
from pixelfleet.reports.tables import Grid, Score

_FIGURES = ("frames", "scores", "time", "q-values")
_OPTIONAL_FILES = [
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf")),
    "curves.csv",
    "scores.csv",
    "comparisons.csv",
]
_MOST_Q_ROWS = 4
_MOST_CELLS = 300


def report(folders: Sequence[str], out: str) -> str:
    """Gives the page's path."""
    folder = Path(out).expanduser()
    if folder.is_dir() and any(folder.iterdir()):
        if not (folder / results.FILE_NAME).is_file():
            raise UsageError(f"{folder} holds files that are not a report; name a new or empty folder")
        results.load(folder / results.FILE_NAME)
    found, notes = reading.read([Path(name).expanduser() for name in folders])
    _keep_first_q_values(found)
    grid = tables.arrange(found)
    if (cells := sum(map(len, grid.values()))) > _MOST_CELLS:
        raise UsageError(f"a report can show {_MOST_CELLS} pairs of task and variant, and these are {cells}")
    scores, comparisons = tables.tabulate(grid)
    files = {results.FILE_NAME: results.to_json(found)} | spreadsheets.write(found, scores, comparisons)
    with figures.style():
        drawn = _draw(grid, scores)
        files |= {f"{name}.{kind}": figures.encode(drawn[name], kind) for name in drawn for kind in ("png", "pdf")}
    files["report.md"] = page.write(grid, scores, comparisons, notes, drawn).encode()
    for name, data in files.items():
        write_output(folder / name, data)
    for outdated in set(_OPTIONAL_FILES) - files.keys():
        (folder / outdated).unlink(missing_ok=True)
    return str(folder / "report.md")


def _keep_first_q_values(found: Sequence[Result]) -> None:
    """Of each variant's lowest seed, so that the picture is not a chosen one."""
    seen = set()
    for result in sorted((result for result in found if result.q_values), key=lambda result: result.seed):
        if (cell := (result.study, result.task, result.variant)) in seen:
            result.q_values = []
        seen.add(cell)


def _draw(grid: Grid, scores: Sequence[Score]) -> dict[str, Figure]:
    runs = [run for variants in grid.values() for seeds in variants.values() for run in seeds]
    drawn: dict[str, Figure] = {}
    if any(run.curve for run in runs):
        drawn |= {"frames": figures.curves(grid, against_time=False), "time": figures.curves(grid, against_time=True)}
    if scores:
        drawn["scores"] = figures.intervals(grid, scores)
    if with_q_values := [run for run in runs if run.q_values]:
        drawn["q-values"] = figures.q_values(with_q_values[:_MOST_Q_ROWS])
    return {name: drawn[name] for name in _FIGURES if name in drawn}
