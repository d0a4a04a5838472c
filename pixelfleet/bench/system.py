"""`pixelfleet train` as users start it, with logging, evaluation and checkpoints on: on Ray, and then inline."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import tomli_w

from pixelfleet.common import hardware, presets
from pixelfleet.common.errors import RunError, UsageError
from pixelfleet.monitoring.metrics import UPDATING, WAITING

_STEPS_AFTER_WARM_UP = 2000
_CHECKPOINT_SECONDS = 20
_PACE = {"updates_per_second": "speed/updates_per_second", "learner_waiting": WAITING, "in_updates": UPDATING}


def run(device: str = "auto", **settings: Any) -> dict[str, Any]:
    experiment = presets.expand_for(hardware.find_device(device), settings)
    values = experiment.model_dump()
    if "frames" not in settings:
        values["frames"] = (experiment.random_steps + _STEPS_AFTER_WARM_UP) * experiment.action_repeat
    values |= {"device": device, "wandb": "offline", "checkpoint_seconds": _CHECKPOINT_SECONDS}
    rows = [_train({**values, "runtime": runtime}) for runtime in ("ray", "inline")]
    return {"rows": rows, **{name: values[name] for name in ("task", "preset", "frames", "threads")}}


def _train(settings: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        config, run_dir = Path(folder, "settings.toml"), Path(folder, "run")
        config.write_text(tomli_w.dumps({**settings, "run_dir": str(run_dir)}))
        command = [sys.executable, "-m", "pixelfleet", "train", "--config", str(config)]
        finished = subprocess.run(command, capture_output=True, text=True)
        if finished.returncode:
            raise RunError(finished.stderr.strip().rpartition("\n")[2].removeprefix("pixelfleet: "))
        summary = json.loads((run_dir / "summary.json").read_text())
        return {"runtime": settings["runtime"], "seconds_to_first_update": summary["warm_up_seconds"], **pace(run_dir)}


def pace(run_dir: Path) -> dict[str, float]:
    """Means over time, from the end of the first logged interval that held an update."""
    metrics = pq.read_table(run_dir / "metrics").to_pylist()
    figures = {}
    for label, name in _PACE.items():
        rows = [row for row in metrics if row["name"] == name and row["updates"]]
        if len(rows) < 2:
            raise UsageError("the run was too short to measure; name more frames")
        durations = np.diff([row["seconds"] for row in rows])
        figures[label] = float(np.average([row["value"] for row in rows[1:]], weights=durations))
    return figures
