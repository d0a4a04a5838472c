"""The run's own lines on standard error."""

import logging
import sys


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since the progress bar swaps the stream in order to print above itself.
        print(self.format(record), file=sys.stderr, flush=True)


def show() -> None:
    """Prints the `pixelfleet` logger, unless the caller has given it a handler."""
    logger = logging.getLogger("pixelfleet")
    if not logger.handlers:
        logger.addHandler(_Printer())
        logger.setLevel(logger.level or logging.INFO)
        logger.propagate = False
