"""One fixed picture per run, by which machines that draw differently are kept out of it."""

import numpy as np

from pixelfleet.actors.environment import PixelEnvironment
from pixelfleet.common.config import Experiment
from pixelfleet.common.errors import UsageError

# In levels of 255. It lets another processor's rounding through; the two renderers differ by several times more.
_MOST_MEAN_DIFFERENCE = 0.02


def picture(env: PixelEnvironment) -> np.ndarray:
    env.reset(0)
    return env.observation[-1]


def compare(found: np.ndarray, expected: np.ndarray, who: str) -> None:
    difference = np.abs(found.astype(int) - expected).mean()
    if difference > _MOST_MEAN_DIFFERENCE:
        raise UsageError(
            f"{who} draws the run's reference picture differently, by {difference:.2f} levels a pixel; "
            "give it the same MuJoCo, dm_control and OpenGL driver"
        )


def check(experiment: Experiment, expected: np.ndarray | None, who: str) -> None:
    if expected is not None:
        compare(picture(PixelEnvironment(experiment)), expected, who)
