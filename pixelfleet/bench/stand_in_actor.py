"""An actor's traffic without its work. It imports neither torch nor MuJoCo, so that many fit on a machine."""

import time

import numpy as np

from pixelfleet.common import seeding
from pixelfleet.common.config import Experiment
from pixelfleet.common.schedule import Schedule
from pixelfleet.replay_service.chunk import Chunk
from pixelfleet.replay_service.service import ReplayService

SECONDS_PER_STEP = 0.001
_STRAGGLING_SHARE = 1 / 20


class StandInActor:
    def __init__(
        self, experiment: Experiment, service: ReplayService, index: int, recorded: Chunk, straggle: int
    ) -> None:
        """`recorded` is a real chunk of actor 0, which is sent again and again."""
        self._experiment, self._service, self._index, self._straggle = experiment, service, index, straggle
        self._recorded = recorded._replace(env=recorded.env + index * experiment.envs_per_actor)

    def collect(self, round_: int) -> float:
        started, experiment = time.perf_counter(), self._experiment
        version = Schedule(experiment).version_for(round_)
        self._service.weights(version)
        straggles = seeding.generator(experiment.seed, "straggle", self._index, round_).random() < _STRAGGLING_SHARE
        steps = experiment.envs_per_actor * experiment.chunk_steps
        time.sleep(steps * SECONDS_PER_STEP * (self._straggle if straggles else 1))
        name = {"round": round_, "actor": self._index, "policy_version": version}
        rows = len(self._recorded.image)
        self._service.push(self._recorded._replace(**{column: np.full(rows, value) for column, value in name.items()}))
        return time.perf_counter() - started
