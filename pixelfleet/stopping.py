"""Ctrl-C and SIGTERM stop a run at once, but only where its state can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Stopped(BaseException):
    """Not an Exception, so that no library's handler swallows it."""


class StopSwitch:
    def __init__(self) -> None:
        self._requested = self._allowed = False

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Work that may be abandoned. A request from outside such work is kept until the next."""
        self._allowed = True
        try:
            if self._requested:
                raise Stopped
            yield
        finally:
            self._allowed = False

    def request(self, *_: object) -> None:
        self._requested = True
        if self._allowed:
            self._allowed = False
            raise Stopped


@contextmanager
def on_signals(handler: Callable[..., None]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
