"""A progress bar on a terminal, and plain lines elsewhere."""

import logging
import statistics
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from pixelfleet.monitoring.metrics import Row

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15
_PACE_ROUNDS = 50


class ProgressLine:
    def __init__(self, total: int, done: int, bar: Progress | None) -> None:
        self.total, self._bar = total, bar
        self._printed = time.monotonic()
        if bar:
            self._task = bar.add_task("starting", total=total, completed=done)

    def show(self, done: float, text: str, at_once: bool = False) -> None:
        if self._bar:
            self._bar.update(self._task, completed=done, description=text)
        elif at_once or time.monotonic() - self._printed >= _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            logger.info(text)


class ProgressView:
    """Of one run."""

    def __init__(self, line: ProgressLine, last_returns: Sequence[float]) -> None:
        self._budget, self._line = line.total, line
        self._recent = deque[tuple[float, int, int]](maxlen=_PACE_ROUNDS)
        self._return = f"{statistics.fmean(last_returns):.0f}" if last_returns else "-"

    def show_evaluation(self, row: Row) -> None:
        self._return = f"{row.values['eval/return']:.0f}"
        logger.info(f"Evaluation at {row.frames:,} frames: return {self._return}")

    def show_round(self, frames: int, updates: int) -> None:
        now = time.monotonic()
        if updates == 0:
            self._recent.clear()  # Random steps go by so fast that they say nothing of the time left.
        self._recent.append((now, frames, updates))
        then, frames_then, updates_then = self._recent[0]
        speed, left = "-", "-"
        if frames > frames_then:
            speed = f"{(updates - updates_then) / (now - then):.3g}"
            left = str(timedelta(seconds=round(max(0, self._budget - frames) * (now - then) / (frames - frames_then))))
        line = f"{frames:,}/{self._budget:,} frames  {speed} updates/s  return {self._return}  {left} left"
        self._line.show(frames, line, at_once=frames >= self._budget)


@contextmanager
def open_line(total: int, done: int) -> Iterator[ProgressLine]:
    console = Console(stderr=True)
    if not console.is_interactive:
        yield ProgressLine(total, done, None)
        return
    with Progress(BarColumn(None), TextColumn("{task.description}"), console=console, refresh_per_second=2) as bar:
        yield ProgressLine(total, done, bar)
