"""Scores and comparisons. Each is at one mark of frames, so that no figure mixes budgets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pixelfleet.reports import published, statistics
from pixelfleet.reports.results import Result
from pixelfleet.reports.statistics import Estimate

ALL_TASKS = "all tasks"

Grid = dict[str, dict[str, list[Result]]]
"""Each task's variants, and their seeds."""


class Score(NamedTuple):
    task: str
    mark: int
    variant: str
    seeds: int
    seeds_asked: int
    mean: Estimate
    spread: float | None
    interquartile_mean: Estimate
    most_frames: int
    """A run ends with a whole round, which may pass the mark."""
    by_seed: dict[int, float]


class Comparison(NamedTuple):
    task: str
    mark: int
    variant: str
    against: str
    probability: Estimate
    difference: Estimate
    spread_ratio: Estimate | None


def arrange(results: Sequence[Result]) -> Grid:
    """Where runs come from several studies, a variant's name begins with its study's."""
    several = len({result.study for result in results}) > 1
    grid: Grid = defaultdict(lambda: defaultdict(list))
    for result in results:
        prefix = f"{result.study}/" if several and result.study else ""
        names = {"variant": prefix + result.variant, "against": result.against and prefix + result.against}
        grid[result.task][names["variant"]].append(result.model_copy(update=names))
    return {
        task: {variant: sorted(seeds, key=lambda result: result.seed) for variant, seeds in variants.items()}
        for task, variants in grid.items()
    }


def tabulate(grid: Grid) -> tuple[list[Score], list[Comparison]]:
    scores: list[Score] = []
    comparisons: list[Comparison] = []
    for mark in sorted({mark for variants in grid.values() for mark in _marks(variants)}):
        tasks = [task for task, variants in grid.items() if mark in _marks(variants)]
        groups = {task: [task] for task in tasks} | ({ALL_TASKS: tasks} if len(tasks) > 1 else {})
        for name, group in groups.items():
            table = _Table(name, mark, {task: grid[task] for task in group})
            scores += table.scores()
            comparisons += table.comparisons()
    return scores, comparisons


def _marks(variants: dict[str, list[Result]]) -> set[int]:
    return {
        mark for seeds in variants.values() for run in seeds for mark in (*run.marks, run.budget) if mark <= run.budget
    }


class _Table:
    """Holds the variants that have a score on each of its tasks."""

    def __init__(self, name: str, mark: int, grid: Grid) -> None:
        self._name, self._mark, self._grid = name, mark, grid
        by_task = [
            {
                variant: np.array([point.score for run in seeds if (point := run.point_at(mark))])
                for variant, seeds in variants.items()
            }
            | published.scores(task, mark)
            for task, variants in grid.items()
        ]
        self._scores = {
            variant: [scores[variant] for scores in by_task]
            for variant in by_task[0]
            if all(len(scores.get(variant, ())) for scores in by_task)
        }
        self._ours = [variant for variant in self._scores if self._runs(variant)]

    def _runs(self, variant: str) -> list[Result]:
        return [run for variants in self._grid.values() for run in variants.get(variant, ())]

    def scores(self) -> Iterator[Score]:
        for variant, scores in self._scores.items() if self._ours else ():
            runs, seeds = self._runs(variant), sum(map(len, scores))
            points = [(run.seed, point) for run in runs if (point := run.point_at(self._mark))]
            yield Score(
                self._name,
                self._mark,
                variant,
                seeds,
                seeds_asked=len(runs) or seeds,
                mean=statistics.estimate(statistics.mean, scores),
                spread=float(statistics.spread(scores)) if min(map(len, scores)) > 1 else None,
                interquartile_mean=statistics.estimate(statistics.interquartile_mean, scores),
                most_frames=max((point.frames for _, point in points), default=self._mark),
                by_seed={seed: point.score for seed, point in points} if len(scores) == 1 else {},
            )

    def comparisons(self) -> Iterator[Comparison]:
        for variant in self._ours:
            named = self._runs(variant)[0].against
            against = named if named in self._ours and named != variant else self._ours[0]
            if against != variant:
                one, other = self._scores[variant], self._scores[against]
                yield Comparison(
                    self._name,
                    self._mark,
                    variant,
                    against,
                    statistics.improvement(one, other),
                    statistics.difference_of_means(one, other),
                    statistics.ratio_of_spreads(*one, *other) if len(one) == 1 else None,
                )
