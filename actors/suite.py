"""The DeepMind Control suite, by names such as `cheetah_run`."""

import logging
from typing import Any

from dm_control import suite

from pixelfleet.common.errors import UsageError, unknown

# MuJoCo warns of this attribute of cheetah's model at every load, and users can do nothing about it.
logging.getLogger("absl").addFilter(lambda record: "'settotalmass' is deprecated" not in record.getMessage())

_DOMAIN_AND_NAME = {"_".join(pair): pair for pair in suite.ALL_TASKS if pair[0] != "lqr"}
TASKS = tuple(_DOMAIN_AND_NAME)
BENCHMARKING = tuple("_".join(pair) for pair in suite.BENCHMARKING)
EPISODE_FRAMES = 1000


def check_task(task: str) -> None:
    if task.startswith("lqr"):
        raise UsageError("lqr tasks cannot be trained: they have no time limit and no action bounds")
    if task not in TASKS:
        raise unknown("task", task, TASKS)


def load(task: str) -> Any:
    check_task(task)
    return suite.load(*_DOMAIN_AND_NAME[task], task_kwargs={"random": 0})
