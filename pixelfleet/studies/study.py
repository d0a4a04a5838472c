"""`pixelfleet study`."""

import logging
import shlex
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from pixelfleet.common import bundle, hardware, spelling
from pixelfleet.common.config import Placement, parse
from pixelfleet.common.errors import RunError, UsageError
from pixelfleet.monitoring import messages
from pixelfleet.monitoring.progress import open_line
from pixelfleet.run_folder import RunFolder
from pixelfleet.stopping import on_signals
from pixelfleet.studies import definition, grid
from pixelfleet.studies.grid import Run
from pixelfleet.study_folder import Manifest

logger = logging.getLogger(__name__)


def study(
    name_or_file: str,
    tasks: Sequence[str] = (),
    seeds: Sequence[int] = (),
    variants: Sequence[str] = (),
    dry_run: bool = False,
    run_dir: str | None = None,
    ray_address: str | None = None,
    **flags: Any,
) -> bool:
    """Gives False if it was stopped."""
    messages.show()
    name, defined = definition.read(name_or_file)
    cells = defined.cells(flags, tasks, seeds, variants)
    preset = flags.get("preset", defined.settings.get("preset"))
    folder = Path(run_dir or Path("runs", f"{name}-{spelling.name(str(preset))}" if preset else name)).expanduser()
    parse(Placement, {"ray_address": ray_address})
    Manifest.read(folder)
    runs = grid.resolve(cells, folder)
    if len({run.plan.device for run in runs}) > 1 or any(":" in run.plan.placement.device for run in runs):
        raise UsageError("a study runs on either cpu or cuda; choose among GPUs with CUDA_VISIBLE_DEVICES")
    if dry_run:
        for run in runs:
            print(f"{run.plan.folder.path}: {run.plan.experiment.preset}, {run.entry.frames:,} frames, {run.state}")
        return True

    with RunFolder(folder).held():
        manifest = Manifest.read(folder).model_copy(update={"about": defined.about, "marks": defined.marks})
        manifest.add(run.entry for run in runs)
        if to_do := [run for run in runs if run.state != "finished"]:
            _carry_out(to_do, len(runs), manifest, folder, ray_address)
        manifest.write(folder)
    report = shlex.join(["pixelfleet", "report", str(folder), "--out", f"{folder}-report"])
    if failed := [run.entry for run in runs if run.entry.error]:
        first = f"first {failed[0].place}: {failed[0].error}"
        raise RunError(f"{len(failed)} of {len(runs)} runs failed, {first}. For the others: {report}")
    is_whole = all(run.state == "finished" for run in runs)
    logger.info(f"All {len(runs)} runs have finished. Next: {report}" if is_whole else "Saved. Repeat it to go on.")
    return is_whole


def _carry_out(runs: Sequence[Run], of: int, manifest: Manifest, folder: Path, ray_address: str | None) -> None:
    from pixelfleet.runtimes.ray_connection import joined_ray, own_ray
    from pixelfleet.studies.scheduler import Scheduler, slot_resources

    def note_failure(run: Run, cause: str) -> None:
        run.entry.error = cause
        manifest.write(folder)

    plans = [*{(run.entry.task, run.entry.variant): run.plan for run in runs}.values()]
    code = bundle.pack([plan.experiment for plan in plans], with_files=bool(ray_address))
    gpus = torch.cuda.device_count() if plans[0].device.type == "cuda" else 0
    stop = threading.Event()
    with (
        on_signals(lambda *_: stop.set()),
        joined_ray(ray_address) if ray_address else own_ray(hardware.cores(), {}, gpus),
        open_line(len(runs), 0) as progress,
    ):
        manifest.write(folder)
        logger.info(f"Study in {folder}: {len(runs)} of {of} runs are left, on {plans[0].device.type}")
        scheduler = Scheduler(folder.resolve().name, runs, code, note_failure)
        scheduler.run(slot_resources(plans), can_grow=bool(ray_address), stop=stop, progress=progress)
