"""Agarwal et al., "Deep RL at the Edge of the Statistical Precipice". Scores come as one array of seeds per task."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.stats

Scores = Sequence[np.ndarray]
Statistic = Callable[[Scores], np.ndarray]
"""Seeds lie along the last axis, and any other axes are resamples."""

FEWEST_SEEDS = 3
RESAMPLES = 20_000
_NORMAL_BOUND = scipy.stats.norm.ppf(0.975)


class Estimate(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None


def mean(scores: Scores) -> np.ndarray:
    """Each task weighs the same."""
    return np.mean([seeds.mean(-1) for seeds in scores], 0)


def interquartile_mean(scores: Scores) -> np.ndarray:
    return scipy.stats.trim_mean(np.concatenate(scores, -1), 0.25, axis=-1)


def spread(scores: Scores) -> np.ndarray:
    """The sample standard deviation between seeds, averaged over tasks."""
    return np.mean([seeds.std(-1, ddof=1) for seeds in scores], 0)


def estimate(statistic: Statistic, scores: Scores) -> Estimate:
    """With the 95% percentile interval of a bootstrap that resamples the seeds within each task."""
    value = float(statistic(scores))
    if min(map(len, scores)) < FEWEST_SEEDS:
        return Estimate(value)
    interval = scipy.stats.bootstrap(
        scores,
        lambda *resampled, axis: statistic(resampled),
        n_resamples=RESAMPLES,
        batch=1000,
        method="percentile",
        rng=0,
    ).confidence_interval
    return Estimate(value, float(interval.low), float(interval.high))


def improvement(one: Scores, other: Scores) -> Estimate:
    """The probability that a seed of `one` beats a seed of `other`, on a task drawn at random. A tie counts half.

    The 95% interval is method 5 of Newcombe (2006). A bootstrap's shrinks to a point when the sides do not overlap.
    """
    signs = [np.sign(ours[:, None] - theirs) for ours, theirs in zip(one, other, strict=True)]
    value, counts = float(np.mean([(1 + sign.mean()) / 2 for sign in signs])), np.array([sign.shape for sign in signs])
    if counts.min() < FEWEST_SEEDS:
        return Estimate(value)

    def excess(true: float) -> float:
        dependence = (counts.mean(1) - 1) * ((1 - true) / (2 - true) + true / (1 + true))
        variance = np.sum(true * (1 - true) * (1 + dependence) / counts.prod(1)) / len(one) ** 2
        return abs(true - value) - _NORMAL_BOUND * np.sqrt(variance)

    # A value of exactly 0 or 1 is itself a root, so the search starts just inside.
    inside = np.clip(value, 1e-9, 1 - 1e-9)
    return Estimate(value, *(scipy.optimize.brentq(excess, inside, end) for end in (0, 1)))


def difference_of_means(one: Scores, other: Scores) -> Estimate:
    """With Welch's 95% interval, which unlike the bootstrap's is wide enough for a handful of seeds."""
    value, counts = float(mean(one) - mean(other)), np.array([len(seeds) for seeds in (*one, *other)])
    if counts.min() < FEWEST_SEEDS:
        return Estimate(value)
    variances = np.array([seeds.var(ddof=1) for seeds in (*one, *other)]) / counts / len(one) ** 2
    if not variances.any():
        return Estimate(value, value, value)
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    return Estimate(value, *map(float, scipy.stats.t.interval(0.95, freedom, value, np.sqrt(variances.sum()))))


def ratio_of_spreads(one: np.ndarray, other: np.ndarray) -> Estimate | None:
    """On one task, with the 95% interval of the F-test, which takes returns to be normal."""
    if min(len(one), len(other)) < FEWEST_SEEDS or not np.ptp(other):
        return None
    ratio, (low, high) = (
        float(spread([one]) / spread([other])),
        scipy.stats.f.interval(0.95, len(one) - 1, len(other) - 1),
    )
    return Estimate(ratio, float(ratio / np.sqrt(high)), float(ratio / np.sqrt(low)))
