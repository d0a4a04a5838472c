"""The actors and the evaluator as the learner sees them: it asks, waits with a deadline, and replaces the dead."""

import logging
from collections.abc import Callable
from concurrent.futures import Future

from pixelfleet.common.errors import RunError, ServiceFault

logger = logging.getLogger(__name__)

TRIES = 3
EVALUATOR = "the evaluator"

type Work[Result] = Callable[[int], Future[Result]]


def actor_name(index: int) -> str:
    return f"actor {index}"


class Member[Result]:
    """One part, which does numbered jobs in order. `start` puts up a new one where the finished jobs left off."""

    def __init__(
        self,
        name: str,
        job: str,
        start: Callable[[], Work[Result]],
        patience_seconds: float,
        count_lost_machines: Callable[[], int],
    ) -> None:
        self.name, self._job, self._start, self._patience = name, job, start, patience_seconds
        self._count_lost_machines = count_lost_machines
        self._work = start()
        self.owed: dict[int, Future[Result]] = {}
        self.restarts = 0

    def ask(self, number: int) -> None:
        self.owed[number] = self._work(number)

    def restart(self) -> None:
        self._work = self._start()
        self.restarts += 1
        for owed in self.owed:
            self.ask(owed)

    def wait_for(self, number: int) -> Result:
        """The oldest owed job's result."""
        failures, lost = 0, None
        while True:
            try:
                result = self.owed[number].result(self._patience)
            except Exception as error:
                trouble = f"{self.name} failed at {self._job} {number}: {self._cause(error)}"
                # Spot machines go in batches, and each can fail a part twice: when silent, and when given up.
                lost_before, lost = lost, self._count_lost_machines()
                failures = failures + 1 if lost == lost_before else 1
                if failures == TRIES:
                    raise RunError(f"{trouble} ({TRIES} times in a row)") from error
                logger.warning(f"Starting it anew, since {trouble}")
                self.restart()
            else:
                break
        del self.owed[number]
        return result

    def _cause(self, error: Exception) -> str:
        """Words the error, or raises it if a new part would only meet it again."""
        # Ray wraps a part's own error in a page of traceback.
        cause = getattr(error, "cause", None) or error
        if isinstance(cause, RunError | ServiceFault):
            raise cause from None
        if isinstance(error, TimeoutError):
            return f"the learner waited {self._patience:g} s for it"
        lines = str(cause).strip().splitlines() or [""]
        if getattr(error, "actor_init_failed", False):
            return lines[-1]  # Of an error in a constructor, Ray keeps only the traceback's text.
        return f"{type(cause).__name__}: {lines[0]}"
