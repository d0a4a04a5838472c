"""A report's figures, sized for a page of a paper."""

import io
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from pixelfleet.reports import published
from pixelfleet.reports.results import Result
from pixelfleet.reports.tables import Grid, Score

WIDTH = 7.0
# Okabe and Ito's colours, which stay apart for the colour-blind, and four of Paul Tol's.
_COLORS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #882255 #999933 #332288 #44AA99".split()  # noqa: SIM905
_PUBLISHED_STYLES: Any = ({"color": "black", "linestyle": "--"}, {"color": "gray", "linestyle": ":"})
_MOST_VARIANTS_IN_A_PANEL = 3
_LEGEND_LETTERS = 24
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,
    "text.parse_math": False,
}


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE):
        yield


def encode(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=200, metadata={"CreationDate": None} if kind == "pdf" else None)
    return file.getvalue()


def _colors(grid: Grid) -> dict[str, str]:
    variants = dict.fromkeys(variant for variants in grid.values() for variant in variants)
    return {variant: _COLORS[index % len(_COLORS)] for index, variant in enumerate(variants)}


def _panels(count: int, height: float) -> tuple[Figure, list[Axes]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH if count > 1 else 0.7 * WIDTH, rows * height))
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _groups(variants: dict[str, list[Result]]) -> list[list[str]]:
    """A few variants share a panel. Of many, each has one with the variant that it is compared with."""
    names = [variant for variant, seeds in variants.items() if any(run.curve for run in seeds)]
    if len(names) <= _MOST_VARIANTS_IN_A_PANEL:
        return [names] if names else []
    against = {name: variants[name][0].against for name in names[1:]}
    return [[other if other in names and other != name else names[0], name] for name, other in against.items()]


def curves(grid: Grid, against_time: bool) -> Figure:
    """Thin lines are seeds, and the thick one is their mean for as far as all of them have come."""
    colors, panels = _colors(grid), [(task, group) for task, variants in grid.items() for group in _groups(variants)]
    figure, axes = _panels(len(panels), height=2.2 if len(panels) > 2 else 2.8)
    first_of_task: dict[str, Axes] = {}
    published_lines: dict[str, Line2D] = {}
    for axis, (task, group) in zip(axes, panels, strict=True):
        lines, labels, end = [], [], 0.0
        for variant in group:
            seeds = [np.array(run.curve).T for run in grid[task][variant] if run.curve]
            seeds = [np.stack([seconds / 60 if against_time else frames, score]) for frames, seconds, score in seeds]
            for seed in seeds:
                axis.plot(*seed, color=colors[variant], linewidth=0.6, alpha=0.4)
            lines += axis.plot(*_mean(seeds), color=colors[variant], linewidth=1.8, zorder=3)
            labels.append(textwrap.fill(f"{variant} ({len(seeds)})", _LEGEND_LETTERS))
            end = max(end, *(seed[0, -1] for seed in seeds))
        theirs = {} if against_time else published.curves(task)
        for (method, seeds), look in zip(theirs.items(), _PUBLISHED_STYLES, strict=False):
            [published_lines[method]] = axis.plot(*_mean(seeds, end), linewidth=1, **look)
        axis.set(title=task, xlabel="minutes" if against_time else "frames", ylabel="return", xlim=(0, end or 1))
        if not against_time:
            axis.xaxis.set_major_formatter(EngFormatter(sep=""))
        axis.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.grid()
        axis.legend(lines, labels, fontsize=6, handlelength=1.5, labelspacing=0.25)
        if first_of_task.setdefault(task, axis) is not axis:
            axis.sharey(first_of_task[task])
            axis.autoscale(axis="y")
    if published_lines:
        figure.legend(published_lines.values(), published_lines, loc="outside lower center", ncols=2, fontsize=7)
    return figure


def _mean(seeds: Sequence[np.ndarray], end: float = math.inf) -> tuple[np.ndarray, np.ndarray]:
    places = np.unique(np.concatenate([seed[0] for seed in seeds]).clip(max=min(end, *(seed[0, -1] for seed in seeds))))
    return places, np.mean([np.interp(places, *seed) for seed in seeds], 0)


def intervals(grid: Grid, scores: Sequence[Score]) -> Figure:
    """A dot for each seed, and the mean with its interval."""
    colors, tables = _colors(grid), dict.fromkeys((score.task, score.mark) for score in scores)
    rows = [[score for score in scores if (score.task, score.mark) == table] for table in tables]
    figure = Figure(figsize=(0.8 * WIDTH, 0.2 * len(scores) + 0.65 * len(tables)))
    axes = figure.subplots(len(tables), squeeze=False, height_ratios=[len(table) + 0.5 for table in rows])[:, 0]
    for axis, (task, mark), table in zip(axes, tables, rows, strict=True):
        for place, score in enumerate(table):
            color, (mean, low, high) = colors.get(score.variant, "gray"), score.mean
            if low is not None and high is not None:
                axis.barh(place, high - low, 0.6, low, color=color, alpha=0.3)
            axis.vlines(mean, place - 0.3, place + 0.3, color=color, linewidth=2)
            axis.plot([*score.by_seed.values()], [place] * len(score.by_seed), "o", color=color, markersize=2.5)
        axis.use_sticky_edges = False
        axis.set_yticks(range(len(table)), [score.variant for score in table])
        axis.set(title=f"{task}: return at {mark:,} frames", ylim=(len(table) - 0.4, -0.6))
        axis.grid(axis="x")
    return figure


def q_values(runs: Sequence[Result]) -> Figure:
    """A row for each run, and a column for each moment."""
    figure = Figure(figsize=(WIDTH, 1.35 * len(runs) + 0.3))
    *rows, key = figure.subfigures(len(runs) + 1, squeeze=False, height_ratios=[1.35] * len(runs) + [0.3])[:, 0]
    for row, run in zip(rows, runs, strict=True):
        row.suptitle(f"{run.variant} on {run.task}, seed {run.seed}", fontsize=8)
        for axis, moment in zip(row.subplots(1, len(run.q_values), squeeze=False)[0], run.q_values, strict=True):
            # The critics all but agree, so one line would hide the other.
            axis.stairs(moment.counts[0], moment.edges, fill=True, color=_COLORS[0], alpha=0.45, linewidth=0)
            axis.stairs(moment.counts[1], moment.edges, color=_COLORS[1], linewidth=0.8)
            for bound, edge in zip(moment.augmented, (moment.edges[0], moment.edges[-1]), strict=False):
                axis.axvspan(edge, bound, color="gray", alpha=0.25, linewidth=0, zorder=0)
            axis.set(title=f"{moment.frames:,} frames", xlabel="Q-value", yticks=[])
            axis.spines.left.set_visible(False)
    marks = [Patch(color=_COLORS[0], alpha=0.45), Line2D([], [], color=_COLORS[1]), Patch(color="gray", alpha=0.25)]
    key.legend(marks, ["critic 1", "critic 2", "trimmed tails"], loc="center", ncols=3)
    return figure
