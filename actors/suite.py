"""dm_control's suite and manipulation tasks, by names such as `cheetah_run` and `reach_site`."""

import functools
import logging
import warnings
from typing import Any

from dm_control import suite

from pixelfleet.common.errors import UsageError, unknown

# MuJoCo warns of this attribute of cheetah's model at every load, and users can do nothing about it.
logging.getLogger("absl").addFilter(lambda record: "'settotalmass' is deprecated" not in record.getMessage())

_DOMAIN_AND_NAME = {"_".join(pair): pair for pair in suite.ALL_TASKS if pair[0] != "lqr"}
TASKS = tuple(_DOMAIN_AND_NAME)
BENCHMARKING = tuple("_".join(pair) for pair in suite.BENCHMARKING)
EPISODE_FRAMES = 1000


def hide_numpys_warning() -> None:
    """dm_control's indexing makes NumPy warn, and importing its composer has every such warning printed."""
    warnings.filterwarnings("ignore", "Setting the shape on a NumPy array", DeprecationWarning, "dm_control")


@functools.cache
def manipulation_tasks() -> tuple[str, ...]:
    from dm_control import manipulation  # Slow to import, and seldom needed.

    return tuple(name.removesuffix("_features") for name in manipulation.ALL if name.endswith("_features"))


def check_task(task: str) -> None:
    if task.startswith("lqr"):
        raise UsageError("lqr tasks cannot be trained: they have no time limit and no action bounds")
    if task not in TASKS and task not in manipulation_tasks():
        raise unknown("task", task, TASKS + manipulation_tasks())


def load(task: str) -> Any:
    check_task(task)
    if task in TASKS:
        return suite.load(*_DOMAIN_AND_NAME[task], task_kwargs={"random": 0})
    from dm_control import manipulation

    hide_numpys_warning()
    return manipulation.load(f"{task}_features", seed=0)


def load_blind(task: str) -> Any:
    """The agent sees images only, so the state that a suite task would compute at every frame is left out."""
    env = load(task)
    if task in TASKS:
        env.task.get_observation = lambda physics: None
    return env
