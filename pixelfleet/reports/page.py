"""A report as Markdown."""

import re
from collections.abc import Iterable, Sequence

from pixelfleet.reports import published, statistics
from pixelfleet.reports.results import Result
from pixelfleet.reports.statistics import Estimate
from pixelfleet.reports.tables import Comparison, Grid, Score

_CAPTIONS = {
    "frames": "Evaluation return against frames. Thin lines are seeds, counted in the legend; thick ones their mean.",
    "scores": "Dots are seeds; the line is their mean, and the band its interval.",
    "time": "The same against wall-clock time. Runs that shared a machine slowed each other.",
    "q-values": "Q-values of the sampled batches. The tails are beyond the trimming updates' mean bounds.",
}
_METHOD = f"""## Method

A score is the mean return of one evaluation's episodes, for the first policy at or past the mark. The spread is the
sample standard deviation between seeds. The interquartile mean drops a quarter of the runs, rounded down, at each end.
"All tasks" has only the variants with a score on every task, and weighs each task's raw return the same.

Brackets hold 95% intervals, given from {statistics.FEWEST_SEEDS} seeds on. Those of means come from
{statistics.RESAMPLES:,} bootstrap resamples of the seeds within each task; with fewer than about 10 seeds they are too
narrow. A difference of means has Welch's interval, and a ratio of spreads the F-test's. Both take returns to be normal.
A probability has Newcombe's interval for the Mann-Whitney statistic.

`results.json` has each run's resolved settings."""


def write(
    grid: Grid, scores: Sequence[Score], comparisons: Sequence[Comparison], notes: Sequence[str], figures: Iterable[str]
) -> str:
    runs = [run for variants in grid.values() for seeds in variants.values() for run in seeds]
    studies = ", ".join(dict.fromkeys(_text(run.study) for run in runs if run.study))
    hardware = "; ".join(dict.fromkeys(_text(run.hardware) for run in runs if run.hardware))
    finished = sum(run.status == "finished" for run in runs)
    parts = [f"# {studies or 'Runs'}", f"{finished} of {len(runs)} runs finished{f', on {hardware}' * bool(hardware)}."]
    parts += [f"**Note.** {_text(note)}" for note in (*notes, *_unequal_budgets(grid))]
    for task, mark in dict.fromkeys((score.task, score.mark) for score in scores):
        parts.append(f"## {_text(task)} at {mark:,} frames")
        parts.append(_scores([score for score in scores if (score.task, score.mark) == (task, mark)]))
        if pairs := [pair for pair in comparisons if (pair.task, pair.mark) == (task, mark)]:
            parts.append(_comparisons(pairs))
    if unfinished := [run for run in runs if run.status != "finished"]:
        parts += ["## Failed and unfinished runs", "They count only at marks that they reached.", _runs(unfinished)]
    if names := [*figures]:
        parts += ["## Figures", *(f"![{name}]({name}.png)\n\n{_CAPTIONS[name]}" for name in names)]
    credit = [published.CREDIT] if any(map(published.curves, grid)) else []
    return "\n\n".join([*parts, _METHOD, *credit]) + "\n"


def _unequal_budgets(grid: Grid) -> Iterable[str]:
    for task, variants in grid.items():
        if len(budgets := sorted({run.budget for seeds in variants.values() for run in seeds})) > 1:
            yield (
                f"Budgets on {task} differ: {', '.join(f'{budget:,}' for budget in budgets)} frames. "
                "Each table holds only the runs that were evaluated at its own number of frames."
            )


def _scores(scores: Sequence[Score]) -> str:
    return _table(
        ["variant", "seeds", "mean", "spread", "interquartile mean", "by seed"],
        (
            [
                _text(score.variant) + f" (at {score.most_frames:,} frames)" * (score.most_frames != score.mark),
                f"{score.seeds}" + f" of {score.seeds_asked}" * (score.seeds != score.seeds_asked),
                _estimate(score.mean),
                "" if score.spread is None else _number(score.spread),
                _estimate(score.interquartile_mean),
                ", ".join(f"{seed}: {_number(value)}" for seed, value in score.by_seed.items()),
            ]
            for score in scores
        ),
    )


def _comparisons(pairs: Sequence[Comparison]) -> str:
    return _table(
        ["variant", "against", "probability that it is better", "difference of means", "ratio of spreads"],
        (
            [
                _text(pair.variant),
                _text(pair.against),
                *map(_estimate, (pair.probability, pair.difference, pair.spread_ratio)),
            ]
            for pair in pairs
        ),
    )


def _runs(runs: Sequence[Result]) -> str:
    """Seeds that fared alike share a row."""
    seeds: dict[tuple[str, ...], list[str]] = {}
    for run in runs:
        row = (_text(run.task), _text(run.variant), run.status, f"{run.frames:,} of {run.budget:,}", _text(run.error))
        seeds.setdefault(row, []).append(str(run.seed))
    rows = ([*row[:2], ", ".join(numbers), *row[2:]] for row, numbers in seeds.items())
    return _table(["task", "variant", "seeds", "status", "frames", "cause"], rows)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _estimate(estimate: Estimate | None) -> str:
    if estimate is None or estimate.low is None or estimate.high is None:
        return _number(estimate.value) if estimate else ""
    return f"{_number(estimate.value)} [{_number(estimate.low)}, {_number(estimate.high)}]"


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 10 else f"{value:.2f}" if abs(value) >= 0.1 else f"{value:.2g}"


def _text(typed: str) -> str:
    """Keeps a user's words from being read as Markdown. Within a word, an underscore means nothing."""
    return re.sub(r"[\\`*\[\]<>|#$&~!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(typed.split()))
