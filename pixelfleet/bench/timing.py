"""Timing side by side."""

import statistics
import time
from collections.abc import Callable, Mapping

_FEWEST_TURNS = 3

Turn = Callable[[], float]
"""Does some work, and gives its seconds per unit."""


def timed(work: Callable[[], int]) -> Turn:
    """`work` gives the number of units that it did."""

    def turn() -> float:
        started = time.perf_counter()
        units = work()
        return (time.perf_counter() - started) / units

    return turn


def median_ms(contenders: Mapping[str, Turn], seconds: float) -> dict[str, float]:
    """After a warm-up the contenders take turns, so that a change in the machine's pace meets them all."""
    for turn in contenders.values():
        turn()
    times: dict[str, list[float]] = {name: [] for name in contenders}
    deadline, turns = time.perf_counter() + seconds, 0
    while turns < _FEWEST_TURNS or time.perf_counter() < deadline:
        for name, turn in contenders.items():
            times[name].append(turn())
        turns += 1
    return {name: 1000 * statistics.median(taken) for name, taken in times.items()}
