"""Q-value trimming (Yu, Ju and Lee): only samples with middling Q-values are augmented."""

import math
from fractions import Fraction
from typing import NamedTuple

from torch import Tensor

from pixelfleet.common.config import Experiment


class Middle(NamedTuple):
    samples: Tensor
    """Indices into the batch. Their number is fixed, whatever the scores."""
    lowest_score: Tensor
    highest_score: Tensor


def is_due(experiment: Experiment, update: int) -> bool:
    """Updates count from 1, so by default soft trimming falls on the even ones."""
    if experiment.trim == "soft":
        return update % experiment.trim_period == experiment.trim_phase
    return experiment.trim == "hard"


def find_middle(scores: Tensor, low: float, high: float) -> Middle:
    """Each tail is its share of the batch, rounded down. Equal scores rank by their place in the batch."""
    below, above = (math.floor(Fraction(str(share)) * len(scores)) for share in (low, high))
    ranked, order = scores.sort(stable=True)
    kept = slice(below, len(scores) - above)
    return Middle(order[kept], ranked[kept][0], ranked[kept][-1])
