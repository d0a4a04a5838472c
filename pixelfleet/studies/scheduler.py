"""Asks Ray for slots, and gives each that comes the next run in line."""

import itertools
import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import ray
import torch

from pixelfleet import needs
from pixelfleet.common import hardware
from pixelfleet.common.bundle import Bundle
from pixelfleet.common.errors import RunError, UsageError
from pixelfleet.crew import TRIES
from pixelfleet.monitoring.progress import ProgressLine
from pixelfleet.planning import Plan
from pixelfleet.studies.attempt import Attempt
from pixelfleet.studies.grid import Run
from pixelfleet.studies.slot import Slot

logger = logging.getLogger(__name__)

_MOST_SLOTS = 256
# Allowances: for a slot's own process, and for CUDA's context, cuDNN's workspaces and the graphs' pools.
_SLOT_BYTES, _CUDA_BYTES = 100e6, 2e9
_MOST_RUNS_PER_GPU = 8
_NAMES_IN_RAY = {"num_cpus": "CPU", "num_gpus": "GPU", "memory": "memory"}


def gpu_share(needed_bytes: float, gpu_bytes: float, cores_per_gpu: float) -> float:
    """Each run also keeps a core busy. Rounded down to Ray's unit, so that the shares add up to no more than 1."""
    runs = max(1, math.floor(min(gpu_bytes / (needed_bytes + _CUDA_BYTES), cores_per_gpu, _MOST_RUNS_PER_GPU)))
    return math.floor(10_000 / runs) / 10_000


def slot_resources(plans: Sequence[Plan]) -> dict[str, float]:
    """Enough for the largest run. One that fits no machine gets the largest, and is refused there in its own words."""
    device = plans[0].device
    uses = [needs.estimate(plan, ring_on=device.type) for plan in plans]
    on_host, on_gpu = (max(sum(use[side].values()) for use in uses) for side in (0, 1))
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    memory = int(min(on_host + needs.PROCESS_BYTES + _SLOT_BYTES, max(node["memory"] for node in nodes)))
    if device.type == "cuda":
        gpu_bytes = torch.cuda.get_device_properties(device).total_memory
        share = gpu_share(on_gpu, gpu_bytes, hardware.cores() / torch.cuda.device_count())
        return {"num_cpus": 0, "num_gpus": share, "memory": memory}  # A cluster's head offers no CPU.
    threads = max(plan.experiment.threads for plan in plans)
    return {"num_cpus": min(threads, max(node.get("CPU", 0) for node in nodes) or threads), "memory": memory}


def slots_that_fit(resources: Mapping[str, float], machine: Mapping[str, float]) -> int:
    return min(int(machine[_NAMES_IN_RAY[name]] / amount) for name, amount in resources.items() if amount)


def in_line(runs: Sequence[Run]) -> list[Run]:
    """Of each seed, those with the most updates come first, so that the slots end at about the same time."""
    seeds = itertools.groupby(runs, lambda run: run.entry.seed)
    return [run for _, same_seed in seeds for run in sorted(same_seed, key=_updates, reverse=True)]


def _updates(run: Run) -> float:
    experiment = run.plan.experiment
    return experiment.frames / experiment.action_repeat * experiment.updates_per_step


class Scheduler:
    def __init__(self, name: str, runs: Sequence[Run], code: Bundle, on_failure: Callable[[Run, str], None]) -> None:
        self._name, self._runs, self._on_failure = name, runs, on_failure
        self._code = ray.put(code)
        self._waiting = deque(in_line(runs))
        self._frames: dict[Path, int] = {}
        self._states: dict[Path, str] = {run.entry.place: "waiting" for run in runs}
        self._losses = Counter[Path]()
        self._lock = threading.Lock()

    def run(self, resources: Mapping[str, Any], can_grow: bool, stop: threading.Event, progress: ProgressLine) -> None:
        # A slot that waits makes a cluster grow. It also makes Ray collect garbage in every process, every 10 s.
        most = _MOST_SLOTS if can_grow else slots_that_fit(resources, ray.nodes()[0]["Resources"])
        slots, patience = min(len(self._runs), most), self._runs[0].plan.placement.patience_seconds
        with ThreadPoolExecutor(slots) as pool:
            try:
                serving, was_busy = {pool.submit(self._serve, resources, stop) for _ in range(slots)}, time.monotonic()
                while serving:
                    ended, serving = wait(serving, timeout=0.5)
                    for thread in ended:
                        thread.result()
                    counts = Counter(self._states.values())
                    self._show(counts, progress)
                    was_busy = time.monotonic() if counts["running"] else was_busy
                    if time.monotonic() - was_busy > patience:
                        raise RunError(f"the study waited {patience:g} s for a machine with {dict(resources)}")
            finally:
                stop.set()

    def _show(self, counts: Counter[str], progress: ProgressLine) -> None:
        done = sum(
            min(1, self._frames.get(run.entry.place, 0) / run.entry.frames)
            if self._states[run.entry.place] != "failed"
            else 1
            for run in self._runs
        )
        states = ", ".join(f"{counts[state]} {state}" for state in ("finished", "failed", "running", "waiting"))
        progress.show(done, f"{done / len(self._runs):.0%}: {states}")

    def _serve(self, resources: Mapping[str, Any], stop: threading.Event) -> None:
        """Holds one slot, and asks for another when that is lost."""
        while self._waiting and not stop.is_set():
            slot: Any = ray.remote(**resources)(Slot).remote(self._code)
            try:
                ready = slot.node.remote()
                while self._waiting and not stop.is_set():
                    if ray.wait([ready], timeout=0.5)[0] and (run := self._take()) and not self._try(run, slot, stop):
                        break
            finally:
                ray.kill(slot)

    def _take(self) -> Run | None:
        with self._lock:
            return self._waiting.popleft() if self._waiting else None

    def _try(self, run: Run, slot: Any, stop: threading.Event) -> bool:
        """Gives whether the slot can go on."""
        place = run.entry.place
        self._states[place] = "running"
        try:
            code, last_line = Attempt(run, slot, self._name).carry_out(stop, lambda n: self._frames.update({place: n}))
        except ray.exceptions.RayError as error:
            self._retry(run, f"its machine or slot was lost: {str(getattr(error, 'cause', error)).splitlines()[0]}")
            return False
        except (UsageError, RunError, OSError) as error:
            self._fail(run, str(error))
            return False
        if code == 0:
            self._states[place] = "finished"
            logger.info(f"{place}: return {run.plan.folder.summary()['eval_return']:.0f}")
        elif stop.is_set():
            self._states[place] = "waiting"
        elif code in (1, 2):
            self._fail(run, last_line.removeprefix("pixelfleet: "))
        else:
            self._retry(run, f"its process ended with code {code}")
        return True

    def _retry(self, run: Run, cause: str) -> None:
        place = run.entry.place
        self._losses[place] += 1
        if self._losses[place] == TRIES:
            return self._fail(run, f"{cause} ({TRIES} times)")
        logger.warning(f"{place} goes on from its checkpoint, since {cause}")
        self._states[place] = "waiting"
        return self._waiting.appendleft(run)

    def _fail(self, run: Run, cause: str) -> None:
        self._states[run.entry.place] = "failed"
        logger.warning(f"{run.entry.place} failed: {cause}")
        with self._lock:
            self._on_failure(run, cause)
