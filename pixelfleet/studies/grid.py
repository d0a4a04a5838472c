"""Resolves every run of a study before any starts, so that a mistake shows at once."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pixelfleet.common.config import Experiment, parse
from pixelfleet.common.errors import UsageError
from pixelfleet.planning import Plan, make_plan, resumed_experiment
from pixelfleet.run_folder import RunFolder
from pixelfleet.studies.definition import Cell
from pixelfleet.study_folder import Entry

_FOLLOW_THE_MACHINE = {"precision", "acting_precision", "threads"}


class Run(NamedTuple):
    entry: Entry
    plan: Plan

    @property
    def state(self) -> str:
        summary = self.plan.folder.summary()
        if summary.get("status") == "finished" and summary["frames"] >= self.plan.experiment.frames:
            return "finished"
        return f"to resume at {summary['frames']:,} frames" if summary else "to start"


def resolve(cells: Sequence[Cell], folder: Path) -> list[Run]:
    """Seed by seed, so that a study cut short still has every variant."""
    runs: dict[Path, tuple[int, Run]] = {}
    for cell in cells:
        try:
            # A core to each run gets more done than several cores to one.
            plan = make_plan({"threads": 1, **cell.settings, "task": cell.task, "runtime": "inline"})
        except UsageError as error:
            raise UsageError(f"{cell.variant} on {cell.task}: {error}") from None
        for turn, seed in enumerate(cell.seeds):
            settings = plan.experiment.model_dump() | {"seed": seed}
            entry = Entry.model_validate(cell._asdict() | settings)
            own = RunFolder(folder / entry.place)
            run = Run(entry, plan._replace(experiment=_experiment(own, settings, cell.settings), folder=own))
            if runs.setdefault(entry.place, (turn, run))[1].entry.task != entry.task:
                raise UsageError(f"two tasks would share the folder {entry.place}; rename one")
    return [run for _, run in sorted(runs.values(), key=lambda pair: pair[0])]


def _experiment(folder: RunFolder, settings: Mapping[str, Any], named: Mapping[str, Any]) -> Experiment:
    if (saved := folder.saved_settings()) is None:
        return parse(Experiment, settings)
    as_saved = _FOLLOW_THE_MACHINE - named.keys()
    try:
        return resumed_experiment(saved, {name: value for name, value in settings.items() if name not in as_saved})
    except UsageError as error:
        raise UsageError(f"{folder.path}: {error}. Name another --run-dir") from None
