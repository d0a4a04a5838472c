"""How much of its machine the learner uses."""

import time
from contextlib import suppress

import psutil
import torch


class Usage:
    def __init__(self, device: torch.device, threads: int) -> None:
        self._device, self._threads = device, threads
        self._clocks = time.process_time(), time.perf_counter()

    def read(self) -> dict[str, float]:
        """For a GPU the driver's latest sample, and for a CPU the mean since the last reading."""
        resident = psutil.Process().memory_info().rss / 1e6
        values = {"memory/learner_mb": resident}
        if self._device.type == "cuda":
            import pynvml

            values["device/memory_mb"] = torch.cuda.memory_reserved(self._device) / 1e6
            with suppress(pynvml.NVMLError, RuntimeError):  # A slice of a shared GPU has no such figure.
                values["device/utilization"] = torch.cuda.utilization(self._device) / 100
            return values
        (used_before, before), self._clocks = self._clocks, (time.process_time(), time.perf_counter())
        cores = (self._clocks[0] - used_before) / (self._clocks[1] - before)
        return values | {"device/memory_mb": resident, "device/utilization": min(1.0, cores / self._threads)}
