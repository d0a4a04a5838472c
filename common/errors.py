"""Errors that the command line shows as one line."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """The settings cannot be run as given. Nothing was changed."""


class RunError(RuntimeError):
    """A run that had started cannot go on."""


class ServiceFault(RuntimeError):
    """The replay service failed in a way that starting it anew may mend."""


def unknown(kind: str, given: str, known: Iterable[str]) -> UsageError:
    nearest = difflib.get_close_matches(given, list(known), n=1, cutoff=0)[0]
    return UsageError(f"unknown {kind} {given!r}; did you mean {nearest!r}?")


def require_format(what: str, found: object, readable: int) -> None:
    if str(found) != str(readable):
        raise UsageError(f"{what} has format version {found}, and this pixelfleet reads version {readable}")
