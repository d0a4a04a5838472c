"""Settings as people type them."""

import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Any

from pixelfleet.common.errors import UsageError

_COUNT = re.compile(r"(?P<number>\d+(\.\d+)?(e\+?\d{1,2})?) ?(?P<unit>[km]?)", re.IGNORECASE)
_UNITS = {"": 1, "k": 1000, "m": 1_000_000}
# A word, or a count such as 100k, that stands where TOML wants quotes.
_BARE_VALUE = re.compile(
    r"^([ \t]*[\w-]+[ \t]*=[ \t]*)(?!(?:true|false|inf|nan)\b)([A-Za-z][\w.:+-]*|[\d._]+[kKmM])([ \t]*(?:#.*)?)$",
    re.MULTILINE,
)


def count(typed: Any) -> Any:
    """`100_000`, `1e5` and `100k` are one number. Anything else is left for the caller to refuse."""
    found = _COUNT.fullmatch(typed.strip().replace("_", "")) if isinstance(typed, str) else None
    if not found:
        return typed
    number = Decimal(found["number"]) * _UNITS[found["unit"].lower()]
    return int(number) if number == int(number) else typed


def name(typed: str) -> str:
    """`Cheetah-Run` is `cheetah_run`."""
    return re.sub(r"[-\s]+", "_", typed.strip().lower())


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(_BARE_VALUE.sub(r'\1"\2"\3', path.read_text("utf-8-sig")))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"cannot read {path} as UTF-8 TOML: {error}") from None


def settings(table: dict[str, Any]) -> dict[str, Any]:
    """A file may name a setting as its flag does."""
    named: dict[str, Any] = {}
    for key, value in table.items():
        if name(key) in named:
            raise UsageError(f"the setting {name(key)} is given twice")
        named[name(key)] = value
    return named
