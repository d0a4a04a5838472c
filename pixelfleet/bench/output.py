"""A benchmark's result is a mapping of figures, with an optional list of `rows`."""

import json
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text


def _cell(value: Any) -> Text:
    if isinstance(value, float):
        return Text(f"{value:,.0f}" if value >= 100 else f"{value:.3g}")
    return Text(str(value))


def show(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
        return
    console = Console(width=None if Console().is_terminal else 160)
    if rows := result.get("rows"):
        names = [*{name: None for row in rows for name in row}]
        table = Table(*(Column(name.replace("_", "\n"), justify="right") for name in names), box=box.SIMPLE_HEAD)
        for row in rows:
            table.add_row(*(_cell(row.get(name, "")) for name in names))
        console.print(table)
    figures = Table(show_header=False, box=None)
    for name, value in result.items():
        if name != "rows":
            figures.add_row(name.replace("_", " "), _cell(value))
    console.print(figures)
