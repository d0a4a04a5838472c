"""How the papers set up each DeepMind Control task."""

import re

from pixelfleet.common import user_code

_DRQ_ACTION_REPEAT = {
    "finger_spin": 2,
    "cartpole_swingup": 8,
    "reacher_easy": 4,
    "cheetah_run": 4,
    "walker_walk": 2,
    "ball_in_cup_catch": 4,
}
DRQ_TASKS = tuple(_DRQ_ACTION_REPEAT)

_DRQV2_EASY = {
    "ball_in_cup_catch",
    "cartpole_balance",
    "cartpole_balance_sparse",
    "cartpole_swingup",
    "finger_spin",
    "hopper_stand",
    "pendulum_swingup",
    "walker_stand",
    "walker_walk",
}


def canonical(task: str) -> str:
    if user_code.is_path(task):
        return task
    if task == "cup_catch":  # DrQ-v2's name
        return "ball_in_cup_catch"
    # dm_control has each manipulation task under two names.
    return task.replace("_cmu_", "_CMU_").removesuffix("_vision").removesuffix("_features")


def folder_name(task: str) -> str:
    return re.sub(r"[^\w.-]", "-", task)


def drq_action_repeat(task: str) -> int:
    # A user's environment has chosen the length of its steps.
    return 1 if user_code.is_path(task) else _DRQ_ACTION_REPEAT.get(task, 2)


def drqv2_noise_steps(task: str) -> int:
    if task in _DRQV2_EASY:
        return 100_000
    return 2_000_000 if task.startswith("humanoid_") else 500_000


def default_camera(task: str) -> int:
    # Quadruped's camera 0 is a distant overview.
    return 2 if task.startswith("quadruped_") and not user_code.is_path(task) else 0
