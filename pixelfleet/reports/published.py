"""The DrQ and DrQ-v2 authors' curves. published/LICENSE has their sources."""

import csv
import functools
from collections import defaultdict
from pathlib import Path

import numpy as np

CREDIT = (
    "Published curves are the authors' own, under the MIT licence: DrQ by Kostrikov, Yarats and Fergus "
    "(`denisyarats/drq`), and DrQ-v2 by Yarats, Fergus, Lazaric and Pinto (`facebookresearch/drqv2`). "
    "Their scores are interpolated between their evaluations."
)
_NAMES = {"drq": "DrQ (published)", "drqv2": "DrQ-v2 (published)"}

Curve = np.ndarray
"""(2, evaluations): frames and returns."""


@functools.cache
def curves(task: str) -> dict[str, list[Curve]]:
    """Each method's seeds."""
    points: defaultdict[str, defaultdict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    with (Path(__file__).with_name("published") / "curves.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            if row["task"] == task:
                points[_NAMES[row["method"]]][row["seed"]].append((float(row["frames"]), float(row["episode_return"])))
    return {method: [np.array(sorted(seed)).T for seed in seeds.values()] for method, seeds in points.items()}


def scores(task: str, mark: int) -> dict[str, np.ndarray]:
    """Of the methods whose every seed was run that far."""
    return {
        method: np.array([np.interp(mark, *seed) for seed in seeds])
        for method, seeds in curves(task).items()
        if all(seed[0, -1] >= mark for seed in seeds)
    }
