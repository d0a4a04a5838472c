"""Finds runs in the folders that the user names, and sorts them into variants."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pixelfleet import study_folder
from pixelfleet.common import presets
from pixelfleet.common.errors import UsageError
from pixelfleet.reports import results
from pixelfleet.reports.results import Point, QValues, Result
from pixelfleet.run_folder import RunFolder

_NOT_PART_OF_A_VARIANT = {"task", "seed", "frames", "threads", "precision", "acting_precision", "eval_every"}
_Q_MOMENTS = 5


def read(folders: Sequence[Path]) -> tuple[list[Result], list[str]]:
    """Each seed of each variant once, and a note for each run that had to be left out."""
    kept: dict[tuple[str, str, str, int], Result] = {}
    notes = []
    for folder in folders:
        if not (found := [*_find(folder)]):
            raise UsageError(f"{folder} holds no run, study or report")
        for result in found:
            key = (result.study, result.task, result.variant, result.seed)
            shorter, kept[key] = sorted([kept.get(key, result), result], key=lambda each: each.frames)
            if not _is_start_of(shorter, kept[key]):
                notes.append(
                    f"Seed {result.seed} of {result.variant} on {result.task} was run twice with different results. "
                    "Only the longer, or else the later named, is counted."
                )
    _refuse_mixed_settings([*kept.values()])
    return [*kept.values()], notes


def _is_start_of(shorter: Result, longer: Result) -> bool:
    scores = {point.frames: point.score for point in longer.curve}
    return all(scores.get(point.frames, point.score) == point.score for point in shorter.curve)


def _refuse_mixed_settings(found: Sequence[Result]) -> None:
    first: dict[tuple[str, str, str], Result] = {}
    for result in (result for result in found if result.settings):
        other = first.setdefault((result.study, result.task, result.variant), result)
        for name in sorted(result.settings.keys() & other.settings.keys() - _NOT_PART_OF_A_VARIANT):
            if result.settings[name] != other.settings[name]:
                raise UsageError(
                    f"seeds {other.seed} and {result.seed} of {result.variant} in {result.study} differ in {name}; "
                    "give the two studies' folders different names"
                )


def _find(folder: Path) -> Iterator[Result]:
    if (folder / study_folder.FILE_NAME).is_file():
        manifest = study_folder.Manifest.read(folder)
        for entry in manifest.runs:
            asked = entry.model_dump() | {"study": folder.resolve().name, "marks": manifest.marks}
            planned = asked | {"budget": entry.frames, "frames": 0, "status": "not started"}
            result = Result.model_validate(planned | _read_run(RunFolder(folder / entry.place)))
            yield result.model_copy(update={"status": "failed"}) if entry.error else result
    elif (folder / results.FILE_NAME).is_file():
        yield from results.load(folder / results.FILE_NAME)
    elif (folder / "config.toml").is_file() and (run := _read_run(RunFolder(folder))):
        settings = run["settings"]
        yield Result(task=settings["task"], seed=settings["seed"], variant=_flags(settings), **run)
    elif folder.is_dir():
        for inner in sorted(folder.glob("[!.]*/")):
            # A report among the runs would bring back those that have since been deleted.
            if not (inner / results.FILE_NAME).is_file():
                yield from _find(inner)


def _flags(settings: dict[str, Any]) -> str:
    """Names a variant by its preset and what was changed."""
    chosen = presets.chosen(settings)
    if chosen.get("renderer") != "mujoco":
        chosen.pop("renderer", None)
    changes = [f"{name}={value}" for name, value in chosen.items() if name not in {*_NOT_PART_OF_A_VARIANT, "preset"}]
    return " ".join([settings["preset"], *changes])


def _read_run(folder: RunFolder) -> dict[str, Any]:
    summary = folder.summary()
    if not summary or not (settings := folder.saved_settings()):
        return {}
    launch = summary["launches"][-1]
    rows: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    wanted = pa.array(["eval/return", "q/critic1", "q/critic2", "q/trim_low", "q/trim_high"])
    for table in folder.metrics.read(range(10**9)):
        for row in table.filter(pc.is_in(table["name"], wanted)).to_pylist():
            rows[row["name"]].append(row)
    return {
        "status": "killed" if summary["status"] == "running" and not folder.is_held() else summary["status"],
        "budget": settings["frames"],
        "hardware": launch.get("gpu", launch["processor"]),
        "settings": settings,
        "curve": [Point(row["frames"], round(row["seconds"], 2), row["value"]) for row in rows["eval/return"]],
        "q_values": _q_values(rows),
        **{name: summary[name] for name in ("frames", "wall_seconds", "policy_sha256") if name in summary},
    }


def _q_values(rows: dict[str, list[dict[str, Any]]]) -> list[QValues]:
    """At a few moments through training."""
    count, bounds = len(rows["q/critic1"]), defaultdict(list)
    for row in (*rows["q/trim_low"], *rows["q/trim_high"]):
        bounds[row["frames"]].append(round(row["value"], 4))
    moments = np.unique(np.linspace(count // 20, count - 1, _Q_MOMENTS).astype(int)).tolist() if count else []
    return [
        QValues(
            one["frames"], np.round(one["edges"], 4).tolist(), [one["counts"], two["counts"]], bounds[one["frames"]]
        )
        for one, two in ((rows["q/critic1"][moment], rows["q/critic2"][moment]) for moment in moments)
    ]
